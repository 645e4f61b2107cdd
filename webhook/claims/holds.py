"""Ends holds that are no longer wanted, and removes old departures from the claims."""

from contextlib import suppress

from webhook.apiserver.errors import ApiError
from webhook.claims.store import ClaimStore
from webhook.domain.departures import Departure, recent, wants_pod
from webhook.domain.objects import Json


class HoldKeeper:
    def __init__(self, store: ClaimStore) -> None:
        self._store, self._cache = store, store.cache

    async def end_holds(self) -> None:
        """A write that fails is made again in the next round."""
        cache = self._cache
        cache.holds.expire()
        if not cache.holds.active or not cache.synced:
            return
        workers = {pod.title: pod for pod in cache.pods.values() if pod.owner}
        statefulsets: dict[tuple[str, str, str], Json | None] = {}

        async def is_wanted(hold: Departure) -> bool:
            if (pod := workers.get(hold.title)) and pod.uid != hold.uid:
                return not pod.node  # It can be bound without an entry, if it names its node.
            if hold.statefulset not in statefulsets:
                statefulsets[hold.statefulset] = await self._store.client.read_statefulset(*hold.statefulset)
            return wants_pod(statefulsets[hold.statefulset], hold.name)

        for node, holds in list(cache.holds.active.items()):
            with suppress(ApiError):
                ended = {hold.uid for hold in holds if not await is_wanted(hold)}
                if ended and node in cache.holds.active:
                    claim = cache.claims[node]
                    kept = tuple(each._replace(until=0) if each.uid in ended else each for each in claim.departures)
                    await self._store.set_departures(claim, kept)

    async def forget_old_departures(self) -> None:
        for node in list(self._cache.claims):
            claim = self._cache.claims.get(node)
            if claim and len(kept := recent(claim.departures, self._cache.clock.wall())) < len(claim.departures):
                with suppress(ApiError):
                    await self._store.set_departures(claim, kept)
