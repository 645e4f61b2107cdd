"""The cache's pods, filed in the ways that they are looked up."""

from collections import Counter
from typing import Any

from webhook.cluster.pods import Pod


def discard(index: dict[str, dict[str, Any]], outer: str, inner: str) -> None:
    members = index.get(outer, {})
    members.pop(inner, None)
    if not members:
        index.pop(outer, None)


class PodIndex:
    """The inner key of each table is a UID. `ClusterCache` describes those that it shows."""

    def __init__(self) -> None:
        self.bound: dict[str, dict[str, Pod]] = {}
        self.pending: dict[str, Pod] = {}
        self.nominated: dict[str, dict[str, Pod]] = {}
        self.claims_pending: Counter[str] = Counter()
        self.unlabelled: dict[str, dict[str, None]] = {}  # Workers with no placement label, by namespace.

    def add(self, pod: Pod) -> None:
        if pod.demand:
            (self.bound.setdefault(pod.node, {}) if pod.node else self.pending)[pod.uid] = pod
            if pod.nominated and not pod.node and not pod.terminating:
                self.nominated.setdefault(pod.nominated, {})[pod.uid] = pod
        if pod.unlabelled:
            self.unlabelled.setdefault(pod.namespace, {})[pod.uid] = None
        if pod.claim_pending:
            self.claims_pending[pod.namespace] += 1

    def remove(self, pod: Pod) -> None:
        self.pending.pop(pod.uid, None)
        discard(self.bound, pod.node, pod.uid)
        discard(self.nominated, pod.nominated, pod.uid)
        discard(self.unlabelled, pod.namespace, pod.uid)
        if pod.claim_pending:
            self.claims_pending[pod.namespace] -= 1
            if not self.claims_pending[pod.namespace]:
                del self.claims_pending[pod.namespace]
