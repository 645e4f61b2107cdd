"""When a hold starts, and how long it lasts. A hold keeps a worker's room on its node for its replacement."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError
from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import why_beyond_cap
from webhook.cluster.nodes import Node
from webhook.cluster.pods import Pod
from webhook.config.model import PlacementConfig
from webhook.domain import keys
from webhook.domain.departures import Departure
from webhook.domain.fit import Occupant
from webhook.domain.objects import Json, dig
from webhook.returning.departures import entries_named, last_departure, replacement_of

_BIND_SECONDS = 15  # For a worker whose node comes back at the very end of its wait.


async def departure_of(cache: ClusterCache, client: ClusterClient, node: str, entry: Occupant) -> Departure | None:
    """What to record for an entry whose pod is gone. None unless it was a StatefulSet's worker that ran on the node.

    There is a hold only if the StatefulSet still wants the pod.
    """
    # A stored entry may lack the owner and the priority, so prefer the cached pod.
    removed = cache.removed_workers.get(entry.uid)
    known = cache.pods.get(entry.uid) or removed
    owner, priority = (known.owner, known.priority) if known else (entry.owner, entry.priority)
    # A pod cached as pending may have been bound here since, unless the watch showed it deleted while pending.
    never_ran_here = known is not None and known.node != node and bool(known.node or removed)
    if not owner or not entry.placement or never_ran_here:
        return None
    now, placement, (_, before) = cache.clock.wall(), cache.config.placement, last_departure(cache, entry.title)
    # With OrderedReady, the replacement of a drained worker may not even be created until another node is back.
    seconds = _longest(placement) if _is_out_of_service(cache.nodes.get(node)) else placement.hold_seconds
    until = now + seconds if seconds and not placement.observes(entry.namespace) else 0
    departure = Departure(
        entry.namespace, entry.name, entry.uid, owner, priority, entry.placement, entry.mbps, entry.nic, now, until
    )._replace(turn=before.turn + 1 if before else 1)
    with suppress(ApiError):  # The tracker asks again.
        if until and not wants_pod(await client.read_statefulset(*departure.statefulset), entry.name):
            return departure._replace(until=0)
    return departure


def _longest(placement: PlacementConfig) -> int:
    return max(placement.hold_seconds, placement.wait_for_node_seconds)


def _is_out_of_service(node: Node | None) -> bool:
    return node is not None and (
        node.unready or any(each.key.startswith("node.kubernetes.io/") for each in node.taints)
    )


def with_holds(cache: ClusterCache) -> ClusterCache:
    """Make an empty cache keep its table of holds up to date as claims and workers change."""

    def on_pod(pod: Pod) -> None:
        if pod.owner:
            refresh_holds(cache, cache.worker_nodes.get(pod.title, ()))
        if pod.demand.placement and cache.wanted_holds and cache.caps(pod.namespace):
            _apply_caps(cache, list(cache.wanted_holds))

    cache.on_claim_change(partial(refresh_holds, cache))
    cache.on_cap_change(lambda: _apply_caps(cache, list(cache.wanted_holds)))
    cache.on_pod_updated(on_pod)
    cache.on_pod_removed(on_pod)
    return cache


def refresh_holds(cache: ClusterCache, nodes: Iterable[str]) -> None:
    nodes, is_capped = list(nodes), False
    for node in nodes:
        claim = cache.claims.get(node)
        holds = (_as_hold(cache, node, each) for each in (claim.departures if claim else ()))
        wanted = tuple(each for each in holds if _is_held(cache, node, each))
        is_capped |= any(cache.caps(each.namespace) for each in (*wanted, *cache.wanted_holds.get(node, ())))
        cache.set_wanted_holds(node, wanted)
    if is_capped:
        _apply_caps(cache, {*nodes, *cache.wanted_holds})
    else:
        for node in nodes:
            cache.set_holds(node, cache.wanted_holds.get(node, ()))


def _apply_caps(cache: ClusterCache, nodes: Iterable[str]) -> None:
    """A quota counts a hold's replacement once it exists. Other holds share the rest of the cap, latest first."""
    room: dict[str, int | None] = {}
    beyond = set()
    everywhere = (hold for holds in cache.wanted_holds.values() for hold in holds)
    for hold in sorted(everywhere, key=lambda hold: (hold.left, hold.uid), reverse=True):
        if hold.namespace not in room:
            cap = cache.cap(hold.namespace)
            room[hold.namespace] = None if cap is None else cap - cache.workers.get(hold.namespace, 0)
        left = room[hold.namespace]
        if left is None:
            continue
        if replacement := replacement_of(cache, hold):
            if why_beyond_cap(cache, replacement):
                beyond.add(hold.uid)
        elif hold.uid not in cache.pods:  # A watch that lags may still show the pod that left.
            room[hold.namespace] = left - 1
            if left < 1:
                beyond.add(hold.uid)
    for node in nodes:
        cache.set_holds(node, tuple(hold for hold in cache.wanted_holds.get(node, ()) if hold.uid not in beyond))


def _as_hold(cache: ClusterCache, node: str, departure: Departure) -> Departure:
    """The departure with the end that its hold has now. `tied` is left set only while the replacement waits."""
    placement, longest = cache.config.placement, _longest(cache.config.placement)
    # A wrong clock cannot make it last for long.
    until = min(departure.until, departure.left + longest) * (departure.left - longest < cache.clock.wall())
    pod, found = replacement_of(cache, departure), cache.nodes.get(node)
    if pod is None or placement.observes(departure.namespace):
        return departure._replace(until=until, tied=False)
    if found and pod.selection.mismatch(node, found.labels):
        return departure._replace(until=0, tied=False)
    if placement.wait_for_node_seconds and pod.created and not pod.let_go:
        until = max(until, pod.created + placement.wait_for_node_seconds + _BIND_SECONDS)
    return departure._replace(until=until)


def _is_held(cache: ClusterCache, node: str, hold: Departure) -> bool:
    """A hold also ends, with no write, once the replacement has an entry anywhere."""
    return (
        (hold.tied or cache.clock.wall() < hold.until)
        and not entries_named(cache, hold.title)
        and last_departure(cache, hold.title)[0] == node
    )


def wants_pod(statefulset: Json | None, name: str) -> bool:
    """Whether the StatefulSet's controller will create a worker with this name."""
    spec = (statefulset or {}).get("spec") or {}
    is_workers = "template" not in spec or dig(spec, "template", "metadata", "labels", keys.DATASET) is not None
    return statefulset is not None and is_workers and wants_ordinal(statefulset, name)


def wants_ordinal(statefulset: Json, name: str) -> bool:
    """Whether a pod with this name is one of the StatefulSet's replicas."""
    if dig(statefulset, "metadata", "deletionTimestamp"):
        return False
    spec = statefulset.get("spec") or {}
    try:
        ordinal, start = int(name.rpartition("-")[2]), int(dig(spec, "ordinals", "start") or 0)
        # An Advanced StatefulSet can skip ordinals, given as numbers or as ranges such as "3-5".
        ranges = [[int(end) for end in str(each).split("-")] for each in spec.get("reserveOrdinals") or ()]
        position, next_ordinal = ordinal - start, start
        for first, last in sorted((each[0], each[-1]) for each in ranges):
            if first <= ordinal <= last:
                return False
            if last < ordinal and last >= next_ordinal:
                position -= last - max(first, next_ordinal) + 1
                next_ordinal = last + 1
        return 0 <= position < int(1 if spec.get("replicas") is None else spec["replicas"])
    except (ValueError, TypeError):
        return False
