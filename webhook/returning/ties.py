"""Keeps up to date whether a volume ties a worker's replacement to the node that it left. If so, its hold has no
time limit."""

from collections.abc import Sequence

from webhook.apiserver import kinds
from webhook.apiserver.queue import WorkQueue
from webhook.claims.store import ClaimStore
from webhook.cluster.pods import Pod
from webhook.cluster.volumes import allow_only
from webhook.domain.claims import Claim
from webhook.domain.departures import Departure
from webhook.domain.volumes import lasting_pvcs
from webhook.returning.departures import entries_named, last_departure, replacement_of
from webhook.returning.ending import change_departures
from webhook.returning.holds import Holds

_FIRST_SECONDS = 0.5  # Most workers are back by then, and cost no read.
_SOON_SECONDS, _AGAIN_SECONDS = 1.0, 10.0


class VolumeTies:
    """Its queue has workers' titles."""

    def __init__(self, store: ClaimStore) -> None:
        self._store, self._cache, self._holds = store, store.cache, store.cache.index(Holds)
        self.queue = WorkQueue("volume ties", self.reconcile, store.cache.clock)
        self._cache.on_pod_updated(self._on_update)
        self._cache.subscribe(kinds.LEASE, self._on_claim)

    def _on_update(self, pod: Pod) -> None:
        if pod.owner and not pod.node:
            self.queue.add(pod.title, _FIRST_SECONDS)

    def _on_claim(self, node: str, _old: Claim | None, _new: Claim | None) -> None:
        for hold in self._holds.wanted.get(node, ()):
            self.queue.add(hold.title, _FIRST_SECONDS)

    async def reconcile(self, title: str) -> None:
        cache = self._cache
        node, departure = last_departure(cache, title)
        if entries := entries_named(cache, title):
            # Its predecessor's departure, or its own bind, may be on the way.
            if any(not (pod := cache.pods.get(entry.uid)) or not pod.node for _, entry in entries):
                self.queue.add(title, _SOON_SECONDS)
        elif departure:
            pvcs = await self._pvcs_of_replacement(departure)
            tied = await allow_only(cache, self._store.client, departure.namespace, pvcs, node)
            if tied != departure.tied:
                await change_departures(
                    self._store, node, lambda each: each._replace(tied=tied) if each.uid == departure.uid else each
                )
            if pvcs:  # The volume or the node may be replaced.
                self.queue.add(title, _AGAIN_SECONDS)

    async def _pvcs_of_replacement(self, departure: Departure) -> Sequence[str]:
        if pod := replacement_of(self._cache, departure):
            return pod.pvcs
        if not departure.tied and departure.until <= self._cache.clock.wall():
            return ()  # The hold has ended, and only a new pod can revive it.
        return lasting_pvcs(await self._store.client.read_statefulset(*departure.statefulset), departure.name)
