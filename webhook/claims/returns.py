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

_MAX_EXPECTED = 4096


class _Expected(NamedTuple):
    node: str
    previous: str
    cause: str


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
        self._cache, self._client, self._events = store.cache, store.client, events
        self.counts: Counter[str] = Counter(returned=0, moved=0)
        self._expected: dict[str, _Expected] = {}  # By UID: Bindings that this replica is deciding.
        self._sent_back: dict[str, str] = {}  # By UID: the node to nominate, or "" once that is done.
        self._cache.on_pod_updated(self._on_update)
        self._cache.on_pod_removed(self._forget)

    def _previous_node(self, pod: Pod) -> str:
        return self._cache.holds.previous_node(pod.title, pod.uid) if pod.owner else ""

    def expect(self, pod: Pod, node: str) -> None:
        """Call this before reserving. The result is reported when the watch shows the pod bound."""
        if previous := self._previous_node(pod):
            cause = obstacle(self._cache, pod, previous) or "the scheduler ruled it out, for instance for CPU or memory"
            self._expected[pod.uid] = _Expected(node, previous, cause)
            drop_oldest(self._expected, _MAX_EXPECTED)  # A pod that the watch never shows is not forgotten otherwise.

    def should_send_back(self, pod: Pod, node: str) -> bool:
        """A scheduler weighs a preference against other scores, and in a large cluster may not look at the node at all.

        But it tries a nominated node first. So one Binding is denied, and then the previous node is nominated.
        """
        previous = self._previous_node(pod)
        tried = pod.sent_back or pod.nominated or pod.uid in self._sent_back
        if (
            previous in ("", node)
            or tried
            or pod.uid not in self._cache.pending
            or obstacle(self._cache, pod, previous)
        ):
            return False
        self._sent_back[pod.uid] = previous
        return True

    async def nominate_due_pods(self) -> None:
        for uid, node in list(self._sent_back.items()):
            pod = self._cache.pending.get(uid)
            # The scheduler clears the nomination when it records the failure, so wait for that.
            if node and pod and pod.sent_back and uid not in self._cache.reserved_nodes:
                self._sent_back[uid] = ""
                with suppress(ApiError):
                    await self._client.nominate(pod.occupant(), node)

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
