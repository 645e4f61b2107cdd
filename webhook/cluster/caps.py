"""Keeps a namespace within its cap when its ResourceQuota has admitted too many workers.

That happens: Kubernetes' quota controller can write back a count from a cache that lacks the newest pod.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import takewhile

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.indexes import decrement, discard
from webhook.cluster.pods import Pod
from webhook.domain.caps import Cap


class Caps:
    """Each namespace's ResourceQuotas on pods, and its number of workers."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._by_namespace: dict[str, list[Cap]] = {}
        self.workers: Counter[str] = Counter()  # Bound or pending.
        self.uncounted: Counter[str] = Counter()  # Those that Berth did not admit. A quota with the scope misses them.
        self.pending: dict[str, dict[str, Pod]] = {}  # Then by UID, in the order in which the watch showed them.
        # For a namespace: by title, when each worker left whose place is kept. `Holds` supplies it.
        self.places_kept: Callable[[str], Mapping[str, float]] = lambda _: {}
        cache.subscribe(kinds.QUOTA, self._replace_cap)
        cache.subscribe(kinds.POD, self._replace_pod)

    def _replace_cap(self, key: tuple[str, str], old: Cap | None, new: Cap | None) -> None:
        if caps := [cap for cap in (*self._by_namespace.pop(key[0], ()), new) if cap and cap is not old]:
            self._by_namespace[key[0]] = caps

    def _replace_pod(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        if old and old.demand.placement:
            decrement(self.workers, old.namespace)
            if not old.admitted:
                decrement(self.uncounted, old.namespace)
            if new is None or new.node or not new.demand.placement:
                discard(self.pending, old.namespace, uid)
        if new and new.demand.placement:
            self.workers[new.namespace] += 1
            if not new.admitted:
                self.uncounted[new.namespace] += 1
            if not new.node:
                self.pending.setdefault(new.namespace, {})[uid] = new

    def bound(self, namespace: str) -> int:
        return self.workers[namespace] - len(self.pending.get(namespace, ()))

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


def was_waiting_at(pod: Pod, time: float) -> bool:
    """A creation time is rounded down to the second."""
    return pod.created + 1 <= time


def why_beyond_cap(cache: ClusterCache, pod: Pod) -> str | None:
    """None unless this pending worker must wait for another of its namespace to go.

    A worker whose place is kept goes first. The others go in the order in which the watch showed them. A replica that
    has seen this pod has seen all before it, so replicas agree without a write.
    """
    caps = cache.index(Caps)
    cap = caps.limit(pod.namespace) if enforced_demand(pod, cache.config.placement).placement else None
    if cap is None or pod.node:
        return None
    kept, pending = caps.places_kept(pod.namespace), caps.pending.get(pod.namespace, {})
    if caps.workers[pod.namespace] - (pod.uid in pending) + len(kept) < cap:
        return None
    ahead = caps.bound(pod.namespace)
    if pod.title not in kept:
        earlier = takewhile(lambda other: other.uid != pod.uid, pending.values())
        ahead += sum(not each.terminating and each.title not in kept for each in earlier)
        replaced = {each.title for each in pending.values()}
        ahead += sum(title in replaced or was_waiting_at(pod, left) for title, left in kept.items())
    if ahead < cap:
        return None
    name = min(caps.of(pod.namespace), key=lambda each: each.pods).name
    return f"ResourceQuota {name} caps the namespace at {cap} worker(s), and {ahead} are bound or go first"
