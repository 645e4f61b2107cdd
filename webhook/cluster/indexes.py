"""The cache's pods and claims, filed in the ways that they are looked up."""

from collections import Counter
from typing import Any

from webhook.cluster.pods import Pod
from webhook.domain.claims import Claim
from webhook.domain.nic_labels import NicRule


def _discard(index: dict[str, dict[str, Any]], outer: str, inner: str) -> None:
    members = index.get(outer, {})
    members.pop(inner, None)
    if not members:
        index.pop(outer, None)


def decrement(counts: Counter[Any], key: object) -> None:
    """A key whose count reaches 0 is removed."""
    counts[key] -= 1
    if not counts[key]:
        del counts[key]


class PodIndex:
    """The inner key of each table is a UID. `ClusterCache` describes those that it shows."""

    def __init__(self) -> None:
        self.bound: dict[str, dict[str, Pod]] = {}
        self.pending: dict[str, Pod] = {}
        self.pending_workers: dict[str, dict[str, Pod]] = {}
        self.nominated: dict[str, dict[str, Pod]] = {}
        self.claims_pending: Counter[str] = Counter()
        self.workers: Counter[str] = Counter()
        self.requests: Counter[tuple[int, NicRule | None]] = Counter()
        self.unlabelled: dict[str, dict[str, None]] = {}  # Workers with no placement label, by namespace.

    def add(self, pod: Pod) -> None:
        if pod.demand:
            (self.bound.setdefault(pod.node, {}) if pod.node else self.pending)[pod.uid] = pod
            if pod.owner and not pod.node and not pod.terminating:
                self.pending_workers.setdefault(pod.title, {})[pod.uid] = pod
            if pod.nominated and not pod.node and not pod.terminating:
                self.nominated.setdefault(pod.nominated, {})[pod.uid] = pod
        if pod.demand.mbps:
            self.requests[pod.demand.mbps, pod.nic_rule] += 1
        if pod.demand.placement:
            self.workers[pod.namespace] += 1
        if pod.unlabelled:
            self.unlabelled.setdefault(pod.namespace, {})[pod.uid] = None
        if pod.claim_pending:
            self.claims_pending[pod.namespace] += 1

    def remove(self, pod: Pod) -> None:
        self.pending.pop(pod.uid, None)
        _discard(self.bound, pod.node, pod.uid)
        if pod.owner:
            _discard(self.pending_workers, pod.title, pod.uid)
        _discard(self.nominated, pod.nominated, pod.uid)
        _discard(self.unlabelled, pod.namespace, pod.uid)
        if pod.demand.placement:
            decrement(self.workers, pod.namespace)
        if pod.claim_pending:
            decrement(self.claims_pending, pod.namespace)
        if pod.demand.mbps:
            decrement(self.requests, (pod.demand.mbps, pod.nic_rule))


def _workers_named(claim: Claim | None) -> set[str]:
    if claim is None:
        return set()
    return {entry.title for entry in claim.entries if entry.placement} | {each.title for each in claim.departures}


class ClaimIndex:
    def __init__(self) -> None:
        self.reserved_nodes: dict[str, dict[str, None]] = {}
        self.worker_nodes: dict[str, tuple[str, ...]] = {}

    def replace(self, node: str, old: Claim | None, new: Claim | None) -> set[str]:
        """Returns the node, and every other node whose claim names one of the same workers."""
        for entry in old.entries if old else ():
            _discard(self.reserved_nodes, entry.uid, node)
        for entry in new.entries if new else ():
            self.reserved_nodes.setdefault(entry.uid, {})[node] = None
        before, after = _workers_named(old), _workers_named(new)
        for title in before - after:
            if others := tuple(other for other in self.worker_nodes.pop(title) if other != node):
                self.worker_nodes[title] = others
        for title in after - before:
            self.worker_nodes[title] = (*self.worker_nodes.get(title, ()), node)
        return {node, *(other for title in before | after for other in self.worker_nodes.get(title, ()))}
