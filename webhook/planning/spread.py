"""Counts, by topology domain, the pods that hard topology spread constraints depend on."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Protocol

from webhook.domain.node_selection import Taint
from webhook.planning.affinity import add_count
from webhook.planning.constraints import Spread
from webhook.planning.objects import ModelPod


class Node(Protocol):
    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    pods: dict[str, ModelPod]


class Skew:
    """One constraint of one pod. Only the nodes that the pod could use form domains, and only their pods count."""

    def __init__(self, pod: ModelPod, spread: Spread) -> None:
        self.spread, self._namespace = spread, pod.namespace
        self._selection = pod.constraints.selection
        self._keys = {each.topology_key for each in pod.constraints.spread}
        self._domain_of: dict[str, str] = {}  # By node.
        self._nodes: Counter[str] = Counter()  # By domain, as is the next.
        self._pods: Counter[str] = Counter()
        self._domains_with: Counter[int] = Counter()  # By number of pods, so that the least is found quickly.

    def selects(self, pod: ModelPod) -> bool:
        selector = self.spread.selector
        return selector is not None and pod.namespace == self._namespace and selector.matches(pod.labels)

    def allows(self, node: Node, counts_itself: bool) -> bool:
        least = min(self._domains_with, default=0) if len(self._nodes) >= self.spread.min_domains else 0
        return self._pods[node.labels[self.spread.topology_key]] + counts_itself - least <= self.spread.max_skew

    def add_node(self, node: Node) -> None:
        spread, selection = self.spread, self._selection
        if (
            self._keys <= node.labels.keys()
            and not (spread.honours_affinity and selection.mismatch(node.name, node.labels))
            and not (spread.honours_taints and selection.untolerated(node.taints))
        ):
            self._domain_of[node.name] = domain = node.labels[spread.topology_key]
            self._change(domain, self._nodes, 1)
            for pod in node.pods.values():
                self.count(pod, 1)

    def remove_node(self, name: str) -> None:
        """Its pods must have been removed."""
        if name in self._domain_of:
            self._change(self._domain_of.pop(name), self._nodes, -1)

    def count(self, pod: ModelPod, change: int) -> None:
        selector = self.spread.selector  # As in kube-scheduler, an empty one counts no pod.
        if (
            pod.node in self._domain_of
            and not pod.terminating
            and selector
            and selector.requirements
            and self.selects(pod)
        ):
            self._change(self._domain_of[pod.node], self._pods, change)

    def _change(self, domain: str, counter: Counter[str], change: int) -> None:
        if domain in self._nodes:
            add_count(self._domains_with, self._pods[domain], -1)
        add_count(counter, domain, change)
        if domain in self._nodes:
            add_count(self._domains_with, self._pods[domain], 1)


class SpreadIndex:
    """What it returns stays current as nodes and pods are added and removed."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes, self._drained = nodes, list[Node]()
        self._by_namespace: dict[str, dict[Hashable, list[Skew]]] = {}

    def skews(self, pod: ModelPod) -> list[Skew]:
        if not pod.constraints.spread:
            return []
        known, key = (
            self._by_namespace.setdefault(pod.namespace, {}),
            (pod.constraints.spread, pod.constraints.selection),
        )
        if key not in known:
            known[key] = [Skew(pod, spread) for spread in pod.constraints.spread]
            for skew in known[key]:
                for node in (*self._nodes.values(), *self._drained):
                    skew.add_node(node)
        return known[key]

    def _of(self, namespaces: Iterable[str]) -> Iterable[Skew]:
        return (skew for name in namespaces for skews in self._by_namespace[name].values() for skew in skews)

    def count(self, pod: ModelPod, change: int) -> None:
        if pod.namespace in self._by_namespace:
            for skew in self._of([pod.namespace]):
                skew.count(pod, change)

    def add_node(self, node: Node) -> None:
        for skew in self._of(self._by_namespace):
            skew.add_node(node)

    def add_drained_node(self, node: Node) -> None:
        self._drained.append(node)
        self.add_node(node)

    def remove_node(self, name: str) -> None:
        for skew in self._of(self._by_namespace):
            skew.remove_node(name)
