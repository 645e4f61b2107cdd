"""When a hold starts, and how long it lasts. A hold keeps a worker's room on its node for its replacement."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError
from webhook.cluster.cache import ClusterCache
from webhook.domain.departures import Departure
from webhook.domain.fit import Occupant
from webhook.domain.objects import Json, dig
from webhook.returning.departures import entries_named, last_departure


async def departure_of(cache: ClusterCache, client: ClusterClient, node: str, entry: Occupant) -> Departure | None:
    """What to record for an entry whose pod is gone. None unless it was a StatefulSet's worker that ran on the node.

    There is a hold only if the StatefulSet still wants the pod.
    """
    # The cached pod says more than an entry that an older Berth wrote.
    removed = cache.removed_workers.get(entry.uid)
    known = cache.pods.get(entry.uid) or removed
    owner, priority = (known.owner, known.priority) if known else (entry.owner, entry.priority)
    # A pod cached as pending may have been bound here since, unless the watch showed it deleted while pending.
    never_ran_here = known is not None and known.node != node and bool(known.node or removed)
    if not owner or not entry.placement or never_ran_here:
        return None
    now, placement = cache.clock.wall(), cache.config.placement
    until = now + placement.hold_seconds if placement.hold_seconds and not placement.observes(entry.namespace) else 0
    departure = Departure(
        entry.namespace, entry.name, entry.uid, owner, priority, entry.placement, entry.mbps, entry.nic, now, until
    )
    with suppress(ApiError):  # The tracker asks again.
        if until and not wants_pod(await client.read_statefulset(*departure.statefulset), entry.name):
            return departure._replace(until=0)
    return departure


def with_holds(cache: ClusterCache) -> ClusterCache:
    """Make an empty cache keep its table of holds up to date as claims change."""
    cache.on_claim_change(partial(refresh_holds, cache))
    return cache


def refresh_holds(cache: ClusterCache, nodes: Iterable[str]) -> None:
    seconds = cache.config.placement.hold_seconds
    for node in nodes:
        claim = cache.claims.get(node)
        capped = (d._replace(until=min(d.until, d.left + seconds)) for d in (claim.departures if claim else ()))
        cache.set_holds(node, tuple(each for each in capped if _is_held(cache, node, each)))


def _is_held(cache: ClusterCache, node: str, departure: Departure) -> bool:
    """A hold also ends, with no write, once the replacement has an entry anywhere."""
    seconds = cache.config.placement.hold_seconds
    return (
        departure.left - seconds < cache.clock.wall() < departure.until  # A wrong clock cannot make it last for long.
        and seconds > 0
        and not entries_named(cache, departure.title)
        and last_departure(cache, departure.title)[0] == node
    )


def wants_pod(statefulset: Json | None, name: str) -> bool:
    """Whether the StatefulSet's controller will create a pod with this name."""
    if statefulset is None or dig(statefulset, "metadata", "deletionTimestamp"):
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
