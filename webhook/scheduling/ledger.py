"""Reads and writes the nodes' claims. Every write is a compare-and-swap; docs/protocol.md has the argument."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from weakref import WeakValueDictionary

from webhook.cluster import kinds
from webhook.cluster.errors import ApiError
from webhook.cluster.records import Pod, read_pod
from webhook.cluster.store import Store
from webhook.cluster.view import View
from webhook.domain import fit
from webhook.domain.claims import Claim, lease_name, read_claim, to_lease
from webhook.domain.fit import Misfit, Occupant
from webhook.domain.tree import Json

MAX_ATTEMPTS = 12
MAX_ENTRIES = 512

Entries = tuple[Occupant, ...]


class NoRoom(Exception):
    def __init__(self, misfit: Misfit) -> None:
        super().__init__(misfit.reason)


class Ledger:
    def __init__(self, view: View, store: Store) -> None:
        self.view, self.store = view, store
        self.counts: Counter[str] = Counter()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def turn(self, node: str) -> AbstractAsyncContextManager[None]:
        """Spares this replica's writers conflicts with each other. Safety does not rest on it."""
        return self._locks.setdefault(node, asyncio.Lock())

    async def pause(self, attempt: int, error: ApiError) -> None:
        await asyncio.sleep(max(error.retry_after, random.uniform(0, min(0.005 * 2**attempt, 0.5))))

    async def read_pod(self, namespace: str, name: str, uid: str) -> Pod | None:
        """The pod as it is now. One reborn under the same name is another pod."""
        obj = await self.store.read_pod(namespace, name)
        pod = obj and read_pod(obj, self.view.config)
        return pod if pod and uid in ("", pod.uid) else None

    async def reserve(self, pod: Pod, node: str) -> Occupant:
        """Enter this version of the pod in the node's claim, or raise NoRoom."""
        entry = pod.occupant()

        def with_entry(entries: Entries) -> Entries:
            nonlocal entry
            answer = self.view.site(node, entries).without(pod.uid).judge(pod.demand)
            if isinstance(answer, Misfit):
                raise NoRoom(answer)
            own = [other for other in entries if other.uid == pod.uid]
            fitting = [nic.id for nic in answer]
            for other in own:
                if other.version == pod.version:  # An entry is never altered: its Binding may be on its way.
                    if other.mbps and other.nic not in fitting:
                        raise NoRoom(fit.NO_ROOM)
                    entry = other
                    return entries
            if len(entries) >= MAX_ENTRIES:
                raise NoRoom(fit.CROWDED)
            reusable = [other.nic for other in own if other.nic in fitting]
            entry = entry._replace(nic=next(iter(reusable + fitting), ""))
            return (*entries, entry)

        if not await self._change(node, with_entry):
            # No write has tested the cache, and someone may have deleted the Lease that had this entry.
            await self._change(node, with_entry, stale=True)
        return entry

    async def drop(self, node: str, dead: Iterable[Occupant]) -> None:
        """Remove entries. The caller must have proof, and proof once had stays true."""
        if gone := set(dead):
            await self._change(node, lambda entries: tuple(entry for entry in entries if entry not in gone))
            self.counts["released"] += len(gone)

    async def rebuild(self, node: str) -> None:
        """Make the claim anew from the bound pods, if it is missing or may be written over."""
        await self._change(node, lambda entries: entries)

    async def retire(self, claim: Claim) -> None:
        """Delete an empty claim, unless it has changed."""
        try:
            await self.store.delete_lease(lease_name(claim.node), claim.uid, claim.version)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        await self._refresh(claim.node)

    def may_rebuild(self, claim: Claim) -> bool:
        return not claim.newer and self.view.config.network.skip_network_state_corruption

    async def _change(self, node: str, edit: Callable[[Entries], Entries], stale: bool = False) -> bool:
        """Returns whether there was anything to write. With `stale`, it starts from a live read."""
        async with self.turn(node):
            claim, attempt = self.view.claims.get(node), 0
            while True:
                try:
                    if stale:
                        claim = await self._refresh(node)
                    return await self._swap(node, claim, edit, existed=stale)
                except ApiError as error:
                    # 404: a PUT met a deletion half-way.
                    if not (error.passing or (error.status == 404 and claim)) or attempt == MAX_ATTEMPTS - 1:
                        raise
                    self.counts["conflict"] += error.status == 409
                    stale = True
                    await self.pause(attempt, error)
                    attempt += 1

    async def _swap(self, node: str, claim: Claim | None, edit: Callable[[Entries], Entries], existed: bool) -> bool:
        entries = claim.entries if claim else ()
        if claim and claim.fault and not self.may_rebuild(claim):
            raise NoRoom(fit.UNREADABLE)
        lost = bool(claim.fault) if claim else existed or node in self.view.lost_claims
        if lost:
            wanted = edit(await self._bound_pods(node))
        else:
            # A first claim takes in the pods that were there before Berth, which every cache has listed.
            wanted = edit(entries if claim else tuple(pod.occupant() for pod in self.view.bound.get(node, {}).values()))
        if wanted == entries and not (claim and claim.fault):
            return False
        cached = self.view.claims.get(node)
        lease = to_lease(node, wanted, claim)
        self._learn(node, cached, await (self.store.replace_lease if claim else self.store.create_lease)(lease))
        self.counts["rebuilt"] += lost
        return True

    async def _bound_pods(self, node: str) -> Entries:
        """Read live: the cache may not yet show a pod whose entry was lost."""
        pods = (read_pod(obj, self.view.config) for obj in await self.store.pods_on(node))
        return tuple(pod.occupant() for pod in pods if pod.demand)

    async def _refresh(self, node: str) -> Claim | None:
        cached = self.view.claims.get(node)
        return self._learn(node, cached, await self.store.read_lease(lease_name(node)))

    def _learn(self, node: str, cached: Claim | None, lease: Json | None) -> Claim | None:
        """Show filters a claim before the watch does, unless the watch has spoken meanwhile."""
        claim = read_claim(node, lease) if lease else None
        if self.view.claims.get(node) is cached:
            self.view.put(kinds.LEASE, node, claim)
        return claim
