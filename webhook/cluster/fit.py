"""Whether a pod fits on a node now. The extender, the webhooks and the reports all ask `check_fit`."""

from collections.abc import Collection

from webhook.cluster.cache import ClusterCache
from webhook.cluster.enforcement import Candidate, enforced_demand
from webhook.cluster.pods import Pod
from webhook.domain.departures import Departure, timestamp
from webhook.domain.fit import KEPT, Demand, NodeInfo, Occupant, Unschedulable, check_demand
from webhook.domain.nics import Nic


def check_fit(
    cache: ClusterCache,
    pod: Candidate,
    node: str,
    *,
    ignoring: Collection[str] = (),
    info: NodeInfo | None = None,
    demand: Demand | None = None,
) -> Unschedulable | list[Nic]:
    """Why the pod does not fit. If it does fit: the NICs that can serve it, best first, or [] if it needs none.

    Bound pods, claim entries, nominated pods and holds all count, apart from the pod's own.

    `ignoring` has the UIDs of pods to leave out, such as the victims of a preemption. `info` replaces the cache's
    `node_info`, for a claim that was just read or a node that a planner has changed. `demand` is for a caller that
    has worked out the pod's `enforced_demand` already.
    """
    if demand is None:
        demand = enforced_demand(pod, cache.config.placement)
    if not demand:
        return []
    return _check_with_holds(node_as_seen_by(cache, pod, node, info), demand, ignoring)


def node_as_seen_by(cache: ClusterCache, pod: Candidate, node: str, info: NodeInfo | None = None) -> NodeInfo:
    """The node without the pod itself, with only the holds that it must respect, and with the nominated pods that go
    before it as occupants."""
    info = info or cache.node_info(node)
    for other, nic in nominated_before(cache, pod, node, info) if info.nominated else ():
        info = _with_occupant(info, other, nic)
    info = info.without((pod.uid,))
    return info._replace(holds=_holds_against(pod, info)) if info.holds else info


def nominated_before(cache: ClusterCache, pod: Candidate, node: str, info: NodeInfo) -> list[tuple[Pod, str]]:
    """The nominated pods for which room is kept from this pod, each with the NIC that it would get.

    As in kube-scheduler, those of equal priority count too. Of two that are both nominated here, the first UID goes
    first, so that they do not block each other. One that would not fit even after the terminating pods keeps no room.
    """
    leaving = [each.uid for each in cache.bound.get(node, {}).values() if each.terminating]
    nominated = (each for each in cache.nominated.get(node, {}).values() if each.uid in info.nominated)
    found = []
    for other in sorted(nominated, key=lambda each: (-each.priority, each.uid)):
        if other.priority < pod.priority or other.uid == pod.uid:
            break
        demand = enforced_demand(other, cache.config.placement)
        if not demand or other.title == pod.title or any(each.uid == other.uid for each in info.occupants):
            continue
        nics = _check_with_holds(info._replace(holds=_holds_against(other, info)), demand, leaving)
        if not isinstance(nics, Unschedulable):
            found.append((other, nics[0].id if nics else ""))
            info = _with_occupant(info, *found[-1])
    return found


def _with_occupant(info: NodeInfo, pod: Pod, nic: str) -> NodeInfo:
    """A returning worker takes the room that its hold kept."""
    holds = tuple(hold for hold in info.holds if hold.title != pod.title)
    return info._replace(occupants=(*info.occupants, pod.occupant()._replace(nic=nic)), holds=holds)


def _holds_against(pod: Candidate, info: NodeInfo) -> tuple[Departure, ...]:
    """Of workers whose holds on one node exclude each other, the last to leave goes first, or none could return."""
    others = tuple(hold for hold in info.holds if hold.priority >= pod.priority and hold.title != pod.title)
    own = next((hold for hold in info.holds if hold.title == pod.title), None)
    if own is None or not others:
        return others
    together = _check_with_holds(NodeInfo(info.inventory, (), holds=others), Demand(own.mode, own.mbps), ())
    if not isinstance(together, Unschedulable):
        return others
    return tuple(hold for hold in others if (hold.priority, hold.left, hold.uid) > (pod.priority, own.left, own.uid))


def _check_with_holds(info: NodeInfo, demand: Demand, ignoring: Collection[str]) -> Unschedulable | list[Nic]:
    answer = check_demand(info, demand, ignoring)
    if isinstance(answer, Unschedulable) or not info.holds:
        return answer
    kept = (Occupant(f"hold/{h.uid}", "", h.namespace, h.name, h.mode, h.mbps, h.nic) for h in info.holds)
    answer = check_demand(info._replace(occupants=(*info.occupants, *kept)), demand, ignoring)
    if isinstance(answer, Unschedulable):
        if any(hold.tied for hold in info.holds):
            return Unschedulable(KEPT, "node is kept for a returning worker whose volume is there")
        until = timestamp(max(hold.until for hold in info.holds))
        return Unschedulable(KEPT, f"node is kept for a returning worker until {until}")
    return answer
