"""Removes claim entries. Each removal needs a live read of the pod, made after the entry was seen."""

from collections.abc import Collection, Iterable

from webhook.claims.store import ClaimStore
from webhook.cluster import kinds
from webhook.cluster.errors import ApiError
from webhook.cluster.records import Pod
from webhook.domain.fit import Occupant


def is_obsolete(entry: Occupant, node: str, pod: Pod | None) -> bool:
    """Whether the entry's pod is not running on the node, and the entry's Binding can no longer succeed."""
    if pod is None or pod.finished:
        return True
    return pod.node != node if pod.node else pod.version != entry.version


async def release(
    store: ClaimStore, node: str, entries: Iterable[Occupant], overdue: Collection[Occupant] = ()
) -> None:
    """Remove those of the entries that are obsolete.

    If an `overdue` entry's pod is still pending, bump its resourceVersion first, so that its Binding cannot succeed.
    """
    obsolete = []
    for entry in entries:
        pod = await store.read_pod(entry.namespace, entry.name, entry.uid)
        if pod and not pod.node and not is_obsolete(entry, node, pod) and entry in overdue:
            try:
                await store.client.bump_version(entry)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            pod = await store.read_pod(entry.namespace, entry.name, entry.uid)
        if is_obsolete(entry, node, pod):
            obsolete.append(entry)
    await store.remove_entries(node, obsolete)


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
