"""Keeps a returning worker's CPU, memory and extended resources, by denying the Bindings that would take them.

Once the replacement exists and is nominated, the scheduler keeps the room itself. This covers the time before that, and
a scheduler that has restarted and forgotten the nomination. Only a Binding to a node with kept room causes a read.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError, retry
from webhook.claims.store import ClaimStore
from webhook.cluster.cache import ClusterCache
from webhook.cluster.coverage import Coverage
from webhook.cluster.pods import Pod
from webhook.domain import keys
from webhook.domain.allowed import Allowed, in_flight
from webhook.domain.bounded import drop_oldest
from webhook.domain.objects import Json, dig
from webhook.domain.resources import pod_requests, requests_besides_bandwidth
from webhook.returning.departures import WorkerIndex, being_bound, just_left
from webhook.returning.holds import Holds
from webhook.returning.lag import WatchLag
from webhook.returning.node_use import Kept, NodeUse, read_use

KEPT_ROOM = "is kept for a returning worker"
_REUSE_SECONDS = 0.5  # A reading of a node serves this long for denials, of which a backlog causes many.
_RENOMINATE_SECONDS = 1.0
_MAX_REMEMBERED = 256


def kept_on(cache: ClusterCache, node: str) -> list[Kept]:
    """A worker's room is kept from the moment that it starts to terminate, since the scheduler may see it go first."""
    kept: list[Kept] = [*cache.index(Holds).by_node.get(node, ())]
    if cache.config.placement.hold_seconds and node in cache.claims:
        kept += [pod for pod in cache.bound.get(node, {}).values() if pod.terminating and pod.owner]
        kept += [*just_left(cache, node), *being_bound(cache, node)]
    return [each for each in kept if cache.index(Coverage).decides_binds_in(each.namespace)]


def is_kept_for(cache: ClusterCache, pod: Pod, node: str) -> bool:
    return any(each.title == pod.title for each in kept_on(cache, node))


async def has_room(cache: ClusterCache, client: ClusterClient, pod: Json, name: str) -> bool:
    """Whether the node has the CPU, memory and extended resources, beside what is kept there for others."""
    title, priority = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}", dig(pod, "spec", "priority") or 0
    kept = [each for each in kept_on(cache, name) if each.title != title and each.priority >= priority]
    use, requests = await read_use(client, name), tuple(each for each in pod_requests(pod).items() if each[1])
    return all(resource in use.allocatable for resource, _ in requests) and not use.lacks(requests, kept)


class RoomKeeper:
    def __init__(self, store: ClaimStore) -> None:
        self._store, self._cache, self._clock = store, store.cache, store.cache.clock
        self.lag = WatchLag(store.cache, store.client)
        self._readings: dict[str, tuple[float, NodeUse]] = {}
        self._denied: dict[str, float] = {}  # By node: when.
        self._nominated: dict[str, float] = {}  # By UID: when.

    def note_denied(self, node: str) -> None:
        self._denied.pop(node, None)
        self._denied[node] = self._clock.now()
        drop_oldest(self._denied, _MAX_REMEMBERED)

    def has_denied(self, node: str, within_seconds: float) -> bool:
        return self._clock.now() - self._denied.get(node, -math.inf) < within_seconds

    async def check(self, namespace: str, name: str, uid: str, node: str) -> str | None:
        """Why the pod may not be bound there, or None. It fails open if Berth's own calls are denied."""
        if not kept_on(self._cache, node):
            await self.lag.wait_before_a_bind(uid, node)
        kept = kept_on(self._cache, node)
        if not kept or any(each.title == f"{namespace}/{name}" for each in kept):
            return None
        try:
            pod = await retry(lambda _: self._store.client.read_pod(namespace, name), self._clock)
            if pod is None or uid not in ("", pod["metadata"]["uid"]) or dig(pod, "spec", "nodeName"):
                return None
            kept = [each for each in kept if each.priority >= (dig(pod, "spec", "priority") or 0)]
            resource = await self._admit(pod, node, kept)
        except ApiError as error:
            if error.retryable:
                raise
            return None
        if resource is None:
            return None
        self.note_denied(node)
        await self._nominate_replacements(node, kept)
        return f"the rest of the node's {resource} {KEPT_ROOM}"

    async def _admit(self, pod: Json, node: str, kept: Sequence[Kept]) -> str | None:
        """Record the pod in the node's claim, or return the resource that it may not take."""
        store, uid = self._store, pod["metadata"]["uid"]
        needed = {name for each in kept for name, _ in each.requests}
        requests = tuple(each for each in requests_besides_bandwidth(pod) if each[0] in needed)

        async def attempt(is_retry: bool) -> str | None:
            claim = await store.refresh_claim(node) if is_retry else self._cache.claims.get(node)
            now = self._clock.wall()
            others = [each for each in in_flight(claim.allowed if claim else (), now) if each.uid != uid]
            when, use = self._readings.get(node, (0, None))
            if use and self._clock.now() - when < _REUSE_SECONDS and (resource := use.lacks(requests, kept, others)):
                return resource
            use = await read_use(store.client, node)
            self._readings[node] = self._clock.now(), use
            drop_oldest(self._readings, _MAX_REMEMBERED)
            if resource := use.lacks(requests, kept, others):
                return resource
            if claim and not claim.fault:
                # Those that this reading shows stay listed, since another replica's reading may be older.
                await store.set_allowed(claim, (*others, Allowed(uid, requests, now)))
            return None

        if not requests:
            return None
        async with store.lock(node):
            return await retry(attempt, self._clock)

    async def _nominate_replacements(self, node: str, kept: Iterable[Kept]) -> None:
        """The scheduler has picked this node for another pod, so it does not know of their nominations."""
        cache, now = self._cache, self._clock.now()
        for pod in [pod for each in kept for pod in cache.index(WorkerIndex).pending.get(each.title, {}).values()]:
            # A write to a pod that the scheduler is about to bind would make that Binding fail.
            is_idle = pod.gates == (keys.WAIT_GATE,) or (pod.failed_before and not pod.gates)
            is_due = now - self._nominated.get(pod.uid, -math.inf) >= _RENOMINATE_SECONDS
            if is_idle and is_due and pod.nominated in ("", node) and pod.uid not in cache.reserved_nodes:
                with suppress(ApiError):
                    await self._store.client.nominate_again(pod.occupant(), node)
                    self._nominated[pod.uid] = now
                    drop_oldest(self._nominated, _MAX_REMEMBERED)
