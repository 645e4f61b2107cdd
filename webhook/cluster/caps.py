"""Keeps a namespace within its cap when its ResourceQuota has admitted too many workers.

That happens: Kubernetes' quota controller can write back a count from a cache that lacks the newest pod.
"""

from webhook.cluster.cache import ClusterCache
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.pods import Pod


def why_beyond_cap(cache: ClusterCache, pod: Pod) -> str | None:
    """None unless this pending worker must wait for another of its namespace to go.

    Pending workers go in the order in which the watch showed them. A replica that has seen this pod has seen all
    before it, so replicas agree without a write.
    """
    cap = cache.cap(pod.namespace) if enforced_demand(pod, cache.config.placement).placement else None
    if cap is None or pod.node or cache.workers.get(pod.namespace, 0) - (pod.uid in cache.pods) < cap:
        return None
    ahead, is_earlier = 0, True
    for other in cache.pods.values():
        if other.uid == pod.uid:
            is_earlier = False
        elif other.namespace == pod.namespace and other.demand.placement:
            ahead += bool(other.node) or (is_earlier and not other.terminating)
    if ahead < cap:
        return None
    name = min(cache.caps(pod.namespace), key=lambda each: each.pods).name
    return f"ResourceQuota {name} caps the namespace at {cap} worker(s), and {ahead} are bound or were created earlier"
