"""Where each StatefulSet worker last ran, and for how long that is remembered."""

from itertools import takewhile

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.fit import check_fit
from webhook.cluster.indexes import discard
from webhook.cluster.pods import Pod
from webhook.domain.bounded import drop_oldest
from webhook.domain.claims import Claim
from webhook.domain.departures import Departure, is_remembered
from webhook.domain.fit import Occupant, Unschedulable

_SKEW_SECONDS = 5
_MAX_REMOVED = 1024


class WorkerIndex:
    """StatefulSets' workers by namespace and name, which a replacement shares with the pod that it replaces."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.lost: dict[str, tuple[Departure, ...]] = {}  # By node: those of a deleted claim, until it has them again.
        self.last_titles: set[str] = set()  # Those in the claim that changed last, before and after.
        self.nodes: dict[str, tuple[str, ...]] = {}  # Those whose claims have an entry or a departure for it.
        self.pending: dict[str, dict[str, Pod]] = {}  # Then by UID.
        self.removed: dict[str, Pod] = {}  # By UID: the last ones to leave the cache.
        cache.subscribe(kinds.LEASE, self._replace_claim)
        cache.subscribe(kinds.POD, self._replace_pod)

    def _replace_claim(self, node: str, old: Claim | None, new: Claim | None) -> None:
        before, lost = self._titles(node, old), self.lost.pop(node, ())
        if old and (new is None or new.uid != old.uid or new.fault):
            lost += old.departures
        stored = {each.title for each in new.departures} if new else ()
        if node in self._cache.nodes and (lost := tuple(each for each in lost if each.title not in stored)):
            self.lost[node] = lost
        after = self._titles(node, new)
        self.last_titles = before | after
        for title in before - after:
            if others := tuple(other for other in self.nodes.pop(title) if other != node):
                self.nodes[title] = others
        for title in after - before:
            self.nodes[title] = (*self.nodes.get(title, ()), node)

    def _titles(self, node: str, claim: Claim | None) -> set[str]:
        titles = {each.title for each in (*self.lost.get(node, ()), *(claim.departures if claim else ()))}
        return titles | {entry.title for entry in (claim.entries if claim else ()) if entry.placement}

    def departures(self, node: str) -> tuple[Departure, ...]:
        claim = self._cache.claims.get(node)
        return self.lost.get(node, ()) + (claim.departures if claim else ())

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
    claims = (cache.claims[node] for node in nodes if node in cache.claims)
    return [(claim.node, entry) for claim in claims for entry in claim.entries if entry.title == title]


def last_departure(cache: ClusterCache, title: str) -> tuple[str, Departure | None]:
    index = cache.index(WorkerIndex)
    found = [
        (node, each) for node in index.nodes.get(title, ()) for each in index.departures(node) if each.title == title
    ]
    soon = cache.clock.wall() + _SKEW_SECONDS  # Stored departures may have no turn. A future time then ranks last.
    return max(found, key=lambda pair: (pair[1].turn, pair[1].left <= soon, pair[1].left)) if found else ("", None)


def just_left(cache: ClusterCache, node: str) -> list[Pod]:
    """Workers that have gone from the node, and whose departures are not recorded yet."""
    claim, removed = cache.claims.get(node), cache.index(WorkerIndex).removed
    pods = (removed.get(entry.uid) for entry in (claim.entries if claim else ()))
    return [pod for pod in pods if pod and pod.node == node]


def being_bound(cache: ClusterCache, node: str) -> list[Departure | Pod]:
    """The node's workers whose replacements have a claim entry and no node yet. An entry ends a hold, but the Binding
    may yet fail, and the replacement may have been deleted meanwhile."""
    workers, found = cache.index(WorkerIndex), list[Departure | Pod]()

    def had_no_node(entry: Occupant) -> bool:
        pod = cache.pods.get(entry.uid) or workers.removed.get(entry.uid)
        return pod is None or not pod.node

    for departure in workers.departures(node):
        entries = [entry for _, entry in entries_named(cache, departure.title)]
        if entries and all(map(had_no_node, entries)) and last_departure(cache, departure.title)[0] == node:
            if pod := replacement_of(cache, departure):
                found.append(pod)
            elif departure.tied or cache.clock.wall() < departure.until:
                found.append(departure)
    return found


def replacement_of(cache: ClusterCache, departure: Departure) -> Pod | None:
    """The pending pod that has the worker's name now."""
    pods = cache.index(WorkerIndex).pending.get(departure.title, {}).values()
    return next((pod for pod in pods if pod.uid != departure.uid), None)


def failed_replacements(cache: ClusterCache, pod: Pod) -> int:
    """How many replacements a scheduler failed to place and were then deleted, since the worker last had a node."""
    latest_first = (each for each in reversed(cache.index(WorkerIndex).removed.values()) if each.title == pod.title)
    return sum(each.failed_before for each in takewhile(lambda each: not each.node, latest_first))


def obstacle(cache: ClusterCache, pod: Pod, name: str) -> str | None:
    """Why a pending worker cannot return to this node, or None if Berth knows of no reason."""
    node = cache.nodes.get(name)
    if node is None:
        return "it is gone"
    if rejected := pod.selection.rejects(name, node.labels, node.taints):
        return rejected
    if node.unready:
        return "it is not ready"
    answer = lack_of_room(cache, pod, name)
    return answer.message if answer else None


def lack_of_room(cache: ClusterCache, pod: Pod, name: str) -> Unschedulable | None:
    predecessors = [each.uid for each in cache.node_info(name).occupants if each.title == pod.title]
    answer = check_fit(cache, pod, name, ignoring=predecessors)
    return answer if isinstance(answer, Unschedulable) else None
