"""Holds a recreated worker behind a scheduling gate, with its previous node nominated, until that node can take it.

A nomination on a gated pod is the scheduler's own reservation: it keeps the room from pods of equal and lower priority.
Behind the gate the worker neither preempts nor makes an autoscaler add a node. The limit on a wait counts from the
pod's creation, and so needs no stored state.
"""

from dataclasses import dataclass

import structlog

from webhook.apiserver.errors import ApiError
from webhook.apiserver.events import EventRecorder
from webhook.apiserver.queue import WorkQueue
from webhook.claims.store import ClaimStore
from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import why_beyond_cap
from webhook.cluster.coverage import Coverage
from webhook.cluster.nodes import Node, read_node
from webhook.cluster.pods import Pod
from webhook.domain import keys
from webhook.domain.departures import Departure, timestamp
from webhook.domain.fit import REASON_PREFIX
from webhook.returning.departures import failed_replacements, lack_of_room, obstacle, previous_node
from webhook.returning.ending import change_departures
from webhook.returning.holds import BIND_SECONDS
from webhook.returning.room import RoomKeeper, is_kept_for
from webhook.returning.stalls import why_waiting_is_in_vain

log = structlog.get_logger()

# Taints that say that the node will not come back, or that the worker is meant to leave it.
_LEAVING = frozenset(
    [
        "ToBeDeletedByClusterAutoscaler",
        "karpenter.sh/disrupted",
        "karpenter.sh/disruption",
        "node.kubernetes.io/out-of-service",
        keys.REPAIR,
    ]
)
_CHECK_SECONDS = 0.5
_READ_SECONDS = 2.0  # Between two looks at the other pods on the node.
# After a nomination, the scheduler may still be binding other pods to the node. The worker would find no room,
# and one of higher priority would preempt. That one waits longer, as does one whose predecessor was crowded out.
_SETTLE_SECONDS, _LONG_SETTLE_SECONDS, _MAX_SETTLE_SECONDS = 0.2, 2.5, 15.0


def _end_of_wait(cache: ClusterCache, pod: Pod) -> float:
    return pod.created + cache.config.placement.wait_for_node_seconds


def _reason_to_wait(cache: ClusterCache, pod: Pod, name: str, node: Node | None) -> str | None:
    """What is wrong with the previous node, if that is worth waiting for."""
    if not pod.owner or not cache.index(Coverage).decides_binds_in(pod.namespace):
        return None
    if node is None or node.deleting or any(taint.key in _LEAVING for taint in node.taints):
        return None
    if pod.let_go or cache.clock.wall() >= _end_of_wait(cache, pod) or pod.selection.mismatch(name, node.labels):
        return None
    reason = pod.selection.untolerated(node.taints) or ("it is not ready" if node.unready else None)
    # What is unresolvable, such as a NIC that is not reported, may be part of the node's absence.
    taken = lack_of_room(cache, pod, name) if reason else None
    return None if taken and not taken.unresolvable else reason


def describe_wait(cache: ClusterCache, pod: Pod) -> str | None:
    """None unless the pod has Berth's gate."""
    if not pod.has_wait_gate:
        return None
    name = previous_node(cache, pod.title, pod.uid)
    if not (reason := _reason_to_wait(cache, pod, name, cache.nodes.get(name))):
        return f"it has the scheduling gate {keys.WAIT_GATE}, which a running Berth removes now"
    return (
        f"it waits for its previous node {name} ({reason}) until {timestamp(_end_of_wait(cache, pod))}; "
        f"to let it go elsewhere now: kubectl -n {pod.namespace} annotate pod {pod.name} {keys.WAIT}=false"
    )


@dataclass
class _Wait:
    has_waited: bool = False
    next_read: float = 0
    in_vain: int = 0  # For how many readings running it has been so.
    nominated_at: float | None = None
    version: str = ""
    changed_at: float = 0


class NodeWaits:
    def __init__(self, store: ClaimStore, room: RoomKeeper, events: EventRecorder | None) -> None:
        self._store, self._cache, self._client = store, store.cache, store.client
        self._room, self._events = room, events
        self.queue = WorkQueue("waiting workers", self.reconcile, store.cache.clock)
        self._waits: dict[str, _Wait] = {}
        store.cache.on_pod_updated(self._on_update)
        store.cache.on_pod_removed(self._forget)

    def _on_update(self, pod: Pod) -> None:
        if pod.has_wait_gate or (pod.owner and pod.nominated and not pod.node):
            self.queue.add(pod.uid)
        if not pod.has_wait_gate:
            self._forget(pod)

    def _forget(self, pod: Pod) -> None:
        self._waits.pop(pod.uid, None)

    async def reconcile(self, uid: str) -> None:
        cache = self._cache
        if (pod := cache.pods.get(uid)) is None or pod.node:
            return
        name = previous_node(cache, pod.title, uid)
        if not pod.has_wait_gate:
            await self._withdraw_in_time(pod, name)
        elif await self._should_wait(pod, name, wait := self._waits.setdefault(uid, _Wait())):
            await self._wait(pod, name, wait)
        else:
            await self._release(pod, name, wait)

    async def _should_wait(self, pod: Pod, name: str, wait: _Wait) -> bool:
        cache, now = self._cache, self._cache.clock.now()
        if not name or wait.in_vain > 1 or not cache.config.placement.wait_for_node_seconds:
            return False
        if not _reason_to_wait(cache, pod, name, cache.nodes.get(name)):
            # A drain cordons the node only a moment before it evicts, so at first the cache may not show that.
            live = await self._client.read_node(name) if wait.nominated_at is None else None
            return bool(live and _reason_to_wait(cache, pod, name, read_node(live)))
        if now >= wait.next_read:
            # Twice running, since an eviction is charged to its budget a moment before the pod shows it.
            wait.next_read, cause = now + _READ_SECONDS, await why_waiting_is_in_vain(self._client, pod, name)
            wait.in_vain = wait.in_vain + 1 if cause else 0
            if wait.in_vain > 1:
                self._tell(pod, "NotWaitingForNode", f"it no longer waits for {name}, because {cause}")
        return wait.in_vain <= 1

    async def _wait(self, pod: Pod, name: str, wait: _Wait) -> None:
        if not wait.has_waited and _reason_to_wait(self._cache, pod, name, self._cache.nodes.get(name)):
            wait.has_waited = True
            self._tell(pod, "WaitingForNode", describe_wait(self._cache, pod) or "")
        wait.nominated_at = None
        self.queue.add(pod.uid, _CHECK_SECONDS)
        wanted = name if _has_no_other_gate(pod) and is_kept_for(self._cache, pod, name) else ""
        if pod.nominated != wanted:
            await self._client.nominate(pod.occupant(), wanted)

    async def _release(self, pod: Pod, name: str, wait: _Wait) -> None:
        cache, now = self._cache, self._cache.clock.now()
        is_ours = bool(name and pod.owner) and cache.index(Coverage).decides_binds_in(pod.namespace)
        can_return = is_ours and not obstacle(cache, pod, name) and not why_beyond_cap(cache, pod)
        wanted = name if can_return and _has_no_other_gate(pod) else ""
        try:
            if wanted and wait.nominated_at is None and (wait.has_waited or not pod.nominated):
                await self._client.nominate_again(pod.occupant(), wanted)
                wait.nominated_at = now
                return  # The write queues the pod again.
            if pod.nominated != wanted:
                await self._client.nominate(pod.occupant(), wanted)
                return
        except ApiError as error:
            if error.retryable or error.status == 404:
                raise
            log.warning("the gate is removed with no nomination", pod=pod.title, error=str(error))
            wanted = ""
        if wanted and not self._has_settled(pod, name, wait):
            self.queue.add(pod.uid, _SETTLE_SECONDS / 2)
            return
        if can_return and cache.config.placement.wait_for_node_seconds:
            await self._restart_hold(pod, name)
        gates = [{"name": gate} for gate in pod.gates if gate != keys.WAIT_GATE]
        patch = {"metadata": {"resourceVersion": pod.version}, "spec": {"schedulingGates": gates}}
        await self._client.patch_pod(pod.namespace, pod.name, patch)

    def _has_settled(self, pod: Pod, name: str, wait: _Wait) -> bool:
        """Whether the scheduler has stopped trying to bind other pods to the node. Another replica's denials show as
        writes to the pod."""
        now = self._cache.clock.now()
        if wait.nominated_at is None:
            wait.nominated_at = now
        if wait.version != pod.version:
            wait.version, wait.changed_at = pod.version, now
        is_at_risk = self._room.lag.has_backlog and (
            self._cache.may_preempt(pod) or failed_replacements(self._cache, pod)
        )
        seconds = _LONG_SETTLE_SECONDS if is_at_risk else _SETTLE_SECONDS
        is_quiet = now - wait.changed_at >= seconds and not self._room.has_denied(name, seconds)
        return is_quiet or now - wait.nominated_at >= _MAX_SETTLE_SECONDS

    async def _restart_hold(self, pod: Pod, name: str) -> None:
        """The node is in service, so the hold lasts no longer than holdSeconds from now, and long enough for a bind."""
        now, seconds = self._cache.clock.wall(), self._cache.config.placement.hold_seconds
        least = BIND_SECONDS if now - pod.created > 1 + _READ_SECONDS else min(seconds, BIND_SECONDS)

        def change(departure: Departure) -> Departure:
            until = min(max(departure.until, now + least), now + max(seconds, least))
            is_same = departure.title != pod.title or abs(until - departure.until) < 1
            return departure if is_same else departure._replace(until=until, renewed=now)

        await change_departures(self._store, name, change)

    async def _withdraw_in_time(self, pod: Pod, name: str) -> None:
        """A scheduler clears the nomination of a pod that does not fit, but not if the pod may not preempt."""
        if pod.nominated == name and pod.failed_before and not pod.binding_failed and not self._cache.may_preempt(pod):
            if is_kept_for(self._cache, pod, name):
                self.queue.add(pod.uid, _READ_SECONDS)
            elif pod.uid not in self._cache.reserved_nodes:
                await self._client.nominate(pod.occupant(), "")

    def _tell(self, pod: Pod, reason: str, message: str) -> None:
        if self._events:
            self._events.record(pod.namespace, pod.name, pod.uid, reason, REASON_PREFIX + message)


def _has_no_other_gate(pod: Pod) -> bool:
    """Behind another controller's gate, a nomination would keep the room with no limit, even once Berth is gone."""
    return pod.gates == (keys.WAIT_GATE,)
