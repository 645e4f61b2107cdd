"""Counts, by topology domain, the pods that required pod affinity and anti-affinity depend on."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from webhook.planning.constraints import PodTerm
from webhook.planning.objects import ModelPod

Labels = Mapping[str, str]
Domains = Counter[tuple[str, str]]  # By topology key and value. A count of zero is deleted.
K = TypeVar("K")


def add_count(counter: Counter[K], key: K, change: int) -> None:
    """A count of zero is deleted."""
    if count := counter.get(key, 0) + change:  # A Counter's [] and del run Python code, and these do not.
        counter[key] = count
    else:
        counter.pop(key, None)


def _count(domains: Domains, key: str, node_labels: Labels, change: int) -> None:
    if key in node_labels:
        add_count(domains, (key, node_labels[key]), change)


class _ByNamespace(Generic[K]):
    """Counters, filed under the namespaces that their term covers, so that a pod is compared with few terms."""

    def __init__(self) -> None:
        self.counters: dict[K, Domains] = {}
        self._filed: dict[str | None, list[tuple[K, Domains]]] = {}

    def create(self, key: K, term: PodTerm) -> Domains:
        domains = self.counters[key] = Counter()
        for namespace in term.namespaces if term.namespace_selector is None else [None]:
            self._filed.setdefault(namespace, []).append((key, domains))
        return domains

    def covering(self, namespace: str) -> Iterator[tuple[K, Domains]]:
        yield from self._filed.get(namespace, ())
        yield from self._filed.get(None, ())


class AffinityIndex:
    """The counters that it returns stay current as pods are added and removed."""

    def __init__(self, namespace_labels: Mapping[str, Labels]) -> None:
        self._namespace_labels = namespace_labels
        self._pods: dict[str, dict[str, tuple[ModelPod, Labels]]] = {}  # By namespace and UID, with the node's labels.
        self._selected: _ByNamespace[tuple[PodTerm, ...]] = _ByNamespace()
        self._carriers: _ByNamespace[PodTerm] = _ByNamespace()

    def selects(self, terms: tuple[PodTerm, ...], pod: ModelPod) -> bool:
        namespace_labels = self._namespace_labels.get(pod.namespace) or {"kubernetes.io/metadata.name": pod.namespace}
        if len(terms) == 1:  # As nearly always, and quicker without a generator.
            return terms[0].selects(pod.namespace, namespace_labels, pod.labels)
        return all(term.selects(pod.namespace, namespace_labels, pod.labels) for term in terms)

    def selected_by(self, terms: tuple[PodTerm, ...]) -> Domains:
        """Where the pods are that match all of these terms."""
        if terms not in self._selected.counters:
            domains = self._selected.create(terms, terms[0])
            for namespace in terms[0].namespaces if terms[0].namespace_selector is None else self._pods:
                for pod, node_labels in self._pods.get(namespace, {}).values():
                    self._count_if_selected(terms, domains, pod, node_labels, 1)
        return self._selected.counters[terms]

    def repelling(self, pod: ModelPod) -> list[tuple[PodTerm, Domains]]:
        """The anti-affinity terms that select this pod, each with where the pods are that have it."""
        return [found for found in self._carriers.covering(pod.namespace) if self.selects(found[:1], pod)]

    def add(self, pod: ModelPod, node_labels: Labels) -> None:
        self._pods.setdefault(pod.namespace, {})[pod.uid] = pod, node_labels
        self._update(pod, node_labels, 1)

    def remove(self, pod: ModelPod) -> None:
        self._update(*self._pods[pod.namespace].pop(pod.uid), -1)

    def _update(self, pod: ModelPod, node_labels: Labels, change: int) -> None:
        for term in pod.constraints.anti_affinity:
            domains = self._carriers.counters.get(term)
            _count(
                self._carriers.create(term, term) if domains is None else domains,
                term.topology_key,
                node_labels,
                change,
            )
        for terms, domains in self._selected.covering(pod.namespace):
            self._count_if_selected(terms, domains, pod, node_labels, change)

    def _count_if_selected(
        self, terms: tuple[PodTerm, ...], domains: Domains, pod: ModelPod, node_labels: Labels, change: int
    ) -> None:
        if self.selects(terms, pod):
            for term in terms:
                _count(domains, term.topology_key, node_labels, change)
