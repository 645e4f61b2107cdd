"""The sizes of request that are in use, on which the advertised bandwidth depends."""

from collections import Counter
from typing import NamedTuple

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.indexes import decrement
from webhook.cluster.pods import Pod
from webhook.domain.nic_labels import NicRule
from webhook.domain.nics import restriction_of


class Request(NamedTuple):
    mbps: int
    rule: NicRule | None
    restriction: str

    @classmethod
    def of(cls, pod: Pod) -> "Request":
        return cls(pod.demand.mbps, pod.nic_rule, restriction_of(pod.demand.namespace_type))


class Requests:
    def __init__(self, cache: ClusterCache) -> None:
        self.counts: Counter[Request] = Counter()  # Of pods that are bound or pending.
        self.pending: Counter[Request] = Counter()
        cache.subscribe(kinds.POD, self._replace)

    def _replace(self, _uid: str, old: Pod | None, new: Pod | None) -> None:
        if old and old.demand.mbps:
            for counts in (self.counts, self.pending)[: 1 if old.node else 2]:
                decrement(counts, Request.of(old))
        if new and new.demand.mbps:
            for counts in (self.counts, self.pending)[: 1 if new.node else 2]:
                counts[Request.of(new)] += 1
