"""Closes the gap in which the scheduler has seen a worker's deletion and Berth has not. A Binding causes no read here.

There is a gap only for a worker that has no grace period, since others terminate first. So Berth follows the use of
such a worker's node: one read when the worker arrives, and the watch from then on.
"""

from webhook.apiserver import kinds
from webhook.apiserver.client import ClusterClient
from webhook.apiserver.queue import WorkQueue
from webhook.cluster.cache import ClusterCache
from webhook.cluster.pods import Pod
from webhook.domain import schemas
from webhook.domain.bounded import drop_oldest
from webhook.domain.objects import dig, has_failed_before
from webhook.domain.resources import Requests, requests_besides_bandwidth
from webhook.returning.node_use import NodeUse, read_use

_WAIT_SECONDS = 0.5
_MAX_PODS = 50_000


class WatchLag:
    """Make it before the cache is filled."""

    def __init__(self, cache: ClusterCache, client: ClusterClient) -> None:
        self._cache, self._client = cache, client
        self.queue = WorkQueue("node use", self.read, cache.clock)
        self._rejected: dict[str, Requests] = {}  # By UID: pending pods that a scheduler has failed to place.
        self._use: dict[str, NodeUse] = {}  # By node.
        self._node_of: dict[str, str] = {}  # By UID, for the pods in `_use`.
        self._while_reading: dict[str, dict[str, schemas.Pod | None]] = {}  # By node: the watch's events, by UID.
        cache.on_any_pod(self._on_pod)
        cache.subscribe(kinds.POD, self._on_worker)

    @property
    def has_backlog(self) -> bool:
        return bool(self._rejected)

    async def wait_before_a_bind(self, uid: str, node: str) -> None:
        """If the scheduler has found room where Berth sees none, give the watch time to show which pod has left."""
        if any(pod.owner for pod in self._cache.bound.get(node, {}).values()):
            await self._cache.catch_up()
        if (requests := self._rejected.get(uid)) is None or not (workers := self._workers_on(node)):
            return

        def fits() -> bool:
            use = self._use.get(node)
            return use is not None and (uid in use.pods or not use.lacks(requests, workers))

        def is_decided() -> bool:
            return fits() or not {pod.uid for pod in workers} <= {pod.uid for pod in self._workers_on(node)}

        if not fits():
            await self._cache.wait_for_watch(is_decided, _WAIT_SECONDS)
            if not is_decided():
                self.queue.add(node)  # A new listing of pods can have hidden a deletion, or the node has grown.
            if not fits():
                return
        self._place(uid, node, requests)  # The next Binding may come before the watch shows this one.

    async def read(self, node: str) -> None:
        if not self._workers_on(node):
            return
        events = self._while_reading[node] = {}
        try:
            use = await read_use(self._client, node)
        finally:
            del self._while_reading[node]
        self._forget(node)
        if self._workers_on(node):
            self._use[node] = NodeUse(use.allocatable, {})
            for uid, (title, amounts) in use.pods.items():
                self._place(uid, node, tuple(amounts.items()), title)
            for uid, pod in events.items():
                self._follow(uid, pod)

    def _workers_on(self, node: str) -> list[Pod]:
        pods = self._cache.bound.get(node, {}).values() if self._cache.config.placement.hold_seconds else ()
        return [pod for pod in pods if pod.has_no_grace_period and pod.owner and not pod.terminating]

    def _on_worker(self, _uid: str, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and pod.has_no_grace_period and pod.node:
            if not self._workers_on(pod.node):
                self._forget(pod.node)
            elif pod.node not in self._use:
                self.queue.add(pod.node)

    def _on_pod(self, uid: str, pod: schemas.Pod | None) -> None:
        requests = None
        if not pod or (pod.get("spec") or {}).get("nodeName") or not has_failed_before(pod):
            requests = self._rejected.pop(uid, None)
        elif uid not in self._rejected:
            self._rejected[uid] = requests_besides_bandwidth(pod)
            drop_oldest(self._rejected, _MAX_PODS)
        if self._use or self._while_reading:
            self._follow(uid, pod, requests)
            for events in self._while_reading.values():
                events[uid] = pod

    def _follow(self, uid: str, pod: schemas.Pod | None, requests: Requests | None = None) -> None:
        if pod and (node := dig(pod, "spec", "nodeName")) in self._use:
            title = f"{dig(pod, 'metadata', 'namespace')}/{dig(pod, 'metadata', 'name')}"
            self._place(uid, node, requests or requests_besides_bandwidth(pod), title)
        else:
            self._remove(uid)

    def _place(self, uid: str, node: str, requests: Requests, title: str = "") -> None:
        self._remove(uid)
        self._use[node].pods[uid], self._node_of[uid] = (title, dict(requests)), node

    def _remove(self, uid: str) -> None:
        if node := self._node_of.pop(uid, None):
            del self._use[node].pods[uid]

    def _forget(self, node: str) -> None:
        for uid in use.pods if (use := self._use.pop(node, None)) else ():
            del self._node_of[uid]
