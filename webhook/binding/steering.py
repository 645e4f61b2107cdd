"""Nominates a node for a pod whose Binding Berth has denied. Otherwise the scheduler would pick the same node again.

A scheduler tries the nominated node first, and clears the nomination whenever an attempt fails. So any replica can act
on what the pod shows: a denial, and no nomination.
"""

from collections import Counter
from dataclasses import dataclass, field
from hashlib import blake2s
from itertools import islice

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.queue import WorkQueue
from webhook.binding.free_volumes import free_volumes
from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import why_beyond_cap
from webhook.cluster.fit import check_fit
from webhook.cluster.node_index import NodeIndex
from webhook.cluster.pods import Pod
from webhook.cluster.volumes import read_volumes
from webhook.domain.fit import Unschedulable
from webhook.returning.departures import previous_node_of
from webhook.returning.room import has_room

_NODES_AT_ONCE = 8
_RECHECK_SECONDS, _PODS_A_SECOND = 0.5, 40
_FULL_SECONDS = 10.0  # For so long, a node that lacked CPU, memory or a volume is not read again.
# The scheduler may refuse a node for a rule that Berth does not know. A nomination keeps other pods out, so limit them.
_MAX_NOMINATIONS, _NOMINATIONS_SECONDS = 2, 300.0


@dataclass
class _Search:
    since: float
    nominations: Counter[str] = field(default_factory=Counter)  # By any replica.
    last_seen: str = ""
    unfit_at: dict[str, float] = field(default_factory=dict)


def _is_denied(pod: Pod) -> bool:
    """The extender's filter does better by itself, and the tracker nominates the node of a worker that it sent back."""
    return pod.refused and pod.binding_failed and pod.claim_pending and not pod.sent_back and not pod.terminating


class Nominator:
    def __init__(self, cache: ClusterCache, client: ClusterClient) -> None:
        self._cache, self._client, self._index = cache, client, cache.index(NodeIndex)
        self.queue = WorkQueue("steering", self.reconcile, cache.clock)
        self._searches: dict[str, _Search] = {}
        cache.on_pod_updated(self._on_update)
        cache.on_pod_removed(self._forget)

    def _forget(self, pod: Pod) -> None:
        self._searches.pop(pod.uid, None)

    def _on_update(self, pod: Pod) -> None:
        if pod.node:
            self._forget(pod)
        elif _is_denied(pod) or pod.uid in self._searches:
            search = self._searches.setdefault(pod.uid, _Search(self._cache.clock.now()))
            if pod.nominated not in ("", search.last_seen) and pod.binding_failed:
                search.nominations[pod.nominated] += 1
            search.last_seen = pod.nominated
            self.queue.add(pod.uid)

    async def reconcile(self, uid: str) -> None:
        cache, search = self._cache, self._searches.get(uid)
        if (pod := cache.pending.get(uid)) is None or search is None:
            return
        if _is_denied(pod):
            self.queue.add(uid, max(_RECHECK_SECONDS, len(self._searches) / _PODS_A_SECOND))
        if uid in cache.reserved_nodes:  # A write would make its Binding fail.
            return
        if not pod.nominated:
            if _is_denied(pod) and not why_beyond_cap(cache, pod) and (node := await self._choose(pod, search)):
                await self._client.nominate(pod.occupant(), node)
        elif pod.nominated in search.nominations and self._is_in_vain(pod):
            await self._client.nominate(pod.occupant(), "")

    def _is_in_vain(self, pod: Pod) -> bool:
        """The node has been taken since; or the scheduler has found no node, and left the nomination in place."""
        if pod.binding_failed:
            return isinstance(check_fit(self._cache, pod, pod.nominated), Unschedulable)
        return not self._cache.may_preempt(pod)

    async def _choose(self, pod: Pod, search: _Search) -> str | None:
        cache, now = self._cache, self._cache.clock.now()
        if now - search.since > _NOMINATIONS_SECONDS:
            search.since, search.nominations = now, Counter()
        search.unfit_at = {name: when for name, when in search.unfit_at.items() if now - when < _FULL_SECONDS}
        names = [
            name
            for name in self._index.filter(pod, list(cache.nodes)).passed
            if name not in search.unfit_at
            and search.nominations[name] < _MAX_NOMINATIONS
            and not pod.selection.rejects(name, cache.nodes[name].labels, cache.nodes[name].taints)
        ]
        if not names or not (whole := await self._client.read_pod(pod.namespace, pod.name)):
            return None
        allowed, unbound = await read_volumes(self._client, pod.namespace, pod.pvcs)
        needs = [[each] for each in allowed] + await free_volumes(self._client, unbound)

        def has_volumes(name: str) -> bool:
            node = cache.nodes.get(name)
            found = node is not None and all(
                any(not each.mismatch(name, node.labels) for each in need) for need in needs
            )
            if not found:
                search.unfit_at[name] = now
            return found

        previous = previous_node_of(cache, pod)

        def rank(name: str) -> tuple[object, ...]:
            """Other workers' caches are spared, and pods that are denied together go different ways."""
            has_a_cache = bool((claim := cache.claims.get(name)) and claim.departures)
            return (
                search.nominations[name],
                name != previous,
                has_a_cache,
                blake2s(f"{pod.uid}{name}".encode()).digest(),
            )

        for name in islice(filter(has_volumes, sorted(names, key=rank)), _NODES_AT_ONCE):
            if not await has_room(cache, self._client, whole, name):
                search.unfit_at[name] = now
            elif not isinstance(check_fit(cache, pod, name), Unschedulable):  # It may have been taken meanwhile.
                return name
        return None
