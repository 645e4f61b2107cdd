"""The result of `berth repair`."""

from webhook.domain.objects import Json
from webhook.planning.model import ClusterModel
from webhook.planning.moves import Move
from webhook.planning.repair import Repair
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


def repair_report(model: ClusterModel, repair: Repair) -> Json:
    alike = {(move.pod.constraints, move.pod.claims): move.pod for move in repair.moves}
    return {
        "moves": list(map(move_json, repair.moves)),
        "stuck": [{"pod": each.title, "from": each.node, "reason": each.reason} for each in repair.stuck],
        "smallest": repair.smallest,
        "moreNodes": repair.more_nodes.total,
        "like": like_json(repair.more_nodes),
        "notChecked": sorted({what for pod in alike.values() for what in model.not_modelled(pod)}),
    }
