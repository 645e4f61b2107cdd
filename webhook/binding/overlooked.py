"""Has a waiting worker created again when kube-scheduler has missed that a node became free for it.

When a pod is deleted, kube-scheduler 1.34 retries a pod that anti-affinity kept waiting only if the deleted pod
matched all of its terms. It then waits five minutes, and no write to the waiting pod or to the node ends that.
"""

from webhook.apiserver.queue import WorkQueue
from webhook.claims.store import ClaimStore
from webhook.cluster.caps import why_beyond_cap
from webhook.cluster.coverage import Coverage
from webhook.cluster.pods import Pod
from webhook.domain.bounded import drop_oldest
from webhook.returning.departures import obstacle
from webhook.returning.holds import Holds
from webhook.returning.recreating import recreate_if_it_fits

_RETRY_SECONDS = 3.0  # A scheduler that has noticed binds a pod within this time.
_MAX_NODES, _MAX_TRIES = 1024, 3


class OverlookedWorkers:
    def __init__(self, store: ClaimStore) -> None:
        self._store, self._cache = store, store.cache
        self.queue = WorkQueue("overlooked workers", self.reconcile, store.cache.clock)
        self._overlooked: dict[str, list[str]] = {}  # By node: the UIDs of workers that waited when it became free.
        store.cache.on_pod_removed(self._on_removal)

    def _on_removal(self, gone: Pod) -> None:
        if not (gone.node and gone.demand.placement):
            return
        waiting = (each for each in self._cache.pending.values() if each.owner and each.waits_for_anti_affinity)
        missed = [each for each in waiting if each.has_own_anti_affinity or gone.has_odd_placement_label]
        if missed:
            self._overlooked[gone.node] = [each.uid for each in sorted(missed, key=lambda p: (-p.priority, p.created))]
            drop_oldest(self._overlooked, _MAX_NODES)
            self.queue.add(gone.node, _RETRY_SECONDS)

    async def reconcile(self, node: str) -> None:
        """One worker at a time. Its own terms may rule the node out, and then the next gets its turn."""
        cache = self._cache
        pods = (cache.pending.get(uid) for uid in self._overlooked.get(node, ()))
        fitting = [pod for pod in pods if pod and self._still_waits(pod) and not obstacle(cache, pod, node)]
        for pod in fitting[:_MAX_TRIES]:
            if await recreate_if_it_fits(self._store, pod, node, self._still_waits):
                self.queue.add(node, _RETRY_SECONDS)
                return
        if node in cache.index(Holds).by_node and node in self._overlooked:  # It is free only once the hold ends.
            self.queue.add(node, _RETRY_SECONDS)
        else:
            self._overlooked.pop(node, None)

    def _still_waits(self, pod: Pod) -> bool:
        cache = self._cache
        is_idle = pod.waits_for_anti_affinity and not (
            pod.terminating or pod.nominated or pod.uid in cache.reserved_nodes
        )
        return is_idle and cache.index(Coverage).decides_binds_in(pod.namespace) and not why_beyond_cap(cache, pod)
