"""Where each StatefulSet worker last ran, and for how long that is remembered."""

from collections.abc import Iterable

from webhook.cluster.cache import ClusterCache
from webhook.cluster.pods import Pod
from webhook.domain.departures import Departure
from webhook.domain.fit import Occupant

REMEMBER_SECONDS = 7 * 24 * 3600
MAX_ON_A_NODE = 64
_SKEW_SECONDS = 5


def previous_node(cache: ClusterCache, title: str, uid: str = "") -> str:
    """Where the pod before this one ran, or "". A pod is often recreated before its claim entry is released."""
    if title not in cache.worker_nodes:
        return ""
    for node, entry in entries_named(cache, title):
        if entry.uid != uid:
            return node
    node, departure = last_departure(cache, title)
    return node if departure and _is_remembered(departure, cache.clock.wall()) else ""


def entries_named(cache: ClusterCache, title: str) -> list[tuple[str, Occupant]]:
    nodes = cache.worker_nodes.get(title, ())
    return [(node, entry) for node in nodes for entry in cache.claims[node].entries if entry.title == title]


def last_departure(cache: ClusterCache, title: str) -> tuple[str, Departure | None]:
    nodes = cache.worker_nodes.get(title, ())
    found = [(node, each) for node in nodes for each in cache.claims[node].departures if each.title == title]
    soon = cache.clock.wall() + _SKEW_SECONDS  # Stored departures may have no turn. A future time then ranks last.
    return max(found, key=lambda pair: (pair[1].turn, pair[1].left <= soon, pair[1].left)) if found else ("", None)


def recent(departures: Iterable[Departure], now: float) -> tuple[Departure, ...]:
    """The ones to keep: the last for each name, and none that is too old."""
    by_title = {each.title: each for each in departures if _is_remembered(each, now)}
    return tuple(sorted(by_title.values(), key=lambda each: each.left)[-MAX_ON_A_NODE:])


def _is_remembered(departure: Departure, now: float) -> bool:
    return departure.tied or now - departure.left < REMEMBER_SECONDS


def replacement_of(cache: ClusterCache, departure: Departure) -> Pod | None:
    """The pending pod that has the worker's name now."""
    pods = cache.pending_workers.get(departure.title, {}).values()
    return next((pod for pod in pods if pod.uid != departure.uid), None)
