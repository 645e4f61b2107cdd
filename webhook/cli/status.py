"""Show Berth's state, and the nodes, NICs and pending pods. Exits with 1 if the state is Error."""

from typing import Any

from webhook.cli.options import Parser
from webhook.cli.session import add_report_options, open_session
from webhook.domain.selectors import parse_selector
from webhook.reports.status import read_for_status, show_status, status


def add_arguments(parser: Parser) -> None:
    parser.add_argument("-n", "--namespace", help="Show only this namespace's nodes and pods.")
    parser.add_argument("-l", "--selector", default="", help="Show only nodes with these labels.")
    add_report_options(parser)


def run(namespace: str | None, selector: str, **options: Any) -> int:
    wanted = parse_selector(selector)
    with open_session(**options) as session:
        missing = read_for_status(session)
    result = status(session.report, missing, namespace, wanted)
    session.print(result, show_status)
    return int(result["state"] == "Error")
