"""Look for shared nodes, oversold NICs and pods that bypassed Berth. Exits with 1 on a finding that needs action.
Berth need not be installed."""

from typing import Any

from webhook.apiserver import kinds
from webhook.cli.options import Parser
from webhook.cli.session import add_report_options, open_session
from webhook.reports.audit import full_audit, show_audit


def add_arguments(parser: Parser) -> None:
    add_report_options(parser)


def run(**options: Any) -> int:
    with open_session(**options) as session:
        session.report.on_read(kinds.POD, session.report.compliance.note_pod)
        session.read()
    result = full_audit(session.report)
    session.print(result, show_audit)
    return int(any(finding["needsAction"] for finding in result["findings"]))
