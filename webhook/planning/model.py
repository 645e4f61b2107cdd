"""A cluster's nodes and pods, on which planners try changes and take them back."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import methodcaller

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.nodes import Node
from webhook.cluster.pods import Pod
from webhook.domain import keys, schemas
from webhook.domain.affinity import Condition, conditions
from webhook.domain.fit import Demand, NodeInfo
from webhook.domain.node_selection import CORDON, NodeSelection, Taint
from webhook.domain.objects import Json
from webhook.planning.affinity import AffinityIndex
from webhook.planning.objects import ClusterObjects, ModelPod, read_model_pod
from webhook.planning.owners import Owners
from webhook.planning.spread import SpreadIndex
from webhook.planning.volumes import Claim, FreeVolumes, Name

NO_ALLOCATABLE = "resources, on nodes that have no status.allocatable"


@dataclass(slots=True, eq=False)
class ModelNode:
    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    allocatable: dict[str, int] | None  # None if the node states none. Its resources are then not checked.
    info: NodeInfo  # What Berth's own filter sees.
    checks_bandwidth: bool = False  # The scheduler compares requests with bandwidth that Berth did not advertise.
    pods: dict[str, ModelPod] = field(default_factory=dict)
    requested: Counter[str] = field(default_factory=Counter)
    _most_free: tuple[NodeInfo, int] | None = None  # Mbps on one NIC, and the `info` that it was computed from.

    def surely_lacks(self, demand: Demand) -> bool:
        """A quick test for a pod that is not on the node. It saves most checks where pods have many sizes."""
        if not demand.mbps or demand.declared:
            return False
        if self._most_free is None or self._most_free[0] is not self.info:
            self._most_free = self.info, max(self.info.free().values(), default=0)
        return demand.mbps > self._most_free[1]

    @property
    def workers(self) -> list[ModelPod]:
        return [pod for pod in self.pods.values() if pod.demand.placement]


class ClusterModel:
    def __init__(
        self,
        cache: ClusterCache,
        objects: ClusterObjects,
        *,
        with_claims: bool = True,
        will_advertise: bool = True,
        for_repair: bool = False,
    ) -> None:
        """Without `with_claims`, only bound pods take up room: no claim entry, hold or nominated pod does.

        With `will_advertise`, a node that advertises no bandwidth yet is taken to be about to, if the config says so.
        With `for_repair`, the repair's own taint is left out, since the repair removes it.
        """
        self._is_for_repair = for_repair
        self._will_advertise, self.owners = will_advertise and cache.config.placement.mode != "observe", Owners()
        self.cache, self.config, self.objects = cache, cache.config, objects
        self.affinity = AffinityIndex({name: labels for (_, name), labels in cache.records(kinds.NAMESPACE).items()})
        self.nodes = {name: self._node(name, cache.nodes[name], with_claims) for name in sorted(cache.nodes)}
        self.spread = SpreadIndex(self.nodes)
        self.by_hostname: dict[str | None, list[str]] = {}
        for node in self.nodes.values():
            self.by_hostname.setdefault(node.labels.get(keys.HOSTNAME), []).append(node.name)
        self.pending: list[ModelPod] = []
        self.replacements: dict[str, ModelPod] = {}  # By UID, for pods whose replacement is known to differ.
        self.kept_for = {hold.title: node.name for node in self.nodes.values() for hold in node.info.holds}
        self.keeps_room = any(node.info.holds or node.info.nominated for node in self.nodes.values())
        self._undo: list[Callable[[], object]] = []
        for pod in objects.pods.values():
            self._load_pod(pod)

    def _load_pod(self, pod: ModelPod) -> None:
        pod = self.with_demand(pod, record) if (record := self.cache.pods.get(pod.uid)) else pod
        if pod.node in self.nodes:
            self._attach(pod, self.nodes[pod.node].info)
        elif not pod.node and not pod.terminating:
            self.pending.append(pod)

    def reload_node(self, node: Json, pods: list[Json]) -> None:
        """Replace a node and its pods with a new reading. Its claim is left out. This cannot be rolled back."""
        name, cache = node["metadata"]["name"], self.cache
        if name in self.nodes:
            self.remove_node(self.nodes[name])
        for uid in list(cache.bound.get(name, ())):
            cache.delete(kinds.POD, uid)
        cache.update(kinds.NODE, node)
        for pod in pods:
            cache.update(kinds.POD, pod)
        self.objects.add_node(node)
        self._insert(self._node(name, cache.nodes[name], with_claims=False))
        for pod in pods:
            self._load_pod(read_model_pod(schemas.parse(schemas.Pod, pod)))
        self._undo.clear()

    def reload_pending(self, pods: list[Json]) -> None:
        self.pending = []
        for obj in pods:
            pod = schemas.parse(schemas.Pod, obj)
            self._load_pod(self.with_demand(read_model_pod(pod), self.cache.read_pod(pod)))

    def _node(self, name: str, node: Node, with_claims: bool) -> ModelNode:
        config, cache = self.config, self.cache
        info = cache.node_info(name) if with_claims else cache.node_info(name, ())._replace(holds=(), nominated=())
        advertised_by_berth = config.advertises and (
            node.advertised is not None or (node.allocatable is None and self._will_advertise)
        )
        return ModelNode(
            name,
            node.labels,
            tuple(taint for taint in node.taints if not (self._is_for_repair and taint.key == keys.REPAIR)),
            self.objects.allocatable.get(name),
            info,
            checks_bandwidth=not advertised_by_berth
            and (config.advertises or config.placement.route in ("binding", "none")),
        )

    def with_demand(self, pod: ModelPod, record: Pod) -> ModelPod:
        dataset = self.cache.datasets_by_id.get((record.namespace, record.dataset))
        terms = dataset.node_terms if dataset and pod.node and not record.admitted else None
        selection = NodeSelection(terms=frozenset(map(conditions, terms))) if terms else None
        return pod._replace(demand=record.demand, nic=record.nic, dataset_selection=selection)

    def nodes_with_its_room(self, pod: ModelPod) -> set[str]:
        """Where a hold, a claim entry or a nomination keeps room for the pod."""
        cache = self.cache
        nominated = pod.nominated if pod.uid in cache.nominated.get(pod.nominated, ()) else ""
        reserved = () if pod.node else cache.reserved_nodes.get(pod.uid, ())
        return {nominated, self.kept_for.get(pod.title, ""), *reserved} - {""}

    def not_modelled(self, pod: ModelPod) -> list[str]:
        """What else the scheduler will check for this pod."""
        found = list(pod.constraints.not_modelled)
        if pod.constraints.scheduler != keys.DEFAULT_SCHEDULER:
            found.append(f"the rules of the scheduler {pod.constraints.scheduler}, where they are not kube-scheduler's")
        storage, unbound = self.objects.storage, dict(self.claims_for_free_volumes(pod))
        for claim in ((pod.namespace, name) for name in pod.claims):
            if volume := storage.volume_of(claim):
                found += volume.not_modelled
            elif claim not in unbound:
                found.append("PersistentVolumeClaims with no known bound volume")
        if not all(map(storage.takes_a_free_volume, pod.new_claims)):
            found.append("where the volumes of its claim templates can be provisioned")
        if any(self.free_volumes.has_wide_choice(claim) for _, claim in self.claims_for_free_volumes(pod)):
            found.append("which of the free volumes that several nodes can reach each pod gets")
        for name, _ in pod.constraints.requests:
            if self.objects.may_come_from_dra(name) and not all(
                map(methodcaller("get", name), self.objects.allocatable.values())
            ):
                found.append(f"{name} on nodes whose allocatable lacks it, since DRA may provide it")
        if len(self.objects.allocatable) < len(self.cache.nodes):
            found.append(NO_ALLOCATABLE)
        return list(dict.fromkeys(found))

    def listed_nodes(self, selection: NodeSelection) -> list[str] | None:
        """If every term names the nodes that it allows: those."""
        lists = [self._listed_by(term) for term in selection.terms or ()]
        return sorted({name for each in lists for name in each or ()}) if lists and None not in lists else None

    def _listed_by(self, term: frozenset[Condition]) -> list[str] | None:
        for part, key, operator, values in term:
            if operator == "In" and part == "matchFields":
                return list(values)
            if operator == "In" and key == keys.HOSTNAME:
                return [name for value in values for name in self.by_hostname.get(value, ())]
        return None

    @cached_property
    def free_volumes(self) -> FreeVolumes:
        return FreeVolumes(self.objects.storage, self.listed_nodes)

    def claims_for_free_volumes(self, pod: ModelPod) -> list[tuple[Name | None, Claim]]:
        """Those that need a free volume, smallest first. One that is yet to be created has no name."""
        storage = self.objects.storage
        found: list[tuple[Name | None, Claim]] = [(None, claim) for claim in pod.new_claims]
        for name in ((pod.namespace, each) for each in dict.fromkeys(pod.claims)):
            if name in storage.claims and not storage.volume_name(name):
                found.append((name, storage.with_class(storage.claims[name])))
        return sorted((each for each in found if storage.takes_a_free_volume(each[1])), key=lambda each: each[1].size)

    # Changing

    def give_volume(self, volume: str, claim: Name | None) -> None:
        self.free_volumes.taken.add(volume)
        self._undo.append(partial(self.free_volumes.taken.remove, volume))
        if claim:
            self.free_volumes.given_to[claim] = volume
            self._undo.append(partial(self.free_volumes.given_to.pop, claim))

    def label_node(self, node: ModelNode, key: str, value: str) -> None:
        self._undo.append(partial(setattr, node, "labels", node.labels))
        node.labels = node.labels | {key: value}

    def on_roll_back(self, undo: Callable[[], object]) -> None:
        """For a change that is kept outside the model."""
        self._undo.append(undo)

    def add_pod(self, pod: ModelPod, node: ModelNode, nic: str = "") -> ModelPod:
        """Returns the pod as it is on the node."""
        pod, info = pod._replace(node=node.name, nic=nic), node.info
        self._undo.append(partial(self._detach, pod, info))
        if pod.demand:
            holds = tuple(hold for hold in info.holds if hold.title != pod.title)
            info = info._replace(occupants=(*info.occupants, pod.occupant()), holds=holds)
        self._attach(pod, info)
        return pod

    def remove_pod(self, pod: ModelPod) -> None:
        info = self.nodes[pod.node].info
        self._undo.append(partial(self._attach, pod, info))
        self._detach(pod, info.without([pod.uid]))

    def remove_pending_pod(self, pod: ModelPod) -> None:
        """Free the room that its claim entries and its nomination keep."""
        for name in self.nodes.keys() & {pod.nominated, *self.cache.reserved_nodes.get(pod.uid, ())}:
            node = self.nodes[name]
            self._undo.append(partial(setattr, node, "info", node.info))
            node.info = node.info.without([pod.uid])

    def add_node(self, node: ModelNode) -> None:
        self._insert(node)
        self._undo.append(partial(self._delete, node))

    def remove_node(self, node: ModelNode) -> None:
        for pod in list(node.pods.values()):
            self.remove_pod(pod)
        self._delete(node)
        self._undo.append(partial(self._insert, node))

    def drain(self, node: ModelNode) -> None:
        """This is not rolled back. A cordoned node takes no pod, but its topology domain still counts for spread."""
        self.remove_node(node)
        self.spread.add_drained_node(replace(node, taints=(*node.taints, CORDON)))

    def _insert(self, node: ModelNode) -> None:
        self.nodes[node.name] = node
        self.spread.add_node(node)

    def _delete(self, node: ModelNode) -> None:
        del self.nodes[node.name]
        self.spread.remove_node(node.name)

    def checkpoint(self) -> int:
        return len(self._undo)

    def roll_back(self, checkpoint: int) -> None:
        while len(self._undo) > checkpoint:
            self._undo.pop()()

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Every change that is made inside is taken back."""
        checkpoint = self.checkpoint()
        try:
            yield
        finally:
            self.roll_back(checkpoint)

    def _attach(self, pod: ModelPod, info: NodeInfo) -> None:
        node = self.nodes[pod.node]
        node.pods[pod.uid], node.info = pod, info
        for name, amount in pod.constraints.requests:
            node.requested[name] += amount
        self.affinity.add(pod, node.labels)
        self.spread.count(pod, 1)

    def _detach(self, pod: ModelPod, info: NodeInfo) -> None:
        node = self.nodes[pod.node]
        del node.pods[pod.uid]
        node.info = info
        for name, amount in pod.constraints.requests:
            node.requested[name] -= amount
        self.affinity.remove(pod)
        self.spread.count(pod, -1)
