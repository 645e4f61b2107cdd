"""What each node should advertise, given its NICs, its pods, and the pods that might be put on it."""

from collections import Counter
from typing import NamedTuple

from webhook.advertising.bandwidth import advertised_bandwidth, safe_room
from webhook.advertising.requests import Request, Requests
from webhook.cluster.cache import ClusterCache
from webhook.cluster.nodes import Node
from webhook.cluster.shapes import NodeShapes
from webhook.domain import nic_labels
from webhook.domain.claims import ReservationLimit
from webhook.domain.fit import NodeInfo
from webhook.domain.nics import ANYWHERE, RESTRICTIONS, restriction_of
from webhook.domain.node_selection import NodeSelection


class DesiredNodeStatus(NamedTuple):
    mbps: int | None  # None hides the resource. A kubelet then ignores it, and a scheduler takes it to be 0.
    labels: dict[str, str | None]
    limit: ReservationLimit
    lowered: bool  # The NICs have more, so a bind could exceed what is advertised.

    def is_published_on(self, node: Node) -> bool:
        same = node.capacity == node.allocatable == self.mbps and node.advertised == (self.mbps or 0)
        return same and node.nic_labels == self.labels

    def is_less_than(self, node: Node) -> bool:
        """Whether a pod that the kubelet admits now might fail with this status. What is absent fails no pod."""
        if self.mbps is not None and (node.allocatable is None or self.mbps < node.allocatable):
            return True
        return any(
            new != old and (old is None or nic_labels.is_kept_value(new) or nic_labels.read_value(old) > int(new))
            for key, new in self.labels.items()
            if new is not None
            for old in [node.labels.get(key)]
        )


class _Preemptor(NamedTuple):
    mbps: int
    restriction: str
    selection: NodeSelection


class DesiredStatuses:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.lowered: set[str] = set()  # Nodes that advertise less than their full bandwidth.
        self._dependent: set[str] = set()  # Nodes whose status can depend on pods that are not on them.
        self._preemptors: set[_Preemptor] = set()
        self._requests: object = None

    def review(self) -> list[str]:
        """Look at the cluster's pods again. Returns the nodes whose status may have changed."""
        cache = self._cache
        preemptors = {
            _Preemptor(pod.demand.mbps, restriction_of(pod.demand.namespace_type), pod.selection)
            for pod in cache.pending.values()
            # With an extender, /preempt rules out the nodes on which evicting would not help.
            if pod.demand.mbps and pod.claim_pending and not pod.demand.declared and cache.may_preempt(pod)
        }
        # Once a size could fill any node twice, more pods of it change no status.
        enough = 2 * cache.index(NodeShapes).most_mbps
        index = cache.index(Requests)
        counts = {each: min(count, enough // each.mbps + 1) for each, count in index.counts.items()}
        requests = counts, set(index.pending) if any(each.restriction for each in counts) else None
        changed = (preemptors, requests) != (self._preemptors, self._requests)
        self._preemptors, self._requests = preemptors, requests
        return list(self._dependent) if changed else []

    def forget(self, name: str) -> None:
        self.lowered.discard(name)
        self._dependent.discard(name)

    def of(self, name: str, node: Node, info: NodeInfo) -> DesiredNodeStatus:
        bandwidth, largest = advertised_bandwidth(info), nic_labels.largest_nics(info.inventory)
        labels = self._labels(node, info, largest)
        mbps = bandwidth.full
        if bandwidth.can_mislead and not info.unreadable:
            mbps = bandwidth.safe_for(self._requests_elsewhere(info, labels))
        if all(largest) and not info.unreadable:  # It has NICs both in the host's network namespace and outside.
            mbps = min(mbps, bandwidth.requested + self._room_for_restricted_pods(info, labels))
            self._dependent.add(name)
        # A scheduler would evict pods for a request that no NIC can hold, if its affinity does not rule the node out.
        seen_as = node.labels | {key: value for key, value in labels.items() if value is not None}
        for request, restriction, selection in self._preemptors:
            if largest[RESTRICTIONS.index(restriction)] < request <= mbps and not selection.mismatch(name, seen_as):
                mbps = request - 1
        if bandwidth.can_mislead or bandwidth.full > min(filter(None, largest), default=0):
            self._dependent.add(name)
        if mbps < bandwidth.full:
            self.lowered.add(name)
        return DesiredNodeStatus(
            mbps if mbps >= bandwidth.requested else None,
            labels,
            ReservationLimit(mbps, largest),
            mbps < bandwidth.full,
        )

    def _labels(self, node: Node, info: NodeInfo, largest: tuple[int, ...]) -> dict[str, str | None]:
        pods = self._cache.pods
        known = (pods[each.uid] for each in info.occupants if each.uid in pods)
        rules = {(pod.nic_rule, pod.demand.mbps) for pod in known if pod.nic_rule}
        # The watch has not shown these pods yet, or no longer does, so their affinity is unknown.
        unseen = max((each.mbps for each in info.occupants if each.uid not in pods), default=0)
        return {
            key: node.labels.get(key) if unseen > mbps else nic_labels.label_value(key, mbps, rules)
            for key, mbps in zip(nic_labels.KEYS, largest, strict=True)
        }

    def _room_for_restricted_pods(self, info: NodeInfo, labels: dict[str, str | None]) -> int:
        """Such a pod can use only some NICs. But no room is hidden that a waiting pod could have."""
        free, nics = info.free(), info.inventory.nics
        suitable = {each: [free[nic.id] for nic in nics if nic.suits(each)] for each in RESTRICTIONS}
        room = sum(free.values())
        for restriction in (each for each in RESTRICTIONS if each):
            room = safe_room(suitable[restriction], room, self._requests_elsewhere(info, labels, restriction))
        waiting = (each for each in self._cache.index(Requests).pending if each.mbps <= max(suitable[each.restriction]))
        return max([room, *(each.mbps for each in waiting)])

    def _requests_elsewhere(
        self, info: NodeInfo, labels: dict[str, str | None], restriction: str = ANYWHERE
    ) -> Counter[int]:
        """Counts by size. Running pods count as well as pending ones, since autoscalers simulate moving them."""
        pods, requests = self._cache.pods, Counter(self._cache.index(Requests).counts)
        for uid in {each.uid for each in info.occupants if each.uid in pods}:
            requests[Request.of(pods[uid])] -= 1
        sizes: Counter[int] = Counter()
        for (mbps, rule, own), count in requests.items():
            if count > 0 and restriction in (ANYWHERE, own) and not (rule and rule.rules_out(labels, mbps)):
                sizes[mbps] += count
        return sizes
