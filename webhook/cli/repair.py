"""Find the fewest moves that leave no shared node and no oversold NIC. Exits with 1 if any are needed, or remain."""

import sys
from typing import Any

from webhook.cli import render_planning
from webhook.cli.cluster import LiveCluster
from webhook.cli.options import Parser, complain, in_range
from webhook.cli.reports import Session, add_report_options, open_session
from webhook.domain.errors import BadInput, printable
from webhook.domain.objects import Json
from webhook.planning.repair import plan_repair
from webhook.reports.cluster_report import ClusterReport
from webhook.reports.repair import move_json, repair_report


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--apply", action="store_true", help="Carry the moves out, by evicting one pod at a time.")
    help_text = "With --apply: how long one move may take. Default: 600."
    parser.add_argument("--timeout", metavar="SECONDS", type=in_range(float, 0.0), default=600, help=help_text)
    add_report_options(parser)


def run(apply: bool, timeout: float, **options: Any) -> int:
    if apply and options["objects"]:
        raise BadInput("--apply needs a live cluster, not --objects")
    with open_session(**options) as session:
        cluster = session.cluster
        result = _apply(session, cluster, timeout) if apply and isinstance(cluster, LiveCluster) else _plan(session)
    session.print(result, render_planning.repair)
    return int(bool(result["stuck"] or result["remaining" if apply else "moves"]))


def _plan(session: Session) -> Json:
    session.read(budgets=True)
    return repair_report(session.report.model, plan_repair(session.report.model))


def _progress(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _apply(session: Session, cluster: LiveCluster, timeout: float) -> Json:
    from webhook.eviction.evictor import Evictor
    from webhook.eviction.taints import remove_leftover_taints

    cluster.wait(remove_leftover_taints(cluster.api))
    session.read(budgets=True)
    repair = plan_repair(session.report.model)
    result = repair_report(session.report.model, repair)
    evictor = Evictor(cluster.api, session.report.model, timeout, _progress)
    if stopped := cluster.wait(evictor.carry_out(repair.moves)):
        complain(f"stopped: {stopped}")
    if evictor.evicted:  # Report what is there now, not what should be.
        session.report = ClusterReport(session.config)
        result = _plan(session)
    return result | {"moves": list(map(move_json, evictor.made)), "remaining": result["moves"], "stopped": stopped}
