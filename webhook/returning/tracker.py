"""Follows workers that have left a node: sends a replacement back if it strays, and reports where it went.

It also has the feature's other controllers, for the server to run.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import structlog

from webhook.apiserver.errors import ApiError, retry
from webhook.apiserver.events import EventRecorder
from webhook.claims.store import ClaimStore
from webhook.cluster.pods import Pod
from webhook.domain.bounded import drop_oldest
from webhook.domain.fit import REASON_PREFIX, SENT_BACK_CODE
from webhook.returning.departures import obstacle, previous_node_of
from webhook.returning.diverting import Diverter
from webhook.returning.ending import HoldRecorder
from webhook.returning.holds import departure_of
from webhook.returning.marks import NodeMarks
from webhook.returning.recreating import CrowdedOutWorkers
from webhook.returning.room import RoomKeeper
from webhook.returning.ties import VolumeTies
from webhook.returning.waiting import NodeWaits

log = structlog.get_logger()

SENT_BACK = f"the worker's previous node has room, so Berth nominates that node for the next attempt {SENT_BACK_CODE}"

_MAX_REMEMBERED = 4096  # A pod that the watch never shows is not forgotten otherwise.
_BACKOFF_SECONDS = 1  # After that, kube-scheduler by default tries a denied pod again.
_MAX_DENIALS = 3  # Each doubles the scheduler's backoff, so they delay a pod by about 7 s in all.


class _Expected(NamedTuple):
    node: str
    previous: str
    cause: str


@dataclass
class _Denial:
    pod: Pod
    previous: str
    time: float
    count: int  # How often this replica has sent the pod back.
    recorded: bool = False  # The scheduler has put it in the pod's condition.


class ReturnTracker:
    def __init__(self, store: ClaimStore, events: EventRecorder | None) -> None:
        self._store, self._cache, self._events = store, store.cache, events
        self.counts: Counter[str] = Counter(returned=0, moved=0)
        self._expected: dict[str, _Expected] = {}  # By UID: Bindings that this replica is deciding.
        self._denials: dict[str, _Denial] = {}  # By UID: the last time that this replica sent the pod back.
        self._looked_further: dict[str, None] = {}
        self.room, self.diverter = RoomKeeper(store), Diverter(store.cache, store.client)
        self.waits, self.ties = NodeWaits(store, self.room, events), VolumeTies(store)
        self.crowded_out = CrowdedOutWorkers(store, self.room)
        self.recorder = HoldRecorder(store)
        self.marks = NodeMarks(store.cache, store.client)
        self._cache.on_pod_updated(self._on_update)
        self._cache.on_pod_removed(self._forget)
        store.record_departures(partial(departure_of, store.cache, store.client))

    def expect(self, pod: Pod, node: str, previous: str) -> None:
        """Call this before reserving. The result is reported when the watch shows the pod bound."""
        if previous:
            cause = obstacle(self._cache, pod, previous) or "the scheduler ruled it out, for instance for CPU or memory"
            self._expected[pod.uid] = _Expected(node, previous, cause)
            drop_oldest(self._expected, _MAX_REMEMBERED)

    async def should_send_back(self, pod: Pod, node: str, previous: str) -> bool:
        """A scheduler weighs a preference against other scores, and in a large cluster may not look at the node at all.

        But it tries a nominated node first. So the Binding is denied, and then the previous node is nominated.
        That is repeated if the nomination is late, or if the scheduler drops it after a failed Binding.
        """
        if previous in ("", node) or obstacle(self._cache, pod, previous):
            return False
        clock = self._cache.clock
        live = await retry(lambda _: self._store.read_pod(pod.namespace, pod.name, pod.uid), clock)
        last = self._denials.get(pod.uid)
        if live is None or live.node or self.has_preempted(live):
            return False
        # The scheduler has ruled the node out, unless only pods whose Bindings Berth was denying stood in the way.
        if live.nominated == previous and not self.room.has_denied(previous, _BACKOFF_SECONDS):
            return False
        if live.nominated and last and last.recorded:  # The scheduler has replaced Berth's nomination with its own.
            return False
        # Only a recorded denial leads to a nomination, so a scheduler that records none is not denied again.
        if last and (last.count >= _MAX_DENIALS or not (last.recorded or live.sent_back)):
            return False
        self._denials[pod.uid] = _Denial(live, previous, clock.now(), last.count + 1 if last else 1)
        drop_oldest(self._denials, _MAX_REMEMBERED)
        return True

    def should_look_further(self, pod: Pod) -> bool:
        """For the extender, when it is asked about the nominated node alone. Refusing that once makes the scheduler
        look at all nodes, the previous one among them."""
        previous = previous_node_of(self._cache, pod)
        if previous in ("", pod.nominated) or pod.uid in self._looked_further or self.has_preempted(pod):
            return False
        self._looked_further[pod.uid] = None
        drop_oldest(self._looked_further, _MAX_REMEMBERED)
        return not obstacle(self._cache, pod, previous)

    def has_preempted(self, pod: Pod) -> bool:
        """From Kubernetes 1.35 the scheduler also nominates the node that it has merely picked."""
        return bool(pod.nominated) and pod.failed_before and not pod.binding_failed and self._cache.may_preempt(pod)

    async def nominate_due_pods(self) -> None:
        for uid, denial in list(self._denials.items()):
            if not denial.recorded and uid not in self._cache.reserved_nodes:
                with suppress(ApiError):
                    await retry(partial(self._nominate_if_due, denial), self._cache.clock)

    async def _nominate_if_due(self, denial: _Denial, is_retry: bool) -> None:
        """The scheduler clears the nomination when it records the failure, so wait for that."""
        denied = denial.pod
        pod = self._cache.pending.get(denied.uid)
        before_next_attempt = self._cache.clock.now() - denial.time < _BACKOFF_SECONDS
        if is_retry or (before_next_attempt and not (pod and pod.sent_back)):  # The watch may be behind.
            pod = await self._store.read_pod(denied.namespace, denied.name, denied.uid)
        if pod and pod.sent_back:
            denial.recorded = True
            await self._store.client.nominate(pod.occupant(), denial.previous)

    def _on_update(self, pod: Pod) -> None:
        if not pod.node:
            return
        expected = self._expected.get(pod.uid)
        self._forget(pod)
        if expected is None or expected.node != pod.node:
            return
        self.counts["returned" if pod.node == expected.previous else "moved"] += 1
        if pod.node != expected.previous and self._events:
            log.info("worker moved", pod=pod.title, node=pod.node, previous=expected.previous, cause=expected.cause)
            message = (
                f"{REASON_PREFIX}bound to {pod.node}, not to its previous node {expected.previous}: {expected.cause}"
            )
            self._events.record(pod.namespace, pod.name, pod.uid, "WorkerMoved", message)

    def _forget(self, pod: Pod) -> None:
        self._expected.pop(pod.uid, None)
        self._denials.pop(pod.uid, None)
        self._looked_further.pop(pod.uid, None)
