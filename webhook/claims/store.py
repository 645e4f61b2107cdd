"""Reads and writes node claims. Every write is a compare-and-swap; docs/protocol.md explains why that is enough."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import cast
from weakref import WeakValueDictionary

from webhook.apiserver import kinds
from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError, retry
from webhook.cluster.cache import ClusterCache
from webhook.cluster.fit import check_fit
from webhook.cluster.pods import Pod
from webhook.domain import fit, nic_labels, schemas
from webhook.domain.allowed import Allowed, in_flight
from webhook.domain.bounded import drop_oldest
from webhook.domain.claims import Claim, ReservationLimit, lease_name, read_claim, to_lease
from webhook.domain.departures import Departure, recent
from webhook.domain.fit import Demand, Occupant, Unschedulable
from webhook.domain.objects import Json

MAX_ENTRIES = 512
_MAX_DELETED_CLAIMS = 10_000
_ERROR_SECONDS = 360  # Longer than a scheduler waits before it retries a pod.

Entries = tuple[Occupant, ...]
Edit = Callable[[Entries, ReservationLimit | None], Entries]  # Takes a claim's entries and its limit.
DepartureOf = Callable[[str, Occupant], Awaitable[Departure | None]]  # Takes a node, and an entry whose pod is gone.


class DoesNotFit(Exception):
    def __init__(self, unschedulable: Unschedulable) -> None:
        super().__init__(unschedulable.message)


class ClaimStore:
    def __init__(self, cache: ClusterCache, client: ClusterClient) -> None:
        self.cache, self.client = cache, client
        self.counts: Counter[str] = Counter()
        self._failures: dict[str, tuple[float, str]] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._departure_of: DepartureOf | None = None
        self._deleted: dict[str, None] = {}  # Nodes whose claim was seen and then deleted.
        cache.subscribe(kinds.LEASE, self._note_deletion)

    def _note_deletion(self, node: str, _old: Claim | None, new: Claim | None) -> None:
        self._deleted.pop(node, None)
        if new is None:
            # Remember this even if the Node is deleted too: pods that the watch has not shown yet may be bound to it.
            self._deleted[node] = None
            drop_oldest(self._deleted, _MAX_DELETED_CLAIMS)

    def record_departures(self, departure_of: DepartureOf) -> None:
        """The write that removes an entry then also stores what this function returns for it."""
        self._departure_of = departure_of

    async def departure_of(self, node: str, entry: Occupant) -> Departure | None:
        return await self._departure_of(node, entry) if self._departure_of else None

    @property
    def errors(self) -> list[str]:
        """Recent failures to write a Lease that a retry does not cure, such as a quota or a missing right."""
        now = self.cache.clock.now()
        return [message for when, message in self._failures.values() if now - when < _ERROR_SECONDS]

    def lock(self, node: str) -> AbstractAsyncContextManager[None]:
        """Avoids conflicts between this replica's own writes. Safety does not depend on it."""
        return self._locks.setdefault(node, asyncio.Lock())

    async def read_pod(self, namespace: str, name: str, uid: str) -> Pod | None:
        """Read a pod live. None if it is gone, or if its name now belongs to a pod with another UID."""
        obj = await self.client.read_pod(namespace, name)
        pod = self._record(obj) if obj else None
        return pod if pod and uid in ("", pod.uid) else None

    async def add_entry(self, pod: Pod, node: str, demand: Demand) -> Occupant:
        """Add this version of the pod to the node's claim, or raise DoesNotFit."""
        entry = pod.occupant()

        def with_entry(entries: Entries, limit: ReservationLimit | None) -> Entries:
            nonlocal entry
            info = self.cache.node_info(node, entries)
            answer = check_fit(self.cache, pod, node, info=info, demand=demand)
            if isinstance(answer, Unschedulable):
                raise DoesNotFit(answer)
            own = [other for other in entries if other.uid == pod.uid]
            fitting = [nic.id for nic in answer]
            for other in own:
                if other.version == pod.version:  # Never change an entry: its Binding may be in flight.
                    if other.mbps and other.nic not in fitting:
                        raise DoesNotFit(fit.NO_ROOM)
                    entry = other
                    return entries
            if len(entries) >= MAX_ENTRIES:
                raise DoesNotFit(fit.CROWDED)
            if entry.mbps and self._exceeds_what_is_advertised(pod, node, info.without([pod.uid]).requested(), limit):
                raise DoesNotFit(fit.ABOVE_ADVERTISED)
            reusable = [other.nic for other in own if other.nic in fitting]
            entry = entry._replace(nic=next(iter(reusable + fitting), ""))
            return (*entries, entry)

        if not await self._change(node, with_entry):
            # The entry was in the cache already, so no write confirmed it. Its Lease may have been deleted since.
            await self._change(node, with_entry, read_first=True)
        return entry

    def _exceeds_what_is_advertised(self, pod: Pod, name: str, requested: int, limit: ReservationLimit | None) -> bool:
        """Whether the kubelet might fail the pod. With no limit, the node has at least what the cache shows."""
        node, mbps, rule = self.cache.nodes.get(name), pod.demand.mbps, pod.nic_rule
        if node is None:
            return limit is not None and requested + mbps > limit.mbps
        most = limit.mbps if limit else None if node.advertised is None else node.allocatable
        if most is not None and requested + mbps > most:
            return True
        if rule and limit and limit.largest:
            return mbps > limit.largest[nic_labels.KEYS.index(rule.key)]
        label = node.labels.get(rule.key) if rule else None
        return label is not None and mbps > nic_labels.read_value(label)

    async def remove_entries(self, node: str, obsolete: Iterable[Occupant], departed: Iterable[Departure] = ()) -> None:
        """The caller must have seen `is_obsolete` hold for each entry in a live read. Once true, that stays true.

        The same write records the workers that have `departed`.
        """
        if gone := set(obsolete):
            await self._change(
                node,
                lambda entries, _: tuple(entry for entry in entries if entry not in gone),
                departed=tuple(departed),
            )
            self.counts["released"] += len(gone)

    async def rebuild(self, node: str) -> None:
        """Write the claim from the node's bound pods, if it is missing, or unreadable and `may_rebuild` allows it."""
        await self._change(node, lambda entries, _: entries)

    async def set_limit(self, claim: Claim, limit: ReservationLimit | None, node_version: str) -> Claim:
        """Change the limit of exactly this version of the claim, or raise ApiError."""
        cached = self.cache.claims.get(claim.node)
        lease = to_lease(claim.node, claim.entries, claim._replace(limit=limit), node_version)
        written = read_claim(claim.node, await self.client.replace_lease(lease))
        self.cache.assume_claim(claim.node, cached, written)
        return written

    async def set_departures(self, claim: Claim, departures: tuple[Departure, ...]) -> None:
        """Change the departures of exactly this version of the claim, or raise ApiError."""
        await self._replace(claim, claim._replace(departures=departures))

    async def set_allowed(self, claim: Claim, allowed: tuple[Allowed, ...]) -> None:
        """The same, for the pods that were allowed beside the kept room."""
        await self._replace(claim, claim._replace(allowed=allowed))

    async def _replace(self, claim: Claim, changed: Claim) -> None:
        cached, lease = self.cache.claims.get(claim.node), to_lease(claim.node, claim.entries, changed)
        self.cache.assume_claim(claim.node, cached, read_claim(claim.node, await self.client.replace_lease(lease)))

    async def adopt(self, node: str, pods: Iterable[Pod]) -> None:
        """Give entries to pods that were bound without Berth, so that their departures are recorded too."""
        live = [await self.read_pod(pod.namespace, pod.name, pod.uid) for pod in pods]
        bound = [pod.occupant() for pod in live if pod and pod.node == node and pod.demand and not pod.finished]

        def with_entries(entries: Entries, _limit: ReservationLimit | None) -> Entries:
            known = {entry.uid for entry in entries}
            return (*entries, *(each for each in bound if each.uid not in known))[: max(MAX_ENTRIES, len(entries))]

        await self._change(node, with_entries)

    async def create_empty(self, node: str) -> None:
        """Give a node that has no claim one, even if it has no pods."""
        await self._change(node, lambda entries, _: entries, must_exist=True)

    async def delete_empty(self, claim: Claim) -> None:
        """Delete an empty claim, unless it has changed since it was read."""
        try:
            await self.client.delete_lease(lease_name(claim.node), claim.uid, claim.version)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        await self.refresh_claim(claim.node)

    def may_rebuild(self, claim: Claim) -> bool:
        return not claim.newer and self.cache.config.network.skip_network_state_corruption

    async def _change(
        self,
        node: str,
        edit: Edit,
        read_first: bool = False,
        must_exist: bool = False,
        departed: tuple[Departure, ...] = (),
    ) -> bool:
        """Apply `edit` to the node's claim, and return whether that needed a write."""
        async with self.lock(node):
            claim = self.cache.claims.get(node)

            async def attempt(is_retry: bool) -> bool:
                nonlocal claim
                if live := read_first or is_retry:
                    claim = await self.refresh_claim(node)
                noted = claim
                if noted and noted.allowed:
                    noted = noted._replace(allowed=in_flight(noted.allowed, self.cache.clock.wall()))
                if noted and departed:
                    noted = noted._replace(departures=recent((*noted.departures, *departed), self.cache.clock.wall()))
                return await self._compare_and_swap(node, noted, edit, live, must_exist)

            def should_retry(error: ApiError) -> bool:
                self.counts["conflict"] += error.status == 409
                # A PUT gets 404 if the Lease is deleted while the API server handles it.
                return error.retryable or (error.status == 404 and claim is not None)

            return await retry(attempt, self.cache.clock, should_retry)

    async def _compare_and_swap(
        self, node: str, claim: Claim | None, edit: Edit, may_have_existed: bool, must_exist: bool
    ) -> bool:
        entries, limit = (claim.entries, claim.limit) if claim else ((), None)
        if claim and claim.fault and not self.may_rebuild(claim):
            raise DoesNotFit(fit.UNREADABLE)
        entries_lost = bool(claim.fault) if claim else may_have_existed or node in self._deleted
        if entries_lost:
            wanted = edit(await self._list_bound_pods(node), limit)
        elif claim:
            wanted = edit(entries, limit)
        else:
            # A node's first claim adopts the pods that were bound before Berth ran. Every replica has listed those.
            wanted = edit(tuple(pod.occupant() for pod in self.cache.bound.get(node, {}).values()), None)
        if wanted == entries and not (claim.fault if claim else must_exist):
            return False
        cached = self.cache.claims.get(node)
        verb, write = ("update", self.client.replace_lease) if claim else ("create", self.client.create_lease)
        try:
            written = await write(to_lease(node, wanted, claim))
        except ApiError as error:
            if not error.retryable and not (claim and error.status == 404):
                self._failures[verb] = self.cache.clock.now(), f"cannot {verb} a Lease: {error}"
            raise
        self._failures.pop(verb, None)
        self.cache.assume_claim(node, cached, read_claim(node, written))
        self.counts["rebuilt"] += entries_lost
        return True

    async def _list_bound_pods(self, node: str) -> Entries:
        """List live, because the cache may not show a pod whose entry was lost."""
        pods = map(self._record, await self.client.pods_on(node))
        return tuple(pod.occupant() for pod in pods if pod.demand)

    async def refresh_claim(self, node: str) -> Claim | None:
        cached = self.cache.claims.get(node)
        lease = await self.client.read_lease(lease_name(node))
        claim = read_claim(node, lease) if lease else None
        self.cache.assume_claim(node, cached, claim)
        return claim

    def _record(self, obj: Json) -> Pod:
        return self.cache.read_pod(cast("schemas.Pod", obj))
