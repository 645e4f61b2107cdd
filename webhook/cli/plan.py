"""Say how many replicas of some workloads would fit, and what the rest need. Exits with 1 if any would not fit."""

from typing import Any

from webhook.cli.options import Parser
from webhook.cli.session import add_report_options, open_session
from webhook.domain.errors import BadInput
from webhook.inspection.manifests import Workloads, read_sources
from webhook.reports.plan import nodes_named, plan_report, show_plan


def add_arguments(parser: Parser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -f FILE... [--without NODE]"
    help_text = "Workloads, Datasets and runtimes. A folder, or - for standard input, will do. Repeatable."
    parser.add_argument(
        "-f", "--filename", dest="files", metavar="FILE", action="extend", nargs="+", default=[], help=help_text
    )
    help_text = "Plan as if this node, or those that a label selector matches, were drained. Repeatable."
    parser.add_argument("--without", metavar="NODE|SELECTOR", action="append", default=[], help=help_text)
    parser.add_argument("--strict", action="store_true", help="Also exit with 1 if anything was not checked.")
    parser.add_argument("-n", "--namespace", help="For objects that name none. Default: the context's, or default.")
    add_report_options(parser)


def run(files: list[str], without: list[str], strict: bool, namespace: str | None, **options: Any) -> int:
    if not files and not without:
        raise BadInput("give -f FILE, or --without NODE")
    sources = read_sources(files)
    with open_session(**options) as session:
        workloads = Workloads(files, sources, session, namespace or session.cluster.default_namespace)
        admitted = workloads.admit(required=True, budgets=bool(without))
        model = session.report.model
        drained = nodes_named(model, without)
        session.read_owners(pod for name in drained for pod in model.nodes[name].pods.values())
    not_read = workloads.not_read + session.cluster.not_read
    result = plan_report(session.report, admitted, drained, workloads.not_expanded, not_read)
    session.print(result, show_plan)
    return int(not result["fits"] or (strict and not result["complete"]))
