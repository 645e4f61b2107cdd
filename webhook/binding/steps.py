"""Reserves room on a node for one version of a pod. The caller then binds exactly that version."""

from contextlib import suppress
from typing import NamedTuple

import orjson

from webhook.claims.release import cancel_failing_rivals, forget_deleted_pods, release, release_predecessor
from webhook.claims.store import ClaimStore, DoesNotFit
from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import why_beyond_cap
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.fit import check_fit
from webhook.cluster.pods import Pod
from webhook.domain import fit, keys
from webhook.domain.fit import Occupant, Unschedulable
from webhook.domain.objects import MAX_ANNOTATION_BYTES, annotation_bytes

_ALLOCATION_FORMAT = 1
_TOUCHED_BYTES = 32
_WATCH_SECONDS = 0.6


class Unbindable(Exception):
    """The pod can no longer be bound: it is deleted, terminating, finished or bound already."""


class SentBack(Unbindable):
    """The Binding is denied, so that the scheduler tries the worker's previous node."""


class BeyondCap(Unbindable):
    """No other node would help, so the scheduler is left to try again after its backoff."""


class Reservation(NamedTuple):
    """The Binding must have the entry's UID and version as preconditions, and carry the annotations."""

    entry: Occupant
    annotations: dict[str, str]


async def reserve(store: ClaimStore, pod: Pod | None, node: str) -> Reservation:
    """Raises DoesNotFit, Unbindable or ApiError. `pod` may be stale: the Binding's preconditions catch that."""
    if pod is None or pod.finished or pod.terminating:
        raise Unbindable("the pod is gone, or is being deleted")
    if pod.node:
        raise Unbindable(f"the pod is already bound to {pod.node}")
    cache = store.cache
    demand = enforced_demand(pod, cache.config.placement)
    if demand.forbidden:
        raise DoesNotFit(fit.FORBIDDEN)
    if not demand:
        return Reservation(pod.occupant(), {})
    if pod.annotation_bytes + _TOUCHED_BYTES > MAX_ANNOTATION_BYTES:  # Its entry could not be cancelled after a crash.
        raise DoesNotFit(fit.ANNOTATIONS_FULL)
    await require_room_under_cap(cache, pod)
    await release_predecessor(store, pod)
    if pod.nominated == node and isinstance(check_fit(cache, pod, node), Unschedulable):
        with suppress(DoesNotFit):
            await forget_deleted_pods(store, node)
    await cancel_failing_rivals(store, pod, node)
    entry = await store.add_entry(pod, node)
    annotations = allocation_keys(cache, pod, node, entry.nic) if entry.mbps else {}
    # The API server does not check the size when it copies them, and would then reject every update of the pod.
    if pod.annotation_bytes + annotation_bytes(annotations) > MAX_ANNOTATION_BYTES:
        raise DoesNotFit(fit.ANNOTATIONS_FULL)
    return Reservation(entry, annotations)


async def require_room_under_cap(cache: ClusterCache, pod: Pod) -> None:
    """Raises BeyondCap. Call it before anything that gains the pod a node: a nomination, a volume or a preemption."""
    if not cache.caps(pod.namespace) or not enforced_demand(pod, cache.config.placement).placement:
        return
    await cache.wait_for_watch(lambda: pod.uid in cache.pods, _WATCH_SECONDS)
    if pod.uid not in cache.pods:
        raise BeyondCap("its namespace has a cap, and Berth's watch has not shown the pod yet")
    if cause := why_beyond_cap(cache, pod):
        raise BeyondCap(cause)


async def reserve_only_here(store: ClaimStore, pod: Pod, node: str, read_first: bool) -> Reservation:
    """Like `reserve`, for a Binding that someone else posts. First remove the pod's entries from earlier Bindings.

    Berth is not told when such a Binding fails, and anyone can send a made-up one. With one entry for each pod,
    neither can block more than one node.
    """
    cache = store.cache
    earlier = {
        other: [entry for entry in cache.claims[other].entries if entry.uid == pod.uid]
        for other in cache.reserved_nodes.get(pod.uid, ())
    }
    for other, entries in earlier.items():
        # An entry on this node can be reused if it is still valid. One elsewhere is made obsolete now.
        await release(store, other, entries, overdue=entries if other != node else ())
    current = await store.read_pod(pod.namespace, pod.name, pod.uid) if earlier or read_first else pod
    return await reserve(store, current, node)


def allocation_keys(cache: ClusterCache, pod: Pod, node: str, nic_id: str) -> dict[str, str]:
    """Katalyst's six keys, as far as the inventory has their values, and berth.dev/allocation.

    The API server copies them from the Binding to the pod.
    """
    network = cache.config.network
    interface = next((nic.interface for nic in cache.inventory(node).nics if nic.id == nic_id), None)
    if interface is None:  # The NIC was removed after the entry was written.
        raise DoesNotFit(fit.NO_ROOM)
    record = {"v": _ALLOCATION_FORMAT, "nic": nic_id, "mbps": pod.demand.mbps, "attributes": dict(pod.attributes)}
    annotations = {
        network.nic_name_allocation_anno_key: interface.name,
        network.class_id_allocation_anno_key: str(pod.class_id),
        keys.ALLOCATION: orjson.dumps(record).decode(),
    }
    if pod.main_mbps:  # As in Katalyst, this key is the main container's request.
        annotations[network.bandwidth_allocation_anno_key] = str(pod.main_mbps)
    if interface.ipv4 is not None:
        annotations[network.ipv4_allocation_anno_key] = ",".join(interface.ipv4)
        annotations[network.ipv6_allocation_anno_key] = ",".join(interface.ipv6 or ())
    if interface.netns and interface.netns_path:
        annotations[network.ns_path_allocation_anno_key] = interface.netns_path
    return annotations
