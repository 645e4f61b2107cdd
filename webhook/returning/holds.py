"""When a hold starts, and how long it lasts. A hold keeps a worker's room on its node for its replacement."""

from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from webhook.apiserver import kinds
from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError
from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import Caps, was_waiting_at
from webhook.cluster.indexes import discard
from webhook.cluster.nodes import Node
from webhook.cluster.pods import Pod
from webhook.cluster.volumes import allow_only
from webhook.config.model import PlacementConfig
from webhook.domain.claims import Claim
from webhook.domain.departures import Departure
from webhook.domain.fit import Occupant
from webhook.domain.volumes import lasting_pvcs
from webhook.returning.departures import WorkerIndex, entries_named, last_departure, replacement_of
from webhook.returning.ordinals import wants_pod

BIND_SECONDS = 15  # What a worker gets at least, once its wait for the node has ended.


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
    )._replace(turn=before.turn + 1 if before else 1, requests=known.requests if known else ())
    if not until:
        return departure
    with suppress(ApiError):  # `HoldRecorder` and `VolumeTies` ask again.
        statefulset = await client.read_statefulset(*departure.statefulset)
        if not wants_pod(statefulset, entry.name):
            return departure._replace(until=0)
        # Noted now, since an outage of the API server could outlast the hold.
        pvcs = lasting_pvcs(statefulset, entry.name)
        return departure._replace(tied=await allow_only(cache, client, entry.namespace, pvcs, node))
    return departure


def _longest(placement: PlacementConfig) -> int:
    return max(placement.hold_seconds, placement.wait_for_node_seconds)


def _is_out_of_service(node: Node | None) -> bool:
    return node is not None and (
        node.unready or any(each.key.startswith("node.kubernetes.io/") for each in node.taints)
    )


def _came_after(time: float, pod: Pod) -> bool:
    return not was_waiting_at(pod, time)


class Holds:
    """Keeps the holds up to date as claims and workers change. Register it before the cache is filled."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache, self._caps, self._workers = cache, cache.index(Caps), cache.index(WorkerIndex)
        self.by_node: dict[str, tuple[Departure, ...]] = {}
        self.wanted: dict[str, tuple[Departure, ...]] = {}  # The same, with those that are beyond a cap.
        self.expired: set[str] = set()  # Nodes on which a hold has ended, which their claims may not say yet.
        self.started = 0.0  # When this replica started. It stays 0 in a command.
        self._wanted_in: dict[str, dict[str, tuple[str, Departure]]] = {}  # By namespace, then UID. With the node.
        self._beyond_cap: dict[str, set[str]] = {}  # UIDs by namespace.
        self._caps.places_kept = self.places_kept
        cache.count_holds(self.by_node)
        cache.subscribe(kinds.LEASE, self._on_claim)
        cache.subscribe(kinds.POD, self._on_pod)
        cache.subscribe(kinds.QUOTA, lambda key, *_: self._publish(self._apply_cap(key[0])))
        cache.on_sync(lambda: self._publish([node for each in self._wanted_in for node in self._apply_cap(each)]))

    def places_kept(self, namespace: str) -> dict[str, float]:
        """By title, when each worker left that has a hold, or is about to get one."""
        cache, beyond = self._cache, self._beyond_cap.get(namespace, ())
        removed = self._workers.removed.values() if cache.config.placement.hold_seconds else ()
        leaving = (
            pod for pod in removed if pod.namespace == namespace and pod.node in cache.reserved_nodes.get(pod.uid, ())
        )
        held = (hold for uid, (_, hold) in self._wanted_in.get(namespace, {}).items() if uid not in beyond)
        now = cache.clock.wall()
        return {pod.title: now for pod in leaving} | {hold.title: hold.left for hold in held}

    def _on_claim(self, node: str, _old: Claim | None, _new: Claim | None) -> None:
        workers = self._workers
        self.refresh({node, *(other for title in workers.last_titles for other in workers.nodes.get(title, ()))})

    def _on_pod(self, _uid: str, old: Pod, new: Pod | None) -> None:
        pod = new or old
        if pod.owner:
            self.refresh(self._workers.nodes.get(pod.title, ()))
        if pod.demand.placement and pod.namespace in self._wanted_in:
            self._publish(self._apply_cap(pod.namespace))

    def refresh(self, nodes: Iterable[str]) -> None:
        cache, nodes, namespaces = self._cache, list(nodes), set()
        for node in nodes:
            holds = (self._as_hold(node, each) for each in self._workers.departures(node))
            before, wanted = self.wanted.pop(node, ()), tuple(each for each in holds if _is_held(cache, node, each))
            for hold in before:
                discard(self._wanted_in, hold.namespace, hold.uid)
            for hold in wanted:
                self._wanted_in.setdefault(hold.namespace, {})[hold.uid] = node, hold
            if wanted:
                self.wanted[node] = wanted
            if self.started and len(wanted) < len(before):
                self.expired.add(node)
            namespaces |= {hold.namespace for hold in (*before, *wanted)}
        self._publish({*nodes, *(node for namespace in namespaces for node in self._apply_cap(namespace))})

    def _apply_cap(self, namespace: str) -> list[str]:
        """Returns the nodes on which that has changed a hold.

        Bound workers go first, then holds whose replacements exist, then the others, latest first. Those others also
        give way to workers that were created since they began.
        """
        cache, caps, holds = self._cache, self._caps, self._wanted_in.get(namespace, {})
        if not cache.synced:  # Otherwise each pod of the first listing would have all holds ranked again.
            return []
        cap, beyond = caps.limit(namespace), set()
        if cap is not None and holds and caps.workers[namespace] + len(holds) > cap:
            titles = {hold.title for _, hold in holds.values()}
            others = [each for each in caps.pending.get(namespace, {}).values() if each.title not in titles]
            waiting = [each for each in others if each.uid not in cache.reserved_nodes and not each.terminating]
            # A watch that lags may still show the pod that left.
            taken = caps.bound(namespace) - sum(uid in cache.pods for uid in holds)
            taken += sum(each.uid in cache.reserved_nodes for each in others)
            ranked = ((replacement_of(cache, hold) is not None, hold.left, uid) for uid, (_, hold) in holds.items())
            waiting.sort(key=lambda each: each.created)
            for is_replaced, left, uid in sorted(ranked, reverse=True):
                older = bisect_left(waiting, True, key=partial(_came_after, left))
                if taken + (0 if is_replaced else len(waiting) - older) < cap:
                    taken += 1
                else:
                    beyond.add(uid)
        changed = beyond ^ self._beyond_cap.pop(namespace, set())
        if beyond:
            self._beyond_cap[namespace] = beyond
        return [holds[uid][0] for uid in changed if uid in holds]

    def _publish(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            wanted = self.wanted.get(node, ())
            holds = tuple(hold for hold in wanted if hold.uid not in self._beyond_cap.get(hold.namespace, ()))
            if holds != self.by_node.get(node, ()):
                self.by_node[node] = holds
                if not holds:
                    del self.by_node[node]
                self._cache.node_changed(node)

    def after_an_outage(self, departure: Departure) -> Departure:
        """A running replica records the end of each hold. One that ended unrecorded starts anew with this replica."""
        until = self.started + self._cache.config.placement.hold_seconds
        if departure.since < self.started and 0 < departure.until < min(until, self.started + BIND_SECONDS):
            return departure._replace(until=until, renewed=self.started)
        return departure

    def _as_hold(self, node: str, departure: Departure) -> Departure:
        """With the end and the size that its hold has now."""
        cache, departure = self._cache, self.after_an_outage(departure)
        placement, since = cache.config.placement, departure.since
        longest = max(_longest(placement), BIND_SECONDS * bool(departure.renewed))
        # A wrong clock cannot make it last for long.
        until = min(departure.until, since + longest) * (since - longest < cache.clock.wall())
        pod, found = replacement_of(cache, departure), cache.nodes.get(node)
        if placement.observes(departure.namespace):
            return departure._replace(until=until, tied=False)
        if pod is None:
            return departure._replace(until=until)
        if found and pod.selection.mismatch(node, found.labels):
            return departure._replace(until=0, tied=False)
        if placement.wait_for_node_seconds and pod.has_wait_gate and pod.created and not pod.let_go:
            until = max(until, pod.created + placement.wait_for_node_seconds + BIND_SECONDS)
        # Quotas have counted the replacement, and not what its predecessor had.
        priority = min(departure.priority, pod.priority)
        return departure._replace(until=until, mbps=pod.demand.mbps, requests=pod.requests, priority=priority)


def with_holds(cache: ClusterCache) -> ClusterCache:
    cache.index(Holds)
    return cache


def _is_held(cache: ClusterCache, node: str, hold: Departure) -> bool:
    """A hold also ends, with no write, once the replacement has an entry anywhere."""
    return (
        (hold.tied or cache.clock.wall() < hold.until)
        and not entries_named(cache, hold.title)
        and last_departure(cache, hold.title)[0] == node
    )
