"""Check a config, and every pod template in some files. Exits with 1 if a pod would be refused, and with 2 if the
config or a file is bad. No cluster is read unless one is given."""

from typing import Any

from webhook.cli.cluster import open_cluster
from webhook.cli.options import Parser, config_source
from webhook.cli.session import add_report_options
from webhook.domain.errors import BadInput
from webhook.files.documents import to_json
from webhook.inspection.manifests import Manifests
from webhook.inspection.page import Page
from webhook.inspection.session import Session
from webhook.inspection.sources import ERROR, REFUSAL, Fault, Sources
from webhook.reports.check import check_config, check_manifests, place, show_check
from webhook.terminal import write


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [PATH...] [--config FILE | --values FILE]"
    parser.add_argument("paths", metavar="PATH", nargs="*", help="YAML or JSON, or a folder; - is standard input.")
    parser.add_argument("--values", metavar="FILE", help="The chart's values, to take the config from.")
    parser.add_argument("--strict", action="store_true", help="Also exit with 1 if some pods could not be checked.")
    parser.add_argument("-n", "--namespace", help="For objects that name none. Default: the context's, or default.")
    add_report_options(parser)


def run(
    paths: list[str],
    values: str | None,
    strict: bool,
    namespace: str | None,
    output: str,
    show_all: bool,
    berth_namespace: str | None,
    kubeconfig: str | None,
    context: str | None,
    objects: list[str],
    **config: Any,
) -> int:
    source = config_source(**config)
    if values and source.path:
        raise BadInput("give --config or --values, not both")
    source = source._replace(path=values or source.path)
    if not paths and not source.path:
        raise BadInput("give files or folders to check, or --config or --values")
    faults: list[Fault] = []
    checked = check_config(source, bool(values), faults) if source.path else None
    sources, is_usable = Sources(paths, faults), checked is None or checked.config
    chosen = (kubeconfig, context, objects) if is_usable else (None, None, [])
    with open_cluster(*chosen, live_by_default=False) as cluster:
        config_found = checked.config if checked else None
        session = Session(cluster, source, berth_namespace, output, show_all, config_found) if is_usable else None
        manifests = Manifests(sources, cluster, namespace or cluster.default_namespace)
        result = check_manifests(session, sources, manifests, checked.excluded_namespaces if checked else [], faults)
    result["config"] = (
        session.config_title if session else f"{source.name}, which has faults, so no pod template was admitted"
    )
    if output == "json":
        write(to_json(result))
    else:
        show_check(Page(show_all), result)
    if errors := [fault._asdict() for fault in faults if fault.severity == ERROR]:
        more = f" (and {len(errors) - 1} more)" * (len(errors) > 1)
        raise BadInput(f"{place(errors[0])}: {errors[0]['message']}{more}")
    is_partial = bool(result["notExpanded"] or sources.not_rendered or cluster.not_read)
    return int(any(fault.severity == REFUSAL for fault in faults) or (strict and is_partial))
