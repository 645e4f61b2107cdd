"""Which pods would have to leave a node for it to be neither shared nor oversold."""

from collections.abc import Mapping

from webhook.domain.datasets import Placement
from webhook.domain.fit import NodeInfo
from webhook.domain.nics import cannot_pack
from webhook.planning.model import ModelNode

Ranks = Mapping[str, int]  # By UID: the pods that may leave. A lower rank should leave sooner.


def staying(node: ModelNode) -> NodeInfo:
    """The node with only its bound pods, less those that are already being deleted."""
    pods = [pod for pod in node.pods.values() if pod.demand]
    info = NodeInfo(node.info.inventory, tuple(pod.occupant() for pod in pods))
    leaving = [pod.uid for pod in pods if pod.terminating]
    return info.without(leaving) if leaving else info


def removals(info: NodeInfo, ranks: Ranks) -> list[list[str]]:
    """Sets of pods without which the node is clean, best first. [[]] if it is clean now, and [] if no set will do."""
    workers = [each.uid for each in info.occupants if each.placement]
    exclusive = [each.uid for each in info.occupants if each.placement is Placement.EXCLUSIVE]
    choices: list[list[str]] = [[]]
    if exclusive and len(workers) > 1:
        choices = [[uid for uid in workers if uid != keeper] for keeper in exclusive]
        choices += [exclusive] * (len(exclusive) < len(workers))
    found = []
    for choice in choices:
        if all(uid in ranks for uid in choice) and (more := _relieve_nics(info.without(choice), ranks)) is not None:
            found.append(sorted(choice + more, key=lambda uid: (ranks[uid], uid)))
    return sorted(found, key=lambda uids: (len(uids), sorted((ranks[uid] for uid in uids), reverse=True)))


def everyone(info: NodeInfo, ranks: Ranks) -> Ranks:
    """Ranks for all pods on the node, with those that may not leave last."""
    uids = [*(each.uid for each in info.occupants), *(each.uid for each in info.inventory.allocations)]
    return {uid: ranks.get(uid, len(ranks)) for uid in uids}


def excess(node: ModelNode) -> int:
    """The fewest pods that would have to leave. It is 0 for a clean node, and one move lowers it by at most 1."""
    info = staying(node)
    return len(removals(info, everyone(info, {}))[0])


def _relieve_nics(info: NodeInfo, ranks: Ranks) -> list[str] | None:
    if not info.inventory.nics or not (info.inventory.allocations or any(each.mbps for each in info.occupants)):
        return []
    leaving: list[str] = []
    for nic in info.inventory.nics:
        usage = info.without(leaving).usage(certain=True)[nic.id]
        chosen = _fewest(
            {uid: mbps for uid, mbps in usage.items() if uid in ranks}, sum(usage.values()) - nic.allocatable, ranks
        )
        if chosen is None:
            return None
        leaving += chosen
    while cannot_pack(*info.without(leaving).unplaced_and_free()):
        movable = [each for each in info.without(leaving).occupants if each.mbps and each.uid in ranks]
        if not movable:
            return None
        leaving.append(max(movable, key=lambda each: (each.mbps, -ranks[each.uid])).uid)
    return leaving


def _fewest(sizes: Mapping[str, int], needed: int, ranks: Ranks) -> list[str] | None:
    """The fewest pods that free `needed` Mbps. Those of higher rank are spared, as long as that number suffices."""
    if needed <= 0:
        return []
    pool = sorted(sizes, key=lambda uid: -sizes[uid])
    count = next((n for n in range(len(pool) + 1) if sum(sizes[uid] for uid in pool[:n]) >= needed), None)
    if count is None:
        return None
    for spared in sorted(sizes, key=lambda uid: -ranks[uid]):
        rest = [uid for uid in pool if uid != spared]
        if sum(sizes[uid] for uid in rest[:count]) >= needed:
            pool = rest
    return pool
