"""Closes the gap in which the scheduler has seen a worker's deletion and Berth has not, without a read.

There is a gap only for a worker that has no grace period, since others terminate first.
"""

import math

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.nodes import Node
from webhook.domain import schemas
from webhook.domain.bounded import drop_oldest
from webhook.domain.objects import has_failed_before

_RECENT_SECONDS, _WAIT_SECONDS = 1.0, 0.5
_MAX_PODS, _MAX_NODES = 50_000, 1024


class WatchLag:
    """Register it before the cache is filled."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._rejected: dict[str, None] = {}  # The UIDs of pending pods that a scheduler has failed to place.
        self._gained_room: dict[str, float] = {}  # By node: when, other than by a worker's leaving.
        cache.on_any_pod(self._on_pod)
        cache.on_other_pod_left(self._note_room)
        cache.subscribe(kinds.NODE, self._on_node)

    @property
    def has_backlog(self) -> bool:
        return bool(self._rejected)

    async def wait_before_a_bind(self, uid: str, node: str) -> None:
        """A pod that did not fit is being bound, so the node has gained room. Give the watch time to show how."""
        cache = self._cache

        def workers() -> dict[str, bool]:
            pods = cache.bound.get(node, {}).values()
            return {pod.uid: pod.has_no_grace_period for pod in pods if pod.owner and not pod.terminating}

        def is_explained() -> bool:
            is_recent = cache.clock.now() - self._gained_room.get(node, -math.inf) < _RECENT_SECONDS
            return is_recent or not before.keys() <= workers().keys()

        if before := workers():
            await cache.catch_up()
            if uid in self._rejected and any(before.values()):
                await cache.wait_for_watch(is_explained, _WAIT_SECONDS)

    def _on_pod(self, uid: str, pod: schemas.Pod | None) -> None:
        if pod and not (pod.get("spec") or {}).get("nodeName") and has_failed_before(pod):
            self._rejected[uid] = None
            drop_oldest(self._rejected, _MAX_PODS)
        else:
            self._rejected.pop(uid, None)

    def _on_node(self, name: str, old: Node | None, new: Node | None) -> None:
        if old and new and old.taints != new.taints:
            self._note_room(name)

    def _note_room(self, node: str) -> None:
        self._gained_room.pop(node, None)
        self._gained_room[node] = self._cache.clock.now()
        drop_oldest(self._gained_room, _MAX_NODES)
