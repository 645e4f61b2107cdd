"""The sizes of request that are in use, on which the advertised bandwidth depends."""

from collections import Counter

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.indexes import decrement
from webhook.cluster.pods import Pod
from webhook.domain.nic_labels import NicRule


class Requests:
    def __init__(self, cache: ClusterCache) -> None:
        # How many pods, bound or pending, have each request in Mbps and each rule.
        self.counts: Counter[tuple[int, NicRule | None]] = Counter()
        cache.subscribe(kinds.POD, self._replace)

    def _replace(self, _uid: str, old: Pod | None, new: Pod | None) -> None:
        if old and old.demand.mbps:
            decrement(self.counts, (old.demand.mbps, old.nic_rule))
        if new and new.demand.mbps:
            self.counts[new.demand.mbps, new.nic_rule] += 1
