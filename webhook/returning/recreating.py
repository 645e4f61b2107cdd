"""Has a waiting worker created again, where no write to it would make the scheduler give it a node that has room."""

from collections.abc import Callable
from functools import partial

import structlog

from webhook.apiserver.queue import WorkQueue
from webhook.claims.store import ClaimStore
from webhook.cluster.caps import why_beyond_cap
from webhook.cluster.pods import Pod
from webhook.returning.departures import failed_replacements, obstacle, previous_node_of
from webhook.returning.ordinals import wants_pod
from webhook.returning.room import RoomKeeper, has_room, is_kept_for

log = structlog.get_logger()

_PATIENCE_SECONDS = 5.0
_MAX_FAILED = 2  # The scheduler may also refuse the node for a rule that Berth does not know.


async def recreate_if_it_fits(store: ClaimStore, pod: Pod, node: str, is_stuck: Callable[[Pod], bool]) -> bool:
    """Delete the pod, if its latest version is still stuck and its StatefulSet will replace it."""
    cache, client = store.cache, store.client
    whole = await client.read_pod(pod.namespace, pod.name)
    statefulset = await client.read_statefulset(pod.owner, pod.namespace, pod.name.rpartition("-")[0])
    if not (whole and wants_pod(statefulset, pod.name) and await has_room(cache, client, whole, node)):
        return False
    # Each of the scheduler's attempts may write to the pod, so the version must be fresh.
    latest = await store.read_pod(pod.namespace, pod.name, pod.uid)
    if not latest or latest.node or not is_stuck(latest):
        return False
    await client.delete_if_unchanged(latest.occupant())
    log.info("a waiting worker is created again, so that the scheduler tries it", pod=pod.title, node=node)
    return True


class CrowdedOutWorkers:
    """The scheduler counts a pod on a node until Berth has denied its Binding. A replacement that it tries meanwhile
    fails and loses its nomination, so the next pod of a backlog is sent there, and so on. Only a gate keeps a pod from
    being tried, and only a new pod can get one."""

    def __init__(self, store: ClaimStore, room: RoomKeeper) -> None:
        self._store, self._cache, self._room = store, store.cache, room
        self.queue = WorkQueue("crowded out workers", self.reconcile, store.cache.clock)
        store.cache.on_pod_updated(self._on_update)

    def _on_update(self, pod: Pod) -> None:
        if self._kept_node(pod):
            self.queue.add(pod.uid, _PATIENCE_SECONDS)

    def _kept_node(self, pod: Pod) -> str:
        """The node that is kept for a replacement which the scheduler has failed to place, or ""."""
        if pod.node or pod.gates or pod.terminating or not pod.failed_before:
            return ""
        node = previous_node_of(self._cache, pod)
        return node if node and is_kept_for(self._cache, pod, node) else ""

    async def reconcile(self, uid: str) -> None:
        cache = self._cache
        if not (pod := cache.pending.get(uid)) or not (node := self._kept_node(pod)):
            return
        if failed_replacements(cache, pod) >= _MAX_FAILED:
            return
        self.queue.add(uid, _PATIENCE_SECONDS)
        if self._room.has_denied(node, _PATIENCE_SECONDS / 2) and self._is_stuck(node, pod):
            await recreate_if_it_fits(self._store, pod, node, partial(self._is_stuck, node))

    def _is_stuck(self, node: str, pod: Pod) -> bool:
        cache = self._cache
        is_in_progress = pod.uid in cache.reserved_nodes or pod.nominated not in ("", node)
        if is_in_progress or self._kept_node(pod) != node:
            return False
        return not obstacle(cache, pod, node) and not why_beyond_cap(cache, pod)
