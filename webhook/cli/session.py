"""The options that the report commands share, and the session that they open."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from webhook.cli import options
from webhook.cli.cluster import open_cluster
from webhook.inspection.session import Session


def add_common_options(parser: options.Parser) -> None:
    help_text = "Where Berth is installed. Default: as its webhook configuration says, or berth-system."
    options.add_option(parser, "--berth-namespace", help_text, dest="berth_namespace", metavar="NAMESPACE")
    parser.add_argument("-o", "--output", default="text", help="What to print.", **options.one_of("text", "json"))
    parser.add_argument("--all", dest="show_all", action="store_true", help="Do not shorten long lists.")


def add_report_options(parser: options.Parser) -> None:
    add_common_options(parser)
    options.add_cluster_options(parser)
    options.add_config_options(parser, "The config file. Default: the one that is installed in the cluster.")


@contextmanager
def open_session(
    output: str,
    show_all: bool,
    berth_namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    objects: list[str],
    **config: Any,
) -> Iterator[Session]:
    """Takes the values of the options that `add_report_options` adds."""
    with open_cluster(kubeconfig, context, objects) as cluster:
        yield Session(cluster, options.config_source(**config), berth_namespace, output, show_all)
