"""The result of `berth repair`."""

from webhook.domain import keys
from webhook.domain.objects import Json
from webhook.inspection.findings import ADVICE, node_findings
from webhook.planning.model import ClusterModel
from webhook.repair.moves import Move
from webhook.repair.planner import Repair
from webhook.reports.drain import caches_lost
from webhook.reports.plan import like_json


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
