"""What the commands that report on a cluster share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from webhook.cli import options
from webhook.cluster.reader import ClusterReader
from webhook.files.objects import read_objects
from webhook.reports.cluster_report import ClusterReport

T = TypeVar("T")


def add_report_options(parser: options.Parser) -> None:
    parser.add_argument("-o", "--output", default="text", help="What to print.", **options.one_of("text", "json"))
    parser.add_argument("--all", dest="show_all", action="store_true", help="Do not shorten long lists.")
    help_text = "Read node claims only from this namespace. Default: from all."
    options.add_option(parser, "--berth-namespace", help_text, dest="claims_namespace", metavar="NAMESPACE")
    options.add_cluster_options(parser)
    options.add_config_options(parser)


def read_cluster(
    report: ClusterReport,
    kubeconfig: str | None,
    objects: list[str],
    claims_namespace: str | None,
    work: Callable[[], Sequence[Callable[[ClusterReader], T]]] = list,
) -> list[T]:
    """Fill `report` from the snapshot or the live cluster, then run the jobs that `work` returns."""
    options.check_one_cluster(kubeconfig, objects)
    if objects:
        report.read_files(read_objects(objects, options.warn), claims_namespace)
        return [job(ClusterReader(report.cache)) for job in work()]
    from webhook.cli.live import on_cluster

    return on_cluster(kubeconfig, report, work, claims_namespace=claims_namespace)
