"""Makes the scheduler retry pods that Berth rejected, once there is room. On its own it would wait five minutes.

Any change to a pending pod requeues it, so Berth bumps the pod's resourceVersion: at most twice for each time that a
node gains room. Nothing needs storing. A rejection shows in the pod's PodScheduled condition, and after a start every
node counts as having just gained room.

Before Kubernetes 1.32, the scheduler also ignores a node's events for a pod that requests what the node lacks, as
every node lacks berth.dev/placement. So Berth passes on a new node, a change of labels and a taint that is removed.
"""

import asyncio
from typing import NamedTuple

import structlog

from webhook.apiserver import kinds
from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError
from webhook.apiserver.queue import WorkQueue
from webhook.cluster.cache import ClusterCache
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.node_index import NodeIndex
from webhook.cluster.nodes import Node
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


class _Group(NamedTuple):
    """Pods that the same nodes would take."""

    demand: Demand
    selection: NodeSelection
    title: str  # Room that is kept for a pod is free for that pod alone.
    rejected_by_berth: bool


class PodRequeuer:
    def __init__(self, cache: ClusterCache, client: ClusterClient, index: NodeIndex) -> None:
        self._cache, self._client, self._index, self._clock = cache, client, index, cache.clock
        self.requeued = 0
        self.queue = WorkQueue("requeue", self._requeue, cache.clock)
        self._gained_room: dict[str, float] = {}  # By node.
        self._opened: dict[str, float] = {}  # Nodes that are new, or whose labels or taints may now admit more pods.
        self._advertising_less: dict[str, float] = {}  # There the scheduler may now see a reason to preempt.
        self._last_tried: dict[str, float] = {}  # By UID: when this replica last rejected or requeued the pod.
        self._rejected: set[str] = set()  # Those of them that Berth had rejected.
        cache.on_pod_removed(lambda pod: self.forget(pod.uid))
        cache.subscribe(kinds.NODE, self._note_node)

    def _note_node(self, name: str, old: Node | None, new: Node | None) -> None:
        if new is None:
            return
        if old is None or old.labels != new.labels or any(taint not in new.taints for taint in old.taints):
            self._opened[name] = self._gained_room[name] = self._clock.now()
        if old and (new.allocatable or 0) < (old.allocatable or 0):
            self._advertising_less[name] = self._clock.now()

    def recheck_all_nodes(self) -> None:
        self._gained_room = dict.fromkeys(self._cache.nodes, self._clock.now())

    def note_rejected(self, uid: str) -> None:
        self._last_tried[uid] = self._clock.now()
        self._rejected.add(uid)
        self.queue.discard(uid)

    def forget(self, uid: str) -> None:
        self._last_tried.pop(uid, None)
        self._rejected.discard(uid)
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
                if pod.refused:
                    self._rejected.add(pod.uid)
                self.queue.add(pod.uid)
            await self._clock.sleep(ROUND_SECONDS if pods else TICK_SECONDS * (1 + len(self._gained_room) / 500))

    async def choose(self) -> list[Pod]:
        """The pods to requeue now: one for each node with room, doubling every second for which the room stays unused.

        The first pod may not fit for a reason that only the scheduler knows.
        """
        self._gained_room |= self._index.take_nodes_that_gained_room()
        now = self._clock.now()
        chosen: list[Pod] = []
        for group, pods in self._rejected_pods().items() if self._gained_room or self._advertising_less else ():
            await asyncio.sleep(0)
            if not (times := self._times_of_changes_for(group, max(pods, key=lambda pod: pod.priority))):
                continue
            latest = max(t + SECOND_REQUEUE_SECONDS if now - t >= SECOND_REQUEUE_SECONDS else t for t in times)
            due = [pod for pod in pods if self._last_tried.get(pod.uid, 0) < latest]
            due.sort(key=lambda pod: (-pod.priority, self._last_tried.get(pod.uid, 0)))
            chosen += due[: len(times) * 2 ** max(0, min(int(now - min(times)), 7))]
        if not chosen:
            self._expire(now)
        return sorted(chosen, key=lambda pod: -pod.priority)[:MAX_PODS_PER_ROUND]

    def _times_of_changes_for(self, group: _Group, first: Pod) -> list[float]:
        """One for each node whose change is a reason to try the group's first pod again."""
        nodes, rejects = self._cache.nodes, group.selection.rejects

        def selected(changed: dict[str, float]) -> list[str]:
            return [n for n in changed if n in nodes and not rejects(n, nodes[n].labels, nodes[n].taints)]

        changed = self._gained_room if group.rejected_by_berth else self._opened
        times = [changed[node] for node in self._index.filter(first, selected(changed)).passed]
        if group.rejected_by_berth and group.demand.mbps and not first.nominated and self._cache.may_preempt(first):
            times += [self._advertising_less[node] for node in selected(self._advertising_less)]
        return times

    def _rejected_pods(self) -> dict[_Group, list[Pod]]:
        cache = self._cache
        groups: dict[_Group, list[Pod]] = {}
        kept_for = {hold.title for holds in cache.index(Holds).by_node.values() for hold in holds}
        for uid, pod in cache.pending.items():
            # After a denied Binding, schedulers retry by themselves.
            by_berth = (pod.refused and not pod.claim_pending) or uid in self._rejected
            if self._is_idle(pod) and (by_berth or pod.failed_with_route_resource):
                title = pod.title if pod.nominated or pod.title in kept_for else ""
                group = _Group(enforced_demand(pod, cache.config.placement), pod.selection, title, by_berth)
                groups.setdefault(group, []).append(pod)
        return groups

    def _is_idle(self, pod: Pod) -> bool:
        """False for a pod that has a claim entry: a new resourceVersion would make its Binding fail."""
        return pod.uid not in self._cache.reserved_nodes and not pod.terminating

    def _expire(self, now: float) -> None:
        pending = self._cache.pending
        self._gained_room, self._opened, self._advertising_less = (
            {node: when for node, when in changed.items() if now - when < FORGET_SECONDS}
            for changed in (self._gained_room, self._opened, self._advertising_less)
        )
        self._last_tried = {
            uid: when for uid, when in self._last_tried.items() if uid in pending or now - when < FORGET_SECONDS
        }
        self._rejected &= self._last_tried.keys()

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
