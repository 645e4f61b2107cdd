"""Keeps a namespace within its cap when its ResourceQuota has admitted too many workers.

That happens: Kubernetes' quota controller can write back a count from a cache that lacks the newest pod.
"""

from collections import Counter

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.indexes import decrement
from webhook.cluster.pods import Pod
from webhook.domain.caps import Cap


class Caps:
    """Each namespace's ResourceQuotas on pods, and its number of workers."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._by_namespace: dict[str, list[Cap]] = {}
        self.workers: Counter[str] = Counter()  # Bound or pending.
        cache.subscribe(kinds.QUOTA, self._replace_cap)
        cache.subscribe(kinds.POD, self._replace_pod)

    def _replace_cap(self, key: tuple[str, str], old: Cap | None, new: Cap | None) -> None:
        if caps := [cap for cap in (*self._by_namespace.pop(key[0], ()), new) if cap and cap is not old]:
            self._by_namespace[key[0]] = caps

    def _replace_pod(self, _uid: str, old: Pod | None, new: Pod | None) -> None:
        if old and old.demand.placement:
            decrement(self.workers, old.namespace)
        if new and new.demand.placement:
            self.workers[new.namespace] += 1

    def of(self, namespace: str) -> list[Cap]:
        """The quotas that limit its workers. Without `crossNamespace`, those with a scope do not count them."""
        found = self._by_namespace.get(namespace, ())
        return [cap for cap in found if self._cache.config.placement.cross_namespace or not cap.counts_only_workers]

    def limit(self, namespace: str) -> int | None:
        return min((cap.pods for cap in self.of(namespace)), default=None)

    def has_one_on_workers(self, namespace: str) -> bool:
        return any(cap.counts_only_workers for cap in self.of(namespace))

    @property
    def namespaces_with_one_on_workers(self) -> list[str]:
        return list(filter(self.has_one_on_workers, self._by_namespace))


def why_beyond_cap(cache: ClusterCache, pod: Pod) -> str | None:
    """None unless this pending worker must wait for another of its namespace to go.

    Pending workers go in the order in which the watch showed them. A replica that has seen this pod has seen all
    before it, so replicas agree without a write.
    """
    caps = cache.index(Caps)
    cap = caps.limit(pod.namespace) if enforced_demand(pod, cache.config.placement).placement else None
    if cap is None or pod.node or caps.workers[pod.namespace] - (pod.uid in cache.pods) < cap:
        return None
    ahead, is_earlier = 0, True
    for other in cache.pods.values():
        if other.uid == pod.uid:
            is_earlier = False
        elif other.namespace == pod.namespace and other.demand.placement:
            ahead += bool(other.node) or (is_earlier and not other.terminating)
    if ahead < cap:
        return None
    name = min(caps.of(pod.namespace), key=lambda each: each.pods).name
    return f"ResourceQuota {name} caps the namespace at {cap} worker(s), and {ahead} are bound or were created earlier"
