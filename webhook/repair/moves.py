"""Moving Berth's pods within the model: which may move, and to where."""

from collections.abc import Collection, Hashable, Iterable
from functools import partial
from typing import NamedTuple

from webhook.domain.datasets import Placement
from webhook.planning.filters import PodFilter
from webhook.planning.model import ClusterModel, ModelNode
from webhook.planning.objects import ModelPod
from webhook.planning.placing import Group, by_shape, fill


class Move(NamedTuple):
    pod: ModelPod  # As it was before the move.
    target: str


class Waiting:
    """The pending pods that would take any room that a move frees."""

    def __init__(self, model: ClusterModel, pods: Collection[ModelPod]) -> None:
        self._model = model
        placed = {uid for node in model.nodes.values() for uid in node.pods} if pods else set()
        self._groups = by_shape(
            model, sorted((pod for pod in pods if pod.uid not in placed), key=lambda pod: -pod.priority)
        )

    def take(self, nodes: Collection[ModelNode]) -> None:
        for pod_filter, pods in self._groups:
            if count := fill(Group(pod_filter, pods), nodes):
                self._model.on_roll_back(partial(pods.__setitem__, slice(0, 0), pods[:count]))
                del pods[:count]


def rank(pods: Iterable[ModelPod]) -> dict[str, int]:
    """By UID. Pods that are not Exclusive come first, then those of lower priority, then younger ones."""
    young_first = sorted(pods, key=lambda pod: (pod.created, pod.title), reverse=True)
    ordered = sorted(young_first, key=lambda pod: (pod.demand.placement is Placement.EXCLUSIVE, pod.priority))
    return {pod.uid: position for position, pod in enumerate(ordered)}


def has_room(pod_filter: PodFilter, node: ModelNode) -> bool:
    """The pod must have left its own node. The quick tests come first."""
    demand = pod_filter.pod.demand
    return not (
        node.surely_lacks(demand) or node.info.conflicting_workers(demand.placement) or pod_filter.rejects(node)
    )


class Mover:
    def __init__(self, model: ClusterModel, pods: Iterable[ModelPod], waiting: Waiting) -> None:
        self.model, self.waiting = model, waiting
        self.pods = {pod.uid: pod for pod in pods}  # Those that may move.
        self.ranks = rank(self.pods.values())
        self._filters: dict[str, PodFilter] = {}
        self._candidates: dict[Hashable, list[ModelNode]] = {}
        self._usable: dict[Hashable, set[str]] = {}
        self._positions: dict[Hashable, int] = {}

    def filter(self, pod: ModelPod) -> PodFilter:
        if pod.uid not in self._filters:
            self._filters[pod.uid] = PodFilter(
                self.model, self.model.replacements.get(pod.uid, pod), assume_enforced=True
            )
        return self._filters[pod.uid]

    def candidates(self, pod: ModelPod) -> list[ModelNode]:
        """The nodes that the pod's selectors, tolerations and volumes allow.

        Those with workers come first, to save the others for Exclusive ones. A node is listed again whenever it gains
        room, so each shape of pod needs to go through the list only once.
        """
        pod_filter = self.filter(pod)
        if pod_filter.named_nodes is not None:
            return [node for node in pod_filter.named_nodes if not pod_filter.rejects_even_if_empty(node)]
        if (key := pod_filter.node_rules) not in self._candidates:
            nodes = [node for node in self.model.nodes.values() if not pod_filter.rejects_even_if_empty(node)]
            self._candidates[key] = sorted(nodes, key=lambda node: not node.workers)
            self._usable[key] = {node.name for node in nodes}
        return self._candidates[key]

    def destination(self, pod: ModelPod) -> ModelNode | None:
        """A node that takes the pod once it has left its own. That may be its own, if another NIC there has room."""
        pod_filter, source, candidates = self.filter(pod), self.model.nodes[pod.node], self.candidates(pod)
        with self.model.trial():
            self.model.remove_pod(pod)
            position = self._positions.get(pod_filter.shape, 0) if pod_filter.named_nodes is None else 0
            first = found = None
            while found is None and position < len(candidates):
                node = candidates[position]
                if has_room(pod_filter, node):
                    first = position if first is None else first
                    found = None if node is source else node
                position += 1
            self._positions[pod_filter.shape] = position if first is None else first
            if found is None and pod.demand.mbps and pod_filter.rejects(source) is None:
                return source if pod_filter.place(pod, source).nic != pod.nic else None
            return found

    def try_move(self, pod: ModelPod, target: ModelNode) -> bool:
        checkpoint = self.model.checkpoint()
        self.model.remove_pod(pod)
        if self.filter(pod).rejects(target):
            self.model.roll_back(checkpoint)
            return False
        self.filter(pod).place(pod, target)
        self.waiting.take([self.model.nodes[pod.node]])
        return True

    def note_room(self, node: ModelNode) -> None:
        for key, candidates in self._candidates.items():
            if node.name in self._usable[key]:
                candidates.append(node)
