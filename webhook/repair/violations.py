"""Which pods would have to leave a node for it to be neither shared nor oversold."""

from collections.abc import Mapping
from functools import lru_cache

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
    return _excess(staying(node))


@lru_cache(maxsize=4096)  # The planners ask again and again about the same node.
def _excess(info: NodeInfo) -> int:
    return len(removals(info, everyone(info, {}))[0])


def _relieve_nics(info: NodeInfo, ranks: Ranks) -> list[str] | None:
    nics = info.inventory.nics
    requested = sum([each.mbps for each in info.occupants] + [each.mbps for each in info.inventory.allocations])
    if not nics or not requested or requested <= min([nic.allocatable for nic in nics]):  # Any one NIC would do.
        return []
    leaving: list[str] = []
    usage = info.usage(certain=True)
    for nic in (nic for nic in nics if not nic.has_unknown_speed):
        sizes = {uid: mbps for uid, mbps in usage[nic.id].items() if uid not in leaving}
        movable = {uid: mbps for uid, mbps in sizes.items() if uid in ranks}
        if (chosen := _fewest(movable, sum(sizes.values()) - nic.allocatable, ranks)) is None:
            return None
        leaving += chosen
    if any(nic.has_unknown_speed for nic in nics):  # A pod whose NIC is not known may be on that one.
        return leaving
    info = info.without(leaving)
    largest_last = sorted(
        (each for each in info.occupants if each.mbps and each.uid in ranks),
        key=lambda each: (each.mbps, -ranks[each.uid]),
    )
    while cannot_pack(*info.unplaced_and_free()):
        if not largest_last:
            return None
        leaving.append(largest_last.pop().uid)
        info = info.without(leaving[-1:])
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
