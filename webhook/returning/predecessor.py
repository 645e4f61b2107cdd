"""Clears away the pod that a recreated worker replaces, without waiting for the collector or the watch."""

from webhook.apiserver import kinds
from webhook.claims.release import release
from webhook.claims.store import ClaimStore
from webhook.cluster.pods import Pod
from webhook.returning.departures import entries_named, previous_node_of


async def release_predecessor(store: ClaimStore, pod: Pod) -> None:
    """Release the entries of an earlier pod with this name now, or they would keep this one off that node."""
    cache = store.cache
    for node, entry in entries_named(cache, pod.title) if pod.owner else ():
        if entry.uid != pod.uid:
            await release(store, node, [entry])
    node = previous_node_of(cache, pod)
    for other in [each for each in cache.bound.get(node, {}).values() if each.title == pod.title]:
        if other.uid != pod.uid and await store.read_pod(other.namespace, other.name, other.uid) is None:
            cache.delete(kinds.POD, other.uid)
