"""What each namespace uses: for `berth status`, and for the server's metrics."""

from collections import Counter
from dataclasses import dataclass, field

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import Caps
from webhook.domain import keys
from webhook.domain.datasets import Placement
from webhook.domain.objects import Json
from webhook.returning.holds import Holds


@dataclass
class NamespaceUsage:
    # By placement. A node counts for each namespace that is on it.
    nodes: Counter[str] = field(default_factory=Counter)
    kept: int = 0  # Nodes that are kept for its returning workers, and have none of its workers now.
    mbps: int = 0


class UsageByNamespace:
    def __init__(self) -> None:
        self.namespaces: dict[str, NamespaceUsage] = {}

    def _of(self, namespace: str) -> NamespaceUsage:
        return self.namespaces.get(namespace) or self.namespaces.setdefault(namespace, NamespaceUsage())

    def add_node(self, cache: ClusterCache, node: str) -> None:
        placements: dict[str, str] = {}
        for pod in cache.bound.get(node, {}).values():
            self._of(pod.namespace).mbps += pod.demand.mbps
            if pod.demand.placement and placements.get(pod.namespace) != Placement.EXCLUSIVE:
                placements[pod.namespace] = pod.demand.placement.value
        for namespace, placement in placements.items():
            self._of(namespace).nodes[placement] += 1
        for namespace in {hold.namespace for hold in cache.index(Holds).by_node.get(node, ())} - placements.keys():
            self._of(namespace).kept += 1


def namespace_table(cache: ClusterCache) -> list[Json]:
    """The namespaces that use anything, or have a policy or a cap on workers."""
    by_namespace, caps = UsageByNamespace(), cache.index(Caps)
    for node in {*cache.bound, *cache.index(Holds).by_node}:
        by_namespace.add_node(cache, node)
    policies = {
        name: labels[keys.POLICY]
        for (_, name), labels in cache.records(kinds.NAMESPACE).items()
        if keys.POLICY in labels
    }
    return [
        {
            "namespace": name,
            "policy": policies.get(name),
            "nodes": {placement.value: usage.nodes[placement.value] for placement in Placement},
            "kept": usage.kept,
            "mbps": usage.mbps,
            "cap": caps.limit(name),
        }
        for name in sorted({*by_namespace.namespaces, *policies, *caps.namespaces_with_one_on_workers})
        for usage in [by_namespace.namespaces.get(name, NamespaceUsage())]
    ]
