"""Makes the scheduler retry pods that Berth rejected, once there is room. On its own it would wait five minutes.

Any change to a pending pod requeues it, so Berth bumps the pod's resourceVersion: at most twice for each time that a
node gains room. Nothing needs storing. A rejection shows in the pod's PodScheduled condition, and after a start every
node counts as having just gained room.
"""

import asyncio

import structlog

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError
from webhook.apiserver.queue import WorkQueue
from webhook.cluster.cache import ClusterCache
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.node_index import NodeIndex
from webhook.cluster.pods import Pod
from webhook.domain.fit import Demand
from webhook.domain.node_selection import NodeSelection
from webhook.returning.holds import Holds

log = structlog.get_logger()

TICK_SECONDS = 0.1
ROUND_SECONDS = 1.0
# The first requeue is wasted if the scheduler then asks a replica whose cache is behind, and that replica dies.
SECOND_REQUEUE_SECONDS = 10.0
FORGET_SECONDS = 30.0
MAX_PODS_PER_ROUND = 100


class PodRequeuer:
    def __init__(self, cache: ClusterCache, client: ClusterClient, index: NodeIndex) -> None:
        self._cache, self._client, self._index, self._clock = cache, client, index, cache.clock
        self.requeued = 0
        self.queue = WorkQueue("requeue", self._requeue, cache.clock)
        self._gained_room: dict[str, float] = {}  # By node.
        self._last_tried: dict[str, float] = {}  # By UID: when this replica last rejected or requeued the pod.
        cache.on_pod_removed(lambda pod: self.forget(pod.uid))

    def recheck_all_nodes(self) -> None:
        self._gained_room = dict.fromkeys(self._cache.nodes, self._clock.now())

    def note_rejected(self, uid: str) -> None:
        self._last_tried[uid] = self._clock.now()
        self.queue.discard(uid)

    def forget(self, uid: str) -> None:
        self._last_tried.pop(uid, None)
        self.queue.discard(uid)

    async def choose_in_rounds(self) -> None:
        self.recheck_all_nodes()
        while True:
            await self._cache.activity.rest_if_idle()
            while self._index.refresh(limit=20):
                await asyncio.sleep(0)
            pods = await self.choose()
            for pod in pods:
                self._last_tried[pod.uid] = self._clock.now()
                self.queue.add(pod.uid)
            await self._clock.sleep(ROUND_SECONDS if pods else TICK_SECONDS * (1 + len(self._gained_room) / 500))

    async def choose(self) -> list[Pod]:
        """The pods to requeue now: one for each node with room, doubling every second for which the room stays unused.

        The first pod may not fit for a reason that only the scheduler knows.
        """
        self._gained_room |= self._index.take_nodes_that_gained_room()
        now = self._clock.now()
        chosen: list[Pod] = []
        for (_, selection, _), pods in self._rejected_pods().items() if self._gained_room else ():
            await asyncio.sleep(0)
            nodes = self._cache.nodes
            usable = [
                n
                for n in self._gained_room
                if n in nodes and not selection.rejects(n, nodes[n].labels, nodes[n].taints)
            ]
            fitting = self._index.filter(max(pods, key=lambda pod: pod.priority), usable).passed
            times = [self._gained_room[node] for node in fitting]
            if not times:
                continue
            latest = max(t + SECOND_REQUEUE_SECONDS if now - t >= SECOND_REQUEUE_SECONDS else t for t in times)
            due = [pod for pod in pods if self._last_tried.get(pod.uid, 0) < latest]
            due.sort(key=lambda pod: (-pod.priority, self._last_tried.get(pod.uid, 0)))
            chosen += due[: len(times) * 2 ** max(0, min(int(now - min(times)), 7))]
        if not chosen:
            self._expire(now)
        return sorted(chosen, key=lambda pod: -pod.priority)[:MAX_PODS_PER_ROUND]

    def _rejected_pods(self) -> dict[tuple[Demand, NodeSelection, str], list[Pod]]:
        cache = self._cache
        groups: dict[tuple[Demand, NodeSelection, str], list[Pod]] = {}
        kept_for = {hold.title for holds in cache.index(Holds).by_node.values() for hold in holds}
        for uid, pod in cache.pending.items():
            # After a denied Binding, schedulers retry by themselves.
            if self._is_idle(pod) and ((pod.refused and not pod.claim_pending) or uid in self._last_tried):
                # Room that is kept for a pod is free for that pod alone.
                title = pod.title if pod.nominated or pod.title in kept_for else ""
                groups.setdefault((enforced_demand(pod, cache.config.placement), pod.selection, title), []).append(pod)
        return groups

    def _is_idle(self, pod: Pod) -> bool:
        """False for a pod that has a claim entry: a new resourceVersion would make its Binding fail."""
        return pod.uid not in self._cache.reserved_nodes and not pod.terminating

    def _expire(self, now: float) -> None:
        pending = self._cache.pending
        self._gained_room = {node: when for node, when in self._gained_room.items() if now - when < FORGET_SECONDS}
        self._last_tried = {
            uid: when for uid, when in self._last_tried.items() if uid in pending or now - when < FORGET_SECONDS
        }

    async def _requeue(self, uid: str) -> None:
        """The write is conditional on the cached version, so a pod that has changed since is looked at again."""
        pod = self._cache.pending.get(uid)
        if pod is None or not self._is_idle(pod):
            return
        try:
            await self._client.bump_version(pod.occupant())
            self.requeued += 1
        except ApiError as error:
            if error.retryable:
                raise
            if error.status != 404:  # It may be this pod's fault, such as annotations that are too large.
                log.warning("pod could not be requeued", pod=pod.title, error=str(error))
