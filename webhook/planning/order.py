"""Whether pods of several shapes all fit in whatever order they arrive, and whichever nodes the scheduler picks.

A plan tries one order. This gives each shape in turn the worst rivals that it could meet. It may say no wrongly, but
never yes.
"""

import heapq
from collections.abc import Hashable, Iterable, Sequence

from webhook.domain.datasets import Placement
from webhook.planning.model import ClusterModel, ModelNode
from webhook.planning.objects import ModelPod
from webhook.planning.placing import Group, fill

MAX_CHECKS = 200_000  # Of a pod against a node. Counting these, not seconds, gives every run the same answer.


class _OutOfWork(Exception):
    pass


def fits_in_any_order(model: ClusterModel, groups: Sequence[Group]) -> bool:
    try:
        return _WorstCase(model, groups).holds()
    except _OutOfWork:
        return False


def _exclude_each_other(one: Group, other: Group) -> bool:
    placements = one.pods[0].demand.placement, other.pods[0].demand.placement
    return (all(placements) and Placement.EXCLUSIVE in placements) or bool(
        one.filter.unbound_claims and other.filter.unbound_claims
    )


class _WorstCase:
    def __init__(self, model: ClusterModel, groups: Sequence[Group]) -> None:
        self._model, self._groups, self._checks = model, groups, MAX_CHECKS
        self._usable: list[list[ModelNode]] = []  # By the group's index, as the next are.
        self._users: dict[str, list[int]] = {}  # By node.
        self._selected: dict[Hashable, list[ModelNode]] = {}
        self._loads: dict[tuple[int, str], ModelPod] = {}

    def _spend(self, checks: int) -> None:
        self._checks -= checks
        if self._checks < 0:
            raise _OutOfWork

    def holds(self) -> bool:
        for index, group in enumerate(self._groups):
            if group.filter.topology_keys or group.pods[0].constraints.affinity:
                self._spend(len(self._groups))
                others = (other.pods[0] for other in self._groups if other is not group)
                if group.filter.chooses_its_domain or any(map(group.filter.depends_on, others)):
                    return False
            nodes = self._model.nodes.values() if group.filter.named_nodes is None else group.filter.named_nodes
            self._spend(len(nodes))
            self._usable.append([node for node in self._selected_by(group, nodes) if group.filter.is_only_skewed(node)])
            for node in self._usable[index]:
                self._users.setdefault(node.name, []).append(index)
        return all(map(self._is_sure, range(len(self._groups))))

    def _selected_by(self, group: Group, nodes: Iterable[ModelNode]) -> list[ModelNode]:
        """Those that the group's node selector, affinity and tolerations allow. Many groups have the same."""
        if (rules := group.filter.node_rules) not in self._selected:
            selection = group.pods[0].constraints.selection
            self._selected[rules] = [
                each for each in nodes if not selection.rejects(each.name, each.labels, each.taints)
            ]
        return self._selected[rules]

    def _is_sure(self, index: int) -> bool:
        """Each rival is either counted, as taking one whole node for each of its pods, or put on every node at once."""
        group = self._groups[index]
        self._spend(sum(len(self._users[node.name]) for node in self._usable[index]) // 20)
        rivals = {other for node in self._usable[index] for other in self._users[node.name]} - {index}
        excluded = {other for other in rivals if _exclude_each_other(group, self._groups[other])}
        if not group.filter.topology_keys:
            return self._has_room(index, rivals) or (excluded != rivals and self._has_room(index, excluded))
        with self._model.trial():
            for node in self._usable[index]:
                self._load(node, {index})
            return not excluded and fill(group, self._usable[index]) == len(group.pods)

    def _has_room(self, index: int, counted: set[int]) -> bool:
        group = self._groups[index]
        taken = sum(min(len(self._groups[other].pods), len(self._usable[other])) for other in counted)
        best: list[int] = []  # The room of the nodes that those pods would do most harm on.
        room, absent = 0, counted | {index}
        for node in self._usable[index]:
            with self._model.trial():
                self._load(node, absent)
                heapq.heappush(best, here := fill(group, [node]))
            self._spend(1 + here)
            room += heapq.heappop(best) if len(best) > taken else 0
            if room >= len(group.pods):
                return True
        return False

    def _load(self, node: ModelNode, absent: set[int]) -> None:
        """Put on the node as many pods of each other group as it would take if that group were alone."""
        loads = [self._load_of(other, node) for other in self._users[node.name] if other not in absent]
        self._spend(len(loads))
        for pod in loads:
            self._model.add_pod(pod, node)  # With no NIC, its bandwidth counts against each.

    def _load_of(self, index: int, node: ModelNode) -> ModelPod:
        if (index, node.name) not in self._loads:
            group = self._groups[index]
            pod, count = group.pods[0], len(group.pods)
            if not pod.constraints.spread:
                with self._model.trial():
                    count = fill(group, [node])
                self._spend(count)
            requests = tuple((name, amount * count) for name, amount in pod.constraints.requests)
            self._loads[index, node.name] = pod._replace(
                uid=f"{pod.uid} on {node.name}",
                constraints=pod.constraints._replace(requests=requests),
                demand=pod.demand._replace(mbps=pod.demand.mbps * count),
            )
        return self._loads[index, node.name]
