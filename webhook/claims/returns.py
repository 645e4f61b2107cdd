"""Follows recreated workers: sends one back to its previous node, and reports whether it got there."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from webhook.claims.store import ClaimStore
from webhook.cluster.bounded import drop_oldest
from webhook.cluster.cache import ClusterCache
from webhook.cluster.errors import ApiError
from webhook.cluster.events import EventRecorder
from webhook.cluster.records import Pod
from webhook.domain.fit import REASON_PREFIX, Unschedulable, check_fit

_MAX_REMEMBERED = 4096  # A pod that the watch never shows is not forgotten otherwise.
_BACKOFF_SECONDS = 1  # After that, kube-scheduler by default tries a denied pod again.


class _Expected(NamedTuple):
    node: str
    previous: str
    cause: str


class _Nomination(NamedTuple):
    pod: Pod
    node: str
    denied_at: float


def obstacle(cache: ClusterCache, pod: Pod, name: str) -> str | None:
    """Why a pending worker cannot return to this node, or None if Berth knows of no reason."""
    node = cache.nodes.get(name)
    if node is None:
        return "it is gone"
    if rejected := pod.selection.rejects(name, node.labels, node.taints):
        return rejected
    info = cache.node_info_for(pod.priority, name, title=pod.title)
    own = [each.uid for each in info.occupants if (each.namespace, each.name) == (pod.namespace, pod.name)]
    answer = check_fit(info, pod.enforced_demand(cache.config), own)
    return answer.message if isinstance(answer, Unschedulable) else None


class ReturnTracker:
    def __init__(self, store: ClaimStore, events: EventRecorder | None) -> None:
        self._store, self._cache, self._events = store, store.cache, events
        self.counts: Counter[str] = Counter(returned=0, moved=0)
        self._expected: dict[str, _Expected] = {}  # By UID: Bindings that this replica is deciding.
        self._sent_back: dict[str, _Nomination | None] = {}  # By UID. None once the node is nominated.
        self._cache.on_pod_updated(self._on_update)
        self._cache.on_pod_removed(self._forget)

    def _previous_node(self, pod: Pod) -> str:
        return self._cache.holds.previous_node(pod.title, pod.uid) if pod.owner else ""

    def expect(self, pod: Pod, node: str) -> None:
        """Call this before reserving. The result is reported when the watch shows the pod bound."""
        if previous := self._previous_node(pod):
            cause = obstacle(self._cache, pod, previous) or "the scheduler ruled it out, for instance for CPU or memory"
            self._expected[pod.uid] = _Expected(node, previous, cause)
            drop_oldest(self._expected, _MAX_REMEMBERED)

    def should_send_back(self, pod: Pod, node: str) -> bool:
        """A scheduler weighs a preference against other scores, and in a large cluster may not look at the node at all.

        But it tries a nominated node first. So one Binding is denied, and then the previous node is nominated.
        """
        previous = self._previous_node(pod)
        tried = pod.sent_back or pod.nominated or pod.uid in self._sent_back
        if previous in ("", node) or tried or pod.node or obstacle(self._cache, pod, previous):
            return False
        self._sent_back[pod.uid] = _Nomination(pod, previous, self._cache.clock.now())
        drop_oldest(self._sent_back, _MAX_REMEMBERED)
        return True

    async def nominate_due_pods(self) -> None:
        for uid, nomination in list(self._sent_back.items()):
            if nomination and uid not in self._cache.reserved_nodes:
                with suppress(ApiError):
                    await self._nominate_if_due(nomination)

    async def _nominate_if_due(self, nomination: _Nomination) -> None:
        """The scheduler clears the nomination when it records the failure, so wait for that."""
        denied = nomination.pod
        pod = self._cache.pending.get(denied.uid)
        if not (pod and pod.sent_back) and self._cache.clock.now() - nomination.denied_at < _BACKOFF_SECONDS:
            # The watch may be too late for the scheduler's next attempt.
            pod = await self._store.read_pod(denied.namespace, denied.name, denied.uid)
        if pod and pod.sent_back:
            self._sent_back[pod.uid] = None
            await self._store.client.nominate(pod.occupant(), nomination.node)

    def _on_update(self, pod: Pod) -> None:
        if not pod.node:
            return
        expected = self._expected.get(pod.uid)
        self._forget(pod)
        if expected is None or expected.node != pod.node:
            return
        self.counts["returned" if pod.node == expected.previous else "moved"] += 1
        if pod.node != expected.previous and self._events:
            message = (
                f"{REASON_PREFIX}bound to {pod.node}, not to its previous node {expected.previous}: {expected.cause}"
            )
            self._events.record(pod.namespace, pod.name, pod.uid, "WorkerMoved", message)

    def _forget(self, pod: Pod) -> None:
        self._expected.pop(pod.uid, None)
        self._sent_back.pop(pod.uid, None)
