"""When a hold starts, and how long it lasts. A hold keeps a worker's room on its node for its replacement."""

from collections.abc import Iterable
from contextlib import suppress

from webhook.apiserver import kinds
from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError
from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import Caps, why_beyond_cap
from webhook.cluster.nodes import Node
from webhook.cluster.pods import Pod
from webhook.config.model import PlacementConfig
from webhook.domain import keys
from webhook.domain.claims import Claim
from webhook.domain.departures import Departure
from webhook.domain.fit import Occupant
from webhook.domain.objects import Json, dig
from webhook.returning.departures import WorkerIndex, entries_named, last_departure, replacement_of, workers_named

_BIND_SECONDS = 15  # For a worker whose node comes back at the very end of its wait.


async def departure_of(cache: ClusterCache, client: ClusterClient, node: str, entry: Occupant) -> Departure | None:
    """What to record for an entry whose pod is gone. None unless it was a StatefulSet's worker that ran on the node.

    There is a hold only if the StatefulSet still wants the pod.
    """
    # A stored entry may lack the owner and the priority, so prefer the cached pod.
    removed = cache.index(WorkerIndex).removed.get(entry.uid)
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


class Holds:
    """Keeps the holds up to date as claims and workers change. Register it before the cache is filled."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache, self._caps, self._workers = cache, cache.index(Caps), cache.index(WorkerIndex)
        self.by_node: dict[str, tuple[Departure, ...]] = {}
        self.wanted: dict[str, tuple[Departure, ...]] = {}  # The same, with those that are beyond a cap.
        cache.count_holds(self.by_node)
        cache.subscribe(kinds.LEASE, self._on_claim)
        cache.subscribe(kinds.POD, self._on_pod)
        cache.subscribe(kinds.QUOTA, lambda *_: self._apply_caps(self.wanted))

    def _on_claim(self, node: str, old: Claim | None, new: Claim | None) -> None:
        titles = workers_named(old) | workers_named(new)
        self.refresh({node, *(other for title in titles for other in self._workers.nodes.get(title, ()))})

    def _on_pod(self, _uid: str, old: Pod, new: Pod | None) -> None:
        pod = new or old
        if pod.owner:
            self.refresh(self._workers.nodes.get(pod.title, ()))
        if pod.demand.placement and self.wanted and self._caps.of(pod.namespace):
            self._apply_caps(self.wanted)

    def refresh(self, nodes: Iterable[str]) -> None:
        cache, nodes, is_capped = self._cache, list(nodes), False
        for node in nodes:
            claim = cache.claims.get(node)
            holds = (_as_hold(cache, node, each) for each in (claim.departures if claim else ()))
            wanted = tuple(each for each in holds if _is_held(cache, node, each))
            is_capped |= any(self._caps.of(each.namespace) for each in (*wanted, *self.wanted.pop(node, ())))
            if wanted:
                self.wanted[node] = wanted
        if is_capped:
            self._apply_caps({*nodes, *self.wanted})
        else:
            for node in nodes:
                self._set(node, self.wanted.get(node, ()))

    def _apply_caps(self, nodes: Iterable[str]) -> None:
        """A quota counts a hold's replacement once it exists. Other holds share the rest of the cap, latest first."""
        cache, beyond = self._cache, set()
        room: dict[str, int | None] = {}
        everywhere = (hold for holds in self.wanted.values() for hold in holds)
        for hold in sorted(everywhere, key=lambda hold: (hold.left, hold.uid), reverse=True):
            if hold.namespace not in room:
                cap = self._caps.limit(hold.namespace)
                room[hold.namespace] = None if cap is None else cap - self._caps.workers[hold.namespace]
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
            self._set(node, tuple(hold for hold in self.wanted.get(node, ()) if hold.uid not in beyond))

    def _set(self, node: str, holds: tuple[Departure, ...]) -> None:
        if holds != self.by_node.get(node, ()):
            self.by_node[node] = holds
            if not holds:
                del self.by_node[node]
            self._cache.node_changed(node)


def with_holds(cache: ClusterCache) -> ClusterCache:
    cache.index(Holds)
    return cache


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
