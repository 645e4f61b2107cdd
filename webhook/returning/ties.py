"""Notes in a worker's departure whether a volume ties its replacement to that node. Its hold then has no time limit."""

from webhook.apiserver.queue import WorkQueue
from webhook.claims.store import ClaimStore
from webhook.cluster.pods import Pod
from webhook.cluster.volumes import nodes_within, read_volumes
from webhook.returning.departures import entries_named, last_departure

_FIRST_SECONDS = 0.5  # Most workers are back by then, and cost no read.
_SOON_SECONDS, _AGAIN_SECONDS = 1.0, 30.0


class VolumeTies:
    def __init__(self, store: ClaimStore) -> None:
        self._store, self._cache = store, store.cache
        self.queue = WorkQueue("volume ties", self.reconcile, store.cache.clock)
        self._cache.on_pod_updated(self._on_update)

    def _on_update(self, pod: Pod) -> None:
        if pod.owner and not pod.node:
            self.queue.add(pod.uid, _FIRST_SECONDS)
        elif pod.owner:
            self.queue.discard(pod.uid)

    async def reconcile(self, uid: str) -> None:
        cache = self._cache
        if (pod := cache.pending.get(uid)) is None:
            return
        node, departure = last_departure(cache, pod.title)
        if entries_named(cache, pod.title):  # Its predecessor's departure, or its own bind, is on the way.
            self.queue.add(uid, _SOON_SECONDS)
        elif departure:
            allowed, _ = await read_volumes(self._store.client, pod)
            tied = bool(allowed) and nodes_within(cache, allowed) == [node]
            if tied != departure.tied and (claim := cache.claims.get(node)):
                noted = tuple(
                    each._replace(tied=tied) if each.uid == departure.uid else each for each in claim.departures
                )
                await self._store.set_departures(claim, noted)
            if pod.pvcs:  # The volume or the node may be replaced.
                self.queue.add(uid, _AGAIN_SECONDS)
