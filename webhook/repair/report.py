"""The result of `berth repair`."""

from collections.abc import Sequence

from webhook.domain import keys
from webhook.domain.objects import Json
from webhook.inspection.caches import caches_lost, show_caches_lost
from webhook.inspection.findings import ADVICE, node_findings
from webhook.inspection.page import Page
from webhook.planning.growth import describe_like, like_json
from webhook.planning.model import ClusterModel
from webhook.repair.moves import Move
from webhook.repair.planner import Repair


def move_json(move: Move) -> Json:
    pod = move.pod
    return {
        "pod": pod.title,
        "from": pod.node,
        "to": move.target,
        "mode": pod.demand.placement,
        "mbps": pod.demand.mbps,
    }


def unknowns(model: ClusterModel) -> list[Json]:
    """The nodes with bandwidth pods whose NICs cannot be judged. No pod is moved for their sake."""
    return [
        {"node": finding.subject, "reason": finding.detail, "remedy": ADVICE[finding.kind]}
        for node in model.nodes.values()
        if node.info.inventory.fault or any(nic.has_unknown_speed for nic in node.info.inventory.nics)
        if any(pod.demand.mbps for pod in node.pods.values())
        for finding in node_findings(model.cache, node.name, {})
        if finding.kind in ("unknown_speed", "broken_inventory")
    ]


def is_clean(report: Json) -> bool:
    return not any(report[key] for key in ("moves", "stuck", "unknown", "tainted"))


def repair_report(model: ClusterModel, repair: Repair) -> Json:
    alike = {(move.pod.constraints, move.pod.claims): move.pod for move in repair.moves}
    tainted = (name for name, node in model.cache.nodes.items() if any(each.key == keys.REPAIR for each in node.taints))
    return {
        "moves": list(map(move_json, repair.moves)),
        "cachesLost": caches_lost(model, [move.pod for move in repair.moves]),
        "stuck": [{"pod": each.title, "from": each.node, **each.obstacle._asdict()} for each in repair.stuck],
        "unknown": unknowns(model),
        "tainted": sorted(tainted),
        "smallest": repair.smallest,
        "moreNodes": repair.more_nodes.total,
        "like": like_json(repair.more_nodes),
        "notChecked": sorted({what for pod in alike.values() for what in model.not_modelled(pod)}),
    }


def _show_moves(page: Page, title: str, moves: Sequence[Json]) -> None:
    page.heading(f"{title}: {len(moves)}")
    rows = [(move["pod"], move["mode"] or "-", str(move["mbps"] or "-"), move["from"], move["to"]) for move in moves]
    if rows:
        page.table(("POD", "PLACEMENT", "MBPS", "FROM", "TO"), page.few(rows, 40))
        page.rest(rows, 40)


def show_repair(page: Page, result: Json) -> None:
    applied = "remaining" in result
    needed = result["remaining" if applied else "moves"]
    if applied:
        page.heading(f"Evicted: {len(result['evicted'])}")
        for each in result["evicted"]:  # Never shortened.
            page.line(f"  {each['pod']} from {each['from']}: {each['detail']}", "" if each["to"] else "red")
    if needed:
        _show_moves(page, "Moves still needed" if applied else "Moves", needed)
    show_caches_lost(page, result["cachesLost"])
    unknown = [f"{each['node']}: {each['reason']}. {each['remedy']}" for each in result["unknown"]]
    page.section(f"Cannot be judged: {len(unknown)}", unknown, "yellow")
    if result["stuck"]:
        page.heading(f"Cannot move: {len(result['stuck'])}")
        for each in page.few(result["stuck"]):
            page.line(f"  {each['pod']} on {each['from']}: {each['reason']}", "red")
            page.line(f"    {each['remedy']}", "cyan")
        page.rest(result["stuck"])
    if result["like"]:
        page.line(f"  More nodes needed: {describe_like(result['like'])}", "cyan")
    page.line()
    page.not_checked(result["notChecked"])
    if result["tainted"]:
        page.line(f"A repair that is running, or was killed, has tainted {page.joined(result['tainted'])}.", "yellow")
    if not result["smallest"]:
        page.line("The search was cut short, so this plan may not be the smallest, or the most complete.", "yellow")
    if result.get("stopped"):
        page.line(f"Stopped: {result['stopped']}", "bold red")
    elif needed:
        page.line("`berth repair --apply` evicts these pods. The scheduler may pick other nodes for them.", "bold")
    elif result["stuck"]:
        page.line("No pod can be moved to any effect.", "bold red")
    elif not all(each["to"] for each in result.get("evicted", ())):
        page.line("Not every evicted pod is bound again.", "bold red")
    elif result["unknown"]:
        page.line("No node is shared, and no NIC is known to be oversold.", "bold yellow")
    elif result["tainted"]:
        page.line("`berth repair --apply` removes the taint.", "bold")
    else:
        page.line("No node is shared, and no NIC is oversold.", "bold green")
