"""The steps of a bind, in their order. The Binding webhook, the volume webhook and the extender each take some."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from webhook.apiserver.events import EventRecorder
from webhook.binding.allocation import allocation_keys
from webhook.binding.outcomes import BeyondCap, RoomIsKept, SentBack, Unbindable
from webhook.claims.release import cancel_failing_rivals, forget_deleted_pods, release
from webhook.claims.store import ClaimStore, DoesNotFit
from webhook.cluster.caps import Caps, why_beyond_cap
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.fit import check_fit
from webhook.cluster.pods import Pod
from webhook.domain import fit
from webhook.domain.fit import Demand, Occupant, Unschedulable
from webhook.domain.objects import MAX_ANNOTATION_BYTES, annotation_bytes
from webhook.returning.departures import previous_node_of
from webhook.returning.predecessor import release_predecessor
from webhook.returning.tracker import SENT_BACK, ReturnTracker

_TOUCHED_BYTES = 32
_WATCH_SECONDS = 0.6


class Attempt(NamedTuple):
    """One version of a pod, the node that a scheduler has picked, and what the steps need to know of the pod."""

    pod: Pod
    node: str
    demand: Demand  # Empty if Berth does not enforce for the pod.
    previous_node: str


class Reservation(NamedTuple):
    """The Binding must have the entry's UID and version as preconditions, and carry the annotations."""

    entry: Occupant
    annotations: dict[str, str]


class Binder:
    """Each step may raise DoesNotFit, Unbindable or ApiError."""

    def __init__(
        self,
        store: ClaimStore,
        returns: ReturnTracker,
        events: EventRecorder | None = None,
        on_denied: Callable[[Pod, str], None] = lambda _pod, _node: None,
    ) -> None:
        self.store, self.cache, self.returns = store, store.cache, returns
        self.events, self.on_denied = events, on_denied

    def begin(self, pod: Pod | None, node: str) -> Attempt:
        """`pod` may be stale: the Binding's preconditions catch that."""
        if pod is None:
            raise Unbindable("the pod is gone, or is being deleted")
        return Attempt(pod, node, enforced_demand(pod, self.cache.config.placement), previous_node_of(self.cache, pod))

    async def check_cap(self, attempt: Attempt) -> None:
        """This comes before anything that gains the pod a node: an entry, a nomination, a volume or a preemption."""
        cache, pod = self.cache, attempt.pod
        if not attempt.demand.placement or not cache.index(Caps).of(pod.namespace):
            return
        await cache.wait_for_watch(lambda: pod.uid in cache.pods, _WATCH_SECONDS)
        if pod.uid not in cache.pods:
            raise BeyondCap("its namespace has a cap, and Berth's watch has not shown the pod yet")
        if cause := why_beyond_cap(cache, pod):
            raise BeyondCap(cause)

    async def send_back(self, attempt: Attempt) -> None:
        """Deny a recreated worker another node, while its previous one has room."""
        if await self.returns.should_send_back(attempt.pod, attempt.node, attempt.previous_node):
            raise SentBack(SENT_BACK)

    async def leave_kept_room(self, namespace: str, name: str, uid: str, node: str) -> None:
        """For any pod, also an ordinary one."""
        if self.cache.config.placement.observes(namespace):
            return
        if cause := await self.returns.room.check(namespace, name, uid, node):
            if not ((pod := self.cache.pods.get(uid)) and pod.claim_pending):  # `Nominator` steers those.
                self.returns.diverter.note_denied(namespace, name)
            raise RoomIsKept(cause)

    async def cancel_earlier_attempts(self, attempt: Attempt, read_pod: bool) -> Attempt:
        """Remove the pod's entries from earlier Bindings. If it had any, or with `read_pod`, read the pod again.

        Berth is not told when someone else's Binding fails, and anyone can send a made-up one. With one entry for each
        pod, neither can block more than one node.
        """
        cache, pod = self.cache, attempt.pod
        earlier = {
            other: [entry for entry in cache.claims[other].entries if entry.uid == pod.uid]
            for other in cache.reserved_nodes.get(pod.uid, ())
        }
        for other, entries in earlier.items():
            # An entry on this node can be reused if it is still valid. One elsewhere is made obsolete now.
            await release(self.store, other, entries, overdue=entries if other != attempt.node else ())
        if not earlier and not read_pod:
            return attempt
        return self.begin(await self.store.read_pod(pod.namespace, pod.name, pod.uid), attempt.node)

    async def reserve(self, attempt: Attempt) -> Reservation:
        """Add this version of the pod to the node's claim. The caller then binds exactly that version."""
        pod, node, demand, _ = attempt
        _check_bindable(attempt)
        if not demand:
            return Reservation(pod.occupant(), {})
        await self._release_stale_entries(attempt)
        entry = await self.store.add_entry(pod, node, demand)
        annotations = allocation_keys(self.cache, pod, node, entry.nic) if entry.mbps else {}
        # The API server does not check the size when it copies them, and would then reject every update of the pod.
        if pod.annotation_bytes + annotation_bytes(annotations) > MAX_ANNOTATION_BYTES:
            raise DoesNotFit(fit.ANNOTATIONS_FULL)
        return Reservation(entry, annotations)

    async def _release_stale_entries(self, attempt: Attempt) -> None:
        """Those of the worker's predecessor, of its preemption's victims, and of rivals whose Bindings keep failing."""
        store, (pod, node, demand, _) = self.store, attempt
        await release_predecessor(store, pod)
        if pod.nominated == node and isinstance(check_fit(self.cache, pod, node, demand=demand), Unschedulable):
            with suppress(DoesNotFit):
                await forget_deleted_pods(store, node)
        await cancel_failing_rivals(store, pod, node)


def _check_bindable(attempt: Attempt) -> None:
    pod = attempt.pod
    if pod.finished or pod.terminating:
        raise Unbindable("the pod is gone, or is being deleted")
    if pod.node:
        raise Unbindable(f"the pod is already bound to {pod.node}")
    if attempt.demand.forbidden:
        raise DoesNotFit(fit.FORBIDDEN)
    if attempt.demand and pod.annotation_bytes + _TOUCHED_BYTES > MAX_ANNOTATION_BYTES:
        raise DoesNotFit(fit.ANNOTATIONS_FULL)  # Its entry could not be cancelled after a crash.
