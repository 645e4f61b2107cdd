"""How many more nodes some pods need, and like which existing ones."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from webhook.domain import keys
from webhook.domain.fit import NodeInfo
from webhook.domain.objects import Json
from webhook.domain.resources import CPU
from webhook.planning.filters import PodFilter
from webhook.planning.model import ClusterModel, ModelNode
from webhook.planning.objects import ModelPod
from webhook.planning.placing import Group, by_shape, fill

# Taints that say what state a node is in. A new node has none of them.
_STATES = ("node.kubernetes.io/", "ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


class MoreNodes(NamedTuple):
    like: Counter[str]  # How many nodes like each existing one.
    unhelped: int  # Pods that no copy of an existing node would take.

    @property
    def total(self) -> int:
        return self.like.total()


NO_MORE_NODES = MoreNodes(Counter(), 0)


def _empty_copy(node: ModelNode, name: str) -> ModelNode:
    return ModelNode(
        name,
        node.labels | {keys.HOSTNAME: name},
        tuple(taint for taint in node.taints if not taint.key.startswith(_STATES)),
        node.allocatable,
        NodeInfo(node.info.inventory._replace(allocations=()), ()),
        node.checks_bandwidth,
    )


class _Template(NamedTuple):
    name: str
    copy: ModelNode
    daemons: list[ModelPod]


class Growth:
    """Adds nodes to the model. Each is a copy of an existing node, with that node's DaemonSet pods."""

    def __init__(self, model: ClusterModel) -> None:
        self._model = model
        self._added: list[ModelNode] = []
        self._templates = [
            _Template(node.name, _empty_copy(node, "(new)"), [pod for pod in node.pods.values() if pod.tied_to_node])
            for node in sorted(model.nodes.values(), key=lambda node: len(node.taints))
        ]

    def make_room(self, pods: Iterable[ModelPod], *, assume_enforced: bool = False) -> MoreNodes:
        like: Counter[str] = Counter()
        unhelped = 0
        for pod_filter, left in by_shape(self._model, pods, assume_enforced=assume_enforced):
            left = left[fill(Group(pod_filter, left), self._added) :]
            templates = self._distinct(pod_filter) if left else []
            # Under a spread constraint, a node in one domain lets the others take more.
            skewed = list(self._model.nodes.values()) if left and pod_filter.pod.constraints.spread else []
            has_helped = True
            while left and has_helped:
                skewed, has_helped = [node for node in skewed if pod_filter.is_only_skewed(node)], False
                for template in self._best_first(Group(pod_filter, left), templates):
                    while left and (placed := self._try(template, Group(pod_filter, left), skewed)):
                        like[template.name] += 1
                        del left[:placed]
                        has_helped = True
            unhelped += len(left)
        return MoreNodes(like, unhelped)

    def _try(self, template: _Template, group: Group, skewed: list[ModelNode]) -> int:
        """Add one node, and keep it only if it takes a pod. Returns how many pods were placed."""
        checkpoint, node = self._model.checkpoint(), self._add(template)
        if group.filter.rejects(node):
            self._model.roll_back(checkpoint)
            return 0
        self._added.append(node)
        if group.filter.pod.constraints.spread:
            skewed.append(node)
        return fill(group, skewed or [node])

    def _add(self, template: _Template) -> ModelNode:
        node = _empty_copy(template.copy, f"(new {len(self._added)})")
        self._model.add_node(node)
        for pod in template.daemons:
            self._model.add_pod(pod._replace(uid=f"{pod.uid} {node.name}"), node, pod.nic)
        return node

    def _best_first(self, group: Group, templates: Iterable[_Template]) -> list[_Template]:
        """One node of each sort: those that take the most pods first, and among them the smallest."""
        ranked = []
        for template in templates:
            with self._model.trial():
                ranked.append(
                    (-fill(group, [self._add(template)]), (template.copy.allocatable or {}).get(CPU, 0), template)
                )
        return [template for count, _, template in sorted(ranked, key=lambda each: each[:2]) if count]

    def _distinct(self, pod_filter: PodFilter) -> list[_Template]:
        found: dict[Hashable, _Template] = {}
        topology_keys = [key for key in pod_filter.topology_keys if key != keys.HOSTNAME]
        for template in self._templates if pod_filter.named_nodes is None else ():
            if pod_filter.rejects_even_if_empty(node := template.copy) is None:
                sort = (
                    tuple((node.allocatable or {}).items()),
                    tuple((nic.allocatable, nic.interface.netns) for nic in node.info.inventory.nics),
                    tuple(map(node.labels.get, topology_keys)),
                    len(template.daemons),
                )
                found.setdefault(sort, template)
        return list(found.values())


def like_json(more_nodes: MoreNodes) -> list[Json]:
    return [{"node": name, "count": count} for name, count in more_nodes.like.items()]


def describe_like(nodes: Sequence[Json]) -> str:
    return ", ".join(f"{each['count']} like {each['node']}" for each in nodes)
