"""Removes claim entries. Each removal needs a live read of the pod, made after the entry was seen."""

from collections.abc import Collection, Iterable

from webhook.apiserver import kinds
from webhook.apiserver.errors import ApiError
from webhook.claims.store import ClaimStore
from webhook.cluster.fit import check_fit
from webhook.cluster.pods import Pod
from webhook.domain.departures import Departure
from webhook.domain.fit import Occupant, Unschedulable

_WRITE_SECONDS = 0.5


def is_obsolete(entry: Occupant, node: str, pod: Pod | None) -> bool:
    """Whether the entry's pod is not running on the node, and the entry's Binding can no longer succeed."""
    if pod is None or pod.finished:
        return True
    return pod.node != node if pod.node else pod.version != entry.version


async def release(
    store: ClaimStore, node: str, entries: Iterable[Occupant], overdue: Collection[Occupant] = ()
) -> set[str]:
    """Remove those of the entries that are obsolete. Returns the UIDs of the pods that were found running on the node.

    If an `overdue` entry's pod is still pending, bump its resourceVersion first, so that its Binding cannot succeed.
    Entries are removed as it goes along, so that an error or a timeout loses little.
    """
    clock = store.cache.clock
    obsolete: list[Occupant] = []
    departed: list[Departure] = []
    running, last_write = set(), clock.now()
    for entry in entries:
        try:
            pod = await _read_after_cancelling(store, node, entry, cancel=entry in overdue)
        except ApiError:
            await store.remove_entries(node, obsolete, departed)
            raise
        if is_obsolete(entry, node, pod):
            obsolete.append(entry)
            if (pod is None or pod.finished) and (departure := await store.departure_of(node, entry)):
                departed.append(departure)
        elif pod and pod.node:
            running.add(pod.uid)
        if clock.now() - last_write >= _WRITE_SECONDS:
            await store.remove_entries(node, obsolete, departed)
            obsolete, departed, last_write = [], [], clock.now()
    await store.remove_entries(node, obsolete, departed)
    return running


async def cancel_failing_rivals(store: ClaimStore, pod: Pod, node: str) -> None:
    """Cancel the entries of pods whose Bindings fail for a cause other than Berth, if this pod's do not.

    Such a pod renews its entry with each retry, and could keep the node from this one for good.
    """

    def keeps_failing(other: Pod | None) -> bool:
        return other is not None and other.binding_failed and not other.refused

    claim, pending = store.cache.claims.get(node), store.cache.pending
    rivals = [entry for entry in (claim.entries if claim else ()) if keeps_failing(pending.get(entry.uid))]
    if rivals and not keeps_failing(pod) and isinstance(check_fit(store.cache, pod, node), Unschedulable):
        await release(store, node, rivals, overdue=rivals)


async def _read_after_cancelling(store: ClaimStore, node: str, entry: Occupant, cancel: bool) -> Pod | None:
    pod = await store.read_pod(entry.namespace, entry.name, entry.uid)
    if not cancel or pod is None or pod.node or is_obsolete(entry, node, pod):
        return pod
    try:
        await store.client.bump_version(entry)
    except ApiError as error:
        if error.status not in (404, 409):
            raise
    return await store.read_pod(entry.namespace, entry.name, entry.uid)


async def forget_deleted_pods(store: ClaimStore, node: str) -> None:
    """Read a node's occupants live, and drop those that are gone, without waiting for the watch.

    The scheduler can see its preemption victims leave before Berth does. If Berth then refused the node, the
    scheduler would evict more pods elsewhere.
    """
    cache = store.cache
    claim = cache.claims.get(node)
    if claim and claim.entries:
        await release(store, node, claim.entries)
    for cached in list(cache.bound.get(node, {}).values()):
        pod = await store.read_pod(cached.namespace, cached.name, cached.uid)
        if pod is None or pod.finished:
            cache.delete(kinds.POD, cached.uid)
