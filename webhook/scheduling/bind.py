"""Bind: claim the node, then post a Binding that holds only for the version of the pod that was claimed."""

from contextlib import suppress
from typing import NamedTuple

from webhook.cluster.errors import ApiError
from webhook.cluster.records import Pod
from webhook.domain.fit import Occupant
from webhook.scheduling.allocation import allocation_keys
from webhook.scheduling.filter import misfit_on
from webhook.scheduling.ledger import MAX_ATTEMPTS, Ledger, NoRoom
from webhook.scheduling.policy import barred, demand_of
from webhook.scheduling.release import catch_up, is_dead, release


class BindRequest(NamedTuple):
    namespace: str
    name: str
    uid: str
    node: str


class Unbindable(Exception):
    """The pod is past being bound to this node."""


async def bind(ledger: Ledger, request: BindRequest, known: Pod | None) -> None:
    """Raises NoRoom, Unbindable or ApiError. `known` may be stale; the preconditions catch that."""
    node, pod, entry = request.node, known, None
    claim = ledger.view.claims.get(node)
    if earlier := [other for other in (claim.entries if claim else ()) if other.uid == request.uid]:
        await release(ledger, node, earlier)
    must_read = pod is None or bool(earlier)
    for attempt in range(MAX_ATTEMPTS):
        try:
            if must_read:
                pod = await ledger.read_pod(request.namespace, request.name, request.uid)
                if entry and is_dead(entry, node, pod):
                    await ledger.drop(node, [entry])
            if pod and pod.node == node:
                return None  # A repeated call, or our own Binding, whose answer was lost.
            pod = _bindable(pod)
            entry = await _claim(ledger, pod, node)
            annotations = allocation_keys(ledger.view, pod, node, entry.nic) if entry and entry.mbps else {}
            return await ledger.store.bind(entry or pod.occupant(), node, annotations)
        except ApiError as error:
            if not (error.passing or (error.status == 404 and not attempt)) or attempt == MAX_ATTEMPTS - 1:
                raise
            must_read = True
            await ledger.pause(attempt, error)


def _bindable(pod: Pod | None) -> Pod:
    if pod is None or pod.finished or pod.terminating:
        raise Unbindable("the pod is gone, or going")
    if pod.node:
        raise Unbindable(f"the pod is already bound to {pod.node}")
    return pod


async def _claim(ledger: Ledger, pod: Pod, node: str) -> Occupant | None:
    config = ledger.view.config
    if misfit := barred(pod, config):
        raise NoRoom(misfit)
    if not demand_of(pod, config):
        return None
    if pod.nominated == node and misfit_on(ledger.view, pod, node):
        with suppress(NoRoom):
            await catch_up(ledger, node)
    return await ledger.reserve(pod, node)
