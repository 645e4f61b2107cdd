"""Where each StatefulSet worker last ran, and for how long that is remembered."""

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.indexes import discard
from webhook.cluster.pods import Pod
from webhook.domain.bounded import drop_oldest
from webhook.domain.claims import Claim
from webhook.domain.departures import Departure, is_remembered
from webhook.domain.fit import Occupant

_SKEW_SECONDS = 5
_MAX_REMOVED = 1024


def workers_named(claim: Claim | None) -> set[str]:
    if claim is None:
        return set()
    return {entry.title for entry in claim.entries if entry.placement} | {each.title for each in claim.departures}


class WorkerIndex:
    """StatefulSets' workers by namespace and name, which a replacement shares with the pod that it replaces."""

    def __init__(self, cache: ClusterCache) -> None:
        self.nodes: dict[str, tuple[str, ...]] = {}  # Those whose claims have an entry or a departure for it.
        self.pending: dict[str, dict[str, Pod]] = {}  # Then by UID.
        self.removed: dict[str, Pod] = {}  # By UID: the last ones to leave the cache.
        cache.subscribe(kinds.LEASE, self._replace_claim)
        cache.subscribe(kinds.POD, self._replace_pod)

    def _replace_claim(self, node: str, old: Claim | None, new: Claim | None) -> None:
        before, after = workers_named(old), workers_named(new)
        for title in before - after:
            if others := tuple(other for other in self.nodes.pop(title) if other != node):
                self.nodes[title] = others
        for title in after - before:
            self.nodes[title] = (*self.nodes.get(title, ()), node)

    def _replace_pod(self, uid: str, old: Pod | None, new: Pod | None) -> None:
        if old and old.owner:
            discard(self.pending, old.title, uid)
            if new is None:
                self.removed[uid] = old
                drop_oldest(self.removed, _MAX_REMOVED)
        if new and new.owner and not new.node and not new.terminating:
            self.pending.setdefault(new.title, {})[uid] = new


def previous_node_of(cache: ClusterCache, pod: Pod) -> str:
    return previous_node(cache, pod.title, pod.uid) if pod.owner else ""


def previous_node(cache: ClusterCache, title: str, uid: str = "") -> str:
    """Where the pod before this one ran, or "". A pod is often recreated before its claim entry is released."""
    if title not in cache.index(WorkerIndex).nodes:
        return ""
    for node, entry in entries_named(cache, title):
        if entry.uid != uid:
            return node
    node, departure = last_departure(cache, title)
    return node if departure and is_remembered(departure, cache.clock.wall()) else ""


def entries_named(cache: ClusterCache, title: str) -> list[tuple[str, Occupant]]:
    nodes = cache.index(WorkerIndex).nodes.get(title, ())
    return [(node, entry) for node in nodes for entry in cache.claims[node].entries if entry.title == title]


def last_departure(cache: ClusterCache, title: str) -> tuple[str, Departure | None]:
    nodes = cache.index(WorkerIndex).nodes.get(title, ())
    found = [(node, each) for node in nodes for each in cache.claims[node].departures if each.title == title]
    soon = cache.clock.wall() + _SKEW_SECONDS  # Stored departures may have no turn. A future time then ranks last.
    return max(found, key=lambda pair: (pair[1].turn, pair[1].left <= soon, pair[1].left)) if found else ("", None)


def replacement_of(cache: ClusterCache, departure: Departure) -> Pod | None:
    """The pending pod that has the worker's name now."""
    pods = cache.index(WorkerIndex).pending.get(departure.title, {}).values()
    return next((pod for pod in pods if pod.uid != departure.uid), None)
