"""Say which running pods a config would change or refuse if they were created now. It changes nothing."""

from typing import Any

from webhook.apiserver import kinds
from webhook.cli.options import Parser
from webhook.cli.session import add_report_options, open_session
from webhook.reports.impact import Impact, impact_report, relabel, show_impact


def add_arguments(parser: Parser) -> None:
    help_text = "As if the namespace had this policy's label, or with nothing after =, no such label. Repeatable."
    parser.add_argument("--policy", metavar="NAMESPACE=POLICY", action="append", default=[], help=help_text)
    add_report_options(parser)


def run(policy: list[str], **options: Any) -> int:
    with open_session(**options) as session:
        cluster, report, chain = session.cluster, session.report, session.chain
        impact = Impact(report)
        cluster.read(report, session.berth_namespace, required=True)
        cluster.read_optional(report, kinds.WEBHOOK, "which namespaces Berth covers, and whether Fluid's webhook runs")
        relabel(report, policy)
        effects = cluster.run(report, list(impact.jobs(chain)))
    session.print(impact_report(effects, options["show_all"]), show_impact)
    return 0
