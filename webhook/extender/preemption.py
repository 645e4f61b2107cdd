"""Checks the victims that the scheduler chose. It counts a node's bandwidth as one number, and knows no NICs."""

from webhook.cluster.cache import ClusterCache
from webhook.cluster.fit import check_fit, node_as_seen_by
from webhook.cluster.pods import Pod
from webhook.domain import fit
from webhook.domain.fit import Unschedulable


def victims_needed(cache: ClusterCache, pod: Pod, node: str, offered: list[str]) -> list[str] | None:
    """The UIDs of the offered victims and of any more that one NIC needs, or None if the pod cannot win the node."""

    def fits(extra: list[str]) -> bool:
        return not isinstance(check_fit(cache, pod, node, ignoring=[*offered, *extra]), Unschedulable)

    if fits([]):
        return offered
    if not offered or not cache.config.advertises or check_fit(cache, pod, node, ignoring=offered) is not fit.NO_ROOM:
        return None
    # Most important first, as the scheduler does it: assume that all of them go, then keep each one that can stay.
    lower = [other for other in cache.bound.get(node, {}).values() if other.priority < pod.priority]
    lower.sort(key=lambda other: (-other.priority, other.demand.mbps, other.uid))
    options = []
    for users in node_as_seen_by(cache, pod, node).usage().values():
        extra = [other.uid for other in lower if other.uid in users and other.uid not in offered]
        if fits(extra):
            for uid in extra.copy():
                if fits(rest := [other for other in extra if other != uid]):
                    extra = rest
            options.append(extra)
    return offered + min(options, key=len) if options else None
