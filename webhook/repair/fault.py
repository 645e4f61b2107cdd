"""Whose fault a shared or oversold node is. No other namespace's pod is evicted for the sake of that pod."""

from collections.abc import Iterator

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.pods import Pod
from webhook.domain.datasets import Placement
from webhook.expanders.guards import Guards
from webhook.repair.obstacles import Obstacle


def _has_no_right_to_it(cache: ClusterCache, pod: Pod) -> bool:
    """An Exclusive worker that its namespace may not have, or that is so only since its label and Dataset are gone."""
    if pod.demand.placement is not Placement.EXCLUSIVE:
        return False
    guards = Guards(cache.config, pod.namespace, cache.records(kinds.NAMESPACE).get(("", pod.namespace)))
    is_by_default = pod.admitted and pod.unlabelled and (pod.namespace, pod.dataset) not in cache.datasets_by_id
    return is_by_default or any(guards.placement(pod.demand.placement))


def _came_past_berth(cache: ClusterCache, pod: Pod, other: Pod) -> bool:
    """Whether it joined `other`, which Berth had admitted, in a way that no bind would have allowed.

    Berth adds no entry to a claim that conflicts with one that is there. So such an entry was added after the fact.
    """
    claim = cache.claims.get(pod.node)
    granted = (
        [each.uid for each in claim.entries if each.placement in (None, _placement(cache, each.uid))] if claim else []
    )
    if not other.admitted or other.uid not in granted or pod.uid in granted[: granted.index(other.uid)]:
        return False
    placements = {pod.demand.placement, other.demand.placement}
    shares_a_node = Placement.EXCLUSIVE in placements and None not in placements
    return shares_a_node or bool(pod.demand.mbps and not pod.nic and other.nic)


def _placement(cache: ClusterCache, uid: str) -> Placement | None:
    return cache.pods[uid].demand.placement if uid in cache.pods else None


def innocent_pods(cache: ClusterCache, node: str) -> Iterator[tuple[str, Obstacle]]:
    """By UID, the node's pods that must stay."""
    pods = [each for each in cache.bound.get(node, {}).values() if not each.terminating]
    wrongful = {each.uid for each in pods if _has_no_right_to_it(cache, each)}
    for pod in (each for each in pods if each.uid not in wrongful):
        others = (each for each in pods if each.namespace != pod.namespace)
        culprits = (
            e for e in others if (e.uid in wrongful and pod.demand.placement) or _came_past_berth(cache, e, pod)
        )
        if culprit := next(culprits, None):
            yield pod.uid, Obstacle(f"{culprit.title} is the pod at fault", f"Move or delete {culprit.title}.")
