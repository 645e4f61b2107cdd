"""Find the fewest moves that leave no shared node and no oversold NIC. Exits with 1 if any are needed, or remain."""

from typing import Any

from webhook.cli.options import Parser, in_range
from webhook.cli.session import add_report_options, open_session
from webhook.domain.errors import BadInput
from webhook.inspection.cluster import LiveCluster
from webhook.repair.planner import plan_repair
from webhook.repair.reading import read_for_repair
from webhook.repair.report import is_clean, repair_report, show_repair


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--apply", action="store_true", help="Carry the moves out, by evicting one pod at a time.")
    help_text = "With --apply: how long one move may take. Default: 600."
    parser.add_argument("--timeout", metavar="SECONDS", type=in_range(float, 0.0), default=600, help=help_text)
    add_report_options(parser)


def run(apply: bool, timeout: float, **options: Any) -> int:
    if apply and options["objects"]:
        raise BadInput("--apply needs a live cluster, not --objects")
    with open_session(**options) as session:
        if apply and isinstance(session.cluster, LiveCluster):
            from webhook.repair.apply import RepairRun  # Only now, because aiohttp loads slowly.

            result, status = RepairRun(session, session.cluster, timeout).run()
        else:
            model = read_for_repair(session)
            result = repair_report(model, plan_repair(model))
            status = int(not is_clean(result))
    session.print(result, show_repair)
    return status
