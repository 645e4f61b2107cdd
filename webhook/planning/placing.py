"""Places pods in the model as the scheduler would: spread over the nodes that allow them, the emptiest first."""

from collections import deque
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from webhook.cluster.fit import nominated_before
from webhook.domain.fit import Demand
from webhook.planning.filters import PodFilter, Rule
from webhook.planning.model import ClusterModel, ModelNode
from webhook.planning.objects import ModelPod


class Group(NamedTuple):
    """Pods of one shape."""

    filter: PodFilter
    pods: list[ModelPod]


def by_shape(model: ClusterModel, pods: Iterable[ModelPod], *, assume_enforced: bool = False) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for pod in pods:
        pod_filter = PodFilter(model, pod, assume_enforced=assume_enforced)
        groups.setdefault(pod_filter.shape, Group(pod_filter, [])).pods.append(pod)
    return list(groups.values())


def fill(group: Group, nodes: Iterable[ModelNode]) -> int:
    """Give the nodes one pod each, in turns, until none takes another. Returns how many of the pods were placed."""
    queue, placed = deque(nodes), 0
    skewed: list[ModelNode] = []  # These may take a pod once other domains have caught up.
    at_last_retry = 0
    while placed < len(group.pods):
        if not queue:
            if not skewed or placed == at_last_retry:
                break
            queue, skewed, at_last_retry = deque(skewed), [], placed
        node = queue.popleft()
        if (rejection := group.filter.rejects(node)) is None:
            group.filter.place(group.pods[placed], node)
            placed += 1
            queue.append(node)
        elif rejection.rule is Rule.SPREAD:
            skewed.append(node)
    return placed


class Placer:
    def __init__(self, model: ClusterModel) -> None:
        self._model = model
        self._nodes = deque(sorted(model.nodes.values(), key=lambda node: (len(node.workers), len(node.pods))))
        self.depends_on_first_choice = self.depends_on_order = False  # Of the last call to `place`.

    def place(self, pods: Iterable[ModelPod]) -> list[ModelPod]:
        """Returns the pods that found no node."""
        left: list[ModelPod] = []
        self.depends_on_first_choice = False
        groups = by_shape(self._model, pods)
        self.depends_on_order = len(groups) > 1 and any(group.filter.has_little_choice for group in groups)
        for _, alike in sorted(groups, key=lambda group: not group.filter.has_little_choice):
            group = Group(PodFilter(self._model, alike[0]), alike)  # Anew, since the last group may have brought terms.
            nodes: Iterable[ModelNode] = self._nodes if group.filter.named_nodes is None else group.filter.named_nodes
            if group.filter.chooses_its_domain:
                nodes = self._worst_domain(group)
            elif alike[0].title in self._model.kept_for:
                nodes = sorted(nodes, key=lambda node: all(hold.title != alike[0].title for hold in node.info.holds))
            placed = fill(group, nodes)
            self._nodes.rotate(-placed)
            left += alike[placed:]
        return left

    def place_one(self, pod: ModelPod, likely: Iterable[ModelNode]) -> bool:
        """It tries those nodes first, which saves going through all the others."""
        return bool(fill(Group(PodFilter(self._model, pod), [pod]), likely)) or not self.place([pod])

    def _worst_domain(self, group: Group) -> list[ModelNode]:
        """The scheduler picks a domain for the first pod without looking at the rest, so assume the worst pick."""
        domains: dict[Hashable, list[ModelNode]] = {}
        for node in self._nodes:
            if group.filter.rejects(node) is None:
                values = tuple(node.labels[term.topology_key] for term in group.pods[0].constraints.affinity)
                domains.setdefault(values, []).append(node)
        counted = []
        for nodes in domains.values():
            with self._model.trial():
                counted.append((fill(group, nodes), nodes))
        self.depends_on_first_choice |= len({count for count, _ in counted}) > 1
        return min(counted, key=lambda pair: pair[0])[1] if counted else []


def place_pending(model: ClusterModel, pods: Iterable[ModelPod]) -> None:
    """Give their room to the pending pods that are about to be bound: those that no scheduler has yet turned down."""
    untried = []
    for pod in pods:
        chosen = next(iter(model.cache.reserved_nodes.get(pod.uid, ())), pod.nominated)
        if chosen in model.nodes:
            model.add_pod(pod, model.nodes[chosen])
        elif not pod.failed_before:
            untried.append(pod)
    Placer(model).place(untried)


def place_nominated(model: ClusterModel, pods: Iterable[ModelPod], before: ModelPod) -> None:
    """Add those of the nominated pods that go before this pod, so that the scheduler's own filters count them.

    They are added without their demand, since `check_fit` counts that by itself.
    """
    for pod in pods:
        node = model.nodes.get(pod.nominated)
        if node is None or pod.uid in node.pods or pod.uid == before.uid or pod.priority < before.priority:
            continue
        ahead = (other.uid for other, _ in nominated_before(model.cache, before, node.name, node.info))
        if not pod.demand or pod.uid in ahead:
            model.add_pod(pod._replace(demand=Demand()), node)
