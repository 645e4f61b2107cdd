"""The distinct sets of NICs in the cluster, so that admission need not look at every node."""

from collections import Counter
from typing import NamedTuple

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.indexes import decrement
from webhook.domain import keys, nic_labels


class _Shape(NamedTuple):
    most: int  # The bandwidth that the node advertises, or may advertise.
    largest: tuple[int, ...]
    labels: tuple[str, ...]
    by_karpenter: bool


class NodeShapes:
    """Changed nodes are looked at only when a question is asked."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache, self._nodes, self._config = cache, cache.nodes, cache.config
        self._changed: set[str] = set()
        self._by_node: dict[str, _Shape] = {}
        self._counts: Counter[_Shape] = Counter()
        for kind in (kinds.NODE, kinds.NIC_REPORT):
            cache.subscribe(kind, self._note_change)

    def _note_change(self, name: str, *_: object) -> None:
        if name in self._nodes:
            self._changed.add(name)
        else:
            self._changed.discard(name)
            self._remove(name)

    def misleading_values(self, key: str, mbps: int) -> set[str]:
        """The label's values on nodes that have this much bandwidth in total, but on no single NIC."""
        index, values = nic_labels.KEYS.index(key), set()
        for shape in self._shapes():
            if shape.largest[index] < mbps <= shape.most:
                values.add(str(shape.largest[index]))
                if nic_labels.is_kept_value(shape.labels[index]):
                    values.add(shape.labels[index])
        return values

    @property
    def most_mbps(self) -> int:
        return max((shape.most for shape in self._shapes()), default=0)

    @property
    def has_several_nics(self) -> bool:
        return any(0 < shape.largest[0] < shape.most for shape in self._shapes())

    @property
    def has_karpenter(self) -> bool:
        return any(shape.by_karpenter for shape in self._shapes())

    def _shapes(self) -> Counter[_Shape]:
        if self._config is not self._cache.config:
            self._config, self._changed = self._cache.config, set(self._nodes)
        while self._changed:
            self._remove(name := self._changed.pop())
            node, inventory = self._nodes[name], self._cache.inventory(name)
            self._by_node[name] = shape = _Shape(
                max(sum(nic.allocatable for nic in inventory.nics), node.allocatable or 0),
                nic_labels.largest_nics(inventory),
                tuple(node.labels.get(key, "") for key in nic_labels.KEYS),
                keys.KARPENTER_POOL in node.labels,
            )
            self._counts[shape] += 1
        return self._counts

    def _remove(self, name: str) -> None:
        if shape := self._by_node.pop(name, None):
            decrement(self._counts, shape)
