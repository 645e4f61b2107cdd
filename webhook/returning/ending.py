"""Writes to the claims what has become of their holds: ended, started anew, or lost with a deleted claim."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from webhook.apiserver import kinds
from webhook.apiserver.errors import ApiError
from webhook.claims.store import ClaimStore, DoesNotFit
from webhook.domain import keys
from webhook.domain.caps import CROSS_NAMESPACE
from webhook.domain.departures import Departure, recent
from webhook.domain.objects import Json, dig
from webhook.domain.resources import PODS, read_amounts
from webhook.returning.departures import WorkerIndex, entries_named, replacement_of
from webhook.returning.holds import Holds
from webhook.returning.missing import longest_wait_for_turn
from webhook.returning.ordinals import wants_pod

_QUOTA_SECONDS = 10  # By then a quota no longer counts the pod that left.
_WORKERS_SCOPES = {CROSS_NAMESPACE, "NotTerminating", "NotBestEffort"}
_RENEW_SECONDS = 5  # Before its end.

_StatefulSets = dict[tuple[str, str, str], Json | None]


async def change_departures(store: ClaimStore, node: str, change: Callable[[Departure], Departure]) -> None:
    """Raises ApiError if the cached claim is stale."""
    claim = store.cache.claims.get(node)
    if claim and (changed := tuple(map(change, claim.departures))) != claim.departures:
        await store.set_departures(claim, changed)


def beyond_quotas(quotas: Iterable[Json], holds: Iterable[Departure]) -> set[str]:
    """The UIDs of the holds whose replacements these ResourceQuotas would have no room for. The latest go first."""
    rooms = []
    for quota in quotas:
        if not dig(quota, "spec", "scopeSelector") and set(dig(quota, "spec", "scopes") or ()) <= _WORKERS_SCOPES:
            hard, used = (read_amounts(dig(quota, "status", field) or {}, field) for field in ("hard", "used"))
            rooms.append({name: amount - used.get(name, 0) for name, amount in hard.items()})
    beyond = set()
    for hold in sorted(holds, key=lambda each: each.left, reverse=True):
        amounts = {name: amount for name, amount in (*hold.requests, (keys.BANDWIDTH, hold.mbps)) if name != PODS}
        charges = Counter(amounts | {f"requests.{name}": amount for name, amount in amounts.items()})
        if any(charges[name] > max(left, 0) for room in rooms for name, left in room.items()):
            beyond.add(hold.uid)
        else:
            rooms = [{name: left - charges[name] for name, left in room.items()} for room in rooms]
    return beyond


class HoldRecorder:
    """A write that fails is made in the next round."""

    def __init__(self, store: ClaimStore) -> None:
        self._store, self._cache = store, store.cache
        self._holds = store.cache.index(Holds)
        self._were_beyond_quota: set[str] = set()

    async def end_holds(self) -> None:
        """End those whose time is up, or whose replacement will not need them."""
        cache, holds = self._cache, self._holds
        holds.refresh(holds.wanted)
        if not cache.synced:
            return
        await self._restore_lost_departures()
        statefulsets: _StatefulSets = {}
        ended = await self._unwanted(statefulsets) | await self._beyond_quota() if holds.wanted else set()
        expired, holds.expired = holds.expired, set()
        # Also those beyond a cap, which would otherwise start again when the cap has room.
        for node in sorted({*holds.wanted, *expired}):
            try:
                await change_departures(self._store, node, lambda each: self._as_it_is_now(each, ended, statefulsets))
            except ApiError:
                holds.expired.add(node)

    def _as_it_is_now(self, departure: Departure, ended: set[str], statefulsets: _StatefulSets) -> Departure:
        if departure.uid in ended:
            return departure._replace(until=0, tied=False)
        if entries_named(self._cache, departure.title):  # The worker is back, or elsewhere.
            return departure
        departure = self._holds.after_an_outage(departure)
        now, seconds = self._cache.clock.wall(), self._cache.config.placement.hold_seconds
        if departure.until <= now:
            return departure._replace(until=0)
        if departure.until - now < min(_RENEW_SECONDS, seconds - 1) and not replacement_of(self._cache, departure):
            turn = departure.left + longest_wait_for_turn(
                statefulsets.get(departure.statefulset), departure.name, seconds
            )
            if now < turn:
                return departure._replace(until=now + seconds, renewed=now)
        return departure

    async def _unwanted(self, statefulsets: _StatefulSets) -> set[str]:
        """It puts the StatefulSets that it reads into the table."""
        cache, client = self._cache, self._store.client
        workers = {pod.title: pod for pod in cache.pods.values() if pod.owner}

        async def is_wanted(node: str, hold: Departure) -> bool:
            if node not in cache.nodes and not await client.read_node(node):
                return False
            if (pod := workers.get(hold.title)) and pod.uid != hold.uid:
                return not pod.node  # It can be bound without an entry, if it names its node.
            if hold.statefulset not in statefulsets:
                statefulsets[hold.statefulset] = await client.read_statefulset(*hold.statefulset)
            return wants_pod(statefulsets[hold.statefulset], hold.name)

        unwanted: set[str] = set()
        for node, wanted in list(self._holds.wanted.items()):
            with suppress(ApiError):
                unwanted |= {hold.uid for hold in wanted if not await is_wanted(node, hold)}
        return unwanted

    async def _beyond_quota(self) -> set[str]:
        """In two rounds running: a quota counts a replacement a moment before the watch shows it."""
        cache, beyond = self._cache, set()
        unreplaced: dict[str, list[Departure]] = {}
        for hold in (hold for holds in self._holds.wanted.values() for hold in holds):
            if cache.clock.wall() - hold.left > _QUOTA_SECONDS and not replacement_of(cache, hold):
                unreplaced.setdefault(hold.namespace, []).append(hold)
        for namespace, holds in unreplaced.items():
            with suppress(ApiError):
                beyond |= beyond_quotas(await self._store.client.list_objects(kinds.QUOTA, namespace), holds)
        before, self._were_beyond_quota = self._were_beyond_quota, beyond
        return beyond & before

    async def _restore_lost_departures(self) -> None:
        cache, workers = self._cache, self._cache.index(WorkerIndex)
        for node in [node for node in workers.lost if node in cache.nodes]:
            with suppress(ApiError, DoesNotFit):
                await self._store.create_empty(node)
                if (claim := cache.claims.get(node)) and not claim.fault and node in workers.lost:
                    await self._store.set_departures(claim, workers.departures(node))

    async def forget_old_departures(self) -> None:
        for node in list(self._cache.claims):
            claim = self._cache.claims.get(node)
            if claim and len(kept := recent(claim.departures, self._cache.clock.wall())) < len(claim.departures):
                with suppress(ApiError):
                    await self._store.set_departures(claim, kept)
