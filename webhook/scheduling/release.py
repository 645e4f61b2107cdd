"""Drops claim entries, and only on proof: a live read made after the entry was seen."""

from collections.abc import Iterable

from webhook.cluster import kinds
from webhook.cluster.errors import ApiError
from webhook.cluster.records import Pod
from webhook.domain.fit import Occupant
from webhook.scheduling.ledger import Ledger


def is_dead(entry: Occupant, node: str, pod: Pod | None) -> bool:
    """Whether the entry's pod is not on the node, and its Binding can no longer succeed."""
    if pod is None or pod.finished:
        return True
    return pod.node != node if pod.node else pod.version != entry.version


async def release(ledger: Ledger, node: str, entries: Iterable[Occupant], overdue: Iterable[Occupant] = ()) -> None:
    """Drop those of the entries that are dead. An overdue one whose pod still waits is first made so."""
    dead = []
    abandoned = set(overdue)
    for entry in entries:
        pod = await ledger.read_pod(entry.namespace, entry.name, entry.uid)
        if pod and not pod.node and not is_dead(entry, node, pod) and entry in abandoned:
            try:
                await ledger.store.touch(entry)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            pod = await ledger.read_pod(entry.namespace, entry.name, entry.uid)
        if is_dead(entry, node, pod):
            dead.append(entry)
    await ledger.drop(node, dead)


async def catch_up(ledger: Ledger, node: str) -> None:
    """Forget a node's occupants that are gone, without waiting for the watch.

    The scheduler may see its victims leave before we do. Refused the node that it won, it would evict again.
    """
    view = ledger.view
    claim = view.claims.get(node)
    if claim and claim.entries:
        await release(ledger, node, claim.entries)
    for seen in list(view.bound.get(node, {}).values()):
        pod = await ledger.read_pod(seen.namespace, seen.name, seen.uid)
        if pod is None or pod.finished:
            view.put(kinds.POD, seen.uid, None)
