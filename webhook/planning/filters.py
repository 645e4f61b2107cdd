"""Whether the scheduler and Berth would let a pod onto a node, and if not, the first rule that says no."""

from collections import Counter
from collections.abc import Hashable
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

from webhook.cluster.enforcement import enforced_demand, route_for
from webhook.cluster.fit import check_fit, node_as_seen_by
from webhook.domain import keys
from webhook.domain.fit import Demand, NodeInfo, Unschedulable
from webhook.domain.nics import Nic
from webhook.domain.node_selection import Taint
from webhook.planning.affinity import Domains
from webhook.planning.constraints import PodTerm
from webhook.planning.model import ClusterModel, ModelNode
from webhook.planning.objects import ModelPod
from webhook.planning.volumes import Claim, Name


class Rule(StrEnum):
    GATES = "schedulingGates"
    TAINTS = "taints"
    NODE_AFFINITY = "nodeAffinity"
    VOLUMES = "volumes"
    PORTS = "hostPorts"
    RESOURCES = "resources"
    POD_AFFINITY = "podAffinity"
    ANTI_AFFINITY = "podAntiAffinity"
    BERTH = "berth"
    SPREAD = "topologySpread"


class Rejection(NamedTuple):
    rule: Rule
    message: str
    unschedulable: Unschedulable | None = None  # For Berth's own filter.


_NOT_NAMED = "it is not one of the nodes that the pod or its volume is tied to"
_GATED = Rejection(Rule.GATES, "the pod has scheduling gates")
_VOLUME = Rejection(Rule.VOLUMES, "it does not match the node affinity of the pod's volume")
_NO_FREE_VOLUME = Rejection(Rule.VOLUMES, "it has no free volume that suits the pod's PersistentVolumeClaim")
NOT_ADVERTISED = Rejection(Rule.RESOURCES, "it advertises no bandwidth, and the scheduler requires that")
_DATASET = Rejection(Rule.NODE_AFFINITY, "it does not match the Dataset's node affinity")
_AFFINITY = Rejection(Rule.POD_AFFINITY, "it does not satisfy the pod's required pod affinity")
_OWN_TERM = Rejection(Rule.ANTI_AFFINITY, "it does not satisfy the pod's required anti-affinity")
OTHERS_TERM = Rejection(Rule.ANTI_AFFINITY, "another pod's required anti-affinity keeps the pod away")
BERTHS_TERM = Rejection(Rule.ANTI_AFFINITY, "the anti-affinity term that Berth adds to workers keeps the pod away")

_rejection = lru_cache(maxsize=256)(Rejection)  # Thousands of nodes give the same few.

_AntiAffinity = list[tuple[PodTerm, Domains, Rejection]]


class PodFilter:
    """It follows changes to the model, other than the arrival of an anti-affinity term that no pod had before."""

    def __init__(self, model: ClusterModel, pod: ModelPod, *, assume_enforced: bool = False) -> None:
        """With `assume_enforced`, Berth's rules apply even where the config has it only observe."""
        self.pod, self._model, self._constraints = pod, model, pod.constraints
        placement, index = model.config.placement, model.affinity
        reaches_berth = assume_enforced or route_for(pod.constraints.scheduler, placement)
        self._demand = enforced_demand(pod, placement, assume_enforced=assume_enforced) if reaches_berth else Demand()
        volumes = (model.objects.storage.volume_of((pod.namespace, claim)) for claim in pod.claims)
        self._selections = [(volume.selection, _VOLUME) for volume in volumes if volume and volume.selection]
        self._selections += [(pod.dataset_selection, _DATASET)] if pod.dataset_selection else []
        self.unbound_claims = model.claims_for_free_volumes(pod) if pod.claims or pod.new_claims else []
        self._skews = [(skew, skew.selects(pod)) for skew in model.spread.skews(pod)]
        self._attracting = index.selected_by(pod.constraints.affinity) if pod.constraints.affinity else Counter()
        self._attracts_itself = bool(pod.constraints.affinity) and index.selects(pod.constraints.affinity, pod)
        terms = [(term, index.selected_by((term,)), _OWN_TERM) for term in pod.constraints.anti_affinity]
        terms += [(term, domains, OTHERS_TERM) for term, domains in index.repelling(pod)]
        self._authors_terms = [each for each in terms if not each[0].separates_datasets]
        # Fluid's own terms cover one namespace. Berth's cover all.
        self._dataset_terms = [
            (term, domains, rejection if term.namespace_selector is None else BERTHS_TERM)
            for term, domains, rejection in terms
            if term.separates_datasets
        ]
        self._untolerated: dict[tuple[Taint, ...], str] = {}  # Most nodes have the same taints.
        self.node_rules: Hashable = pod.constraints.selection, tuple(self._selections)
        # Pods of equal shape get the same answer from every node.
        self.shape: Hashable = (
            pod.constraints,
            self._demand,
            tuple(self._selections),
            tuple(term for term, _, _ in terms),
            self._attracts_itself,
            tuple(self.unbound_claims),
            tuple(self._skews),
            pod.priority if model.keeps_room else None,
            pod.title if model.nodes_with_its_room(pod) else None,
        )

    @property
    def chooses_its_domain(self) -> bool:
        """The first of a group of pods with affinity for each other may go anywhere, and the rest must follow."""
        return self._attracts_itself and not self._attracting

    @cached_property
    def named_nodes(self) -> list[ModelNode] | None:
        """If the pod or its volume lists the nodes that it may use: those. It saves trying each of thousands."""
        model = self._model
        for selection in (self._constraints.selection, *(each for each, _ in self._selections)):
            if (names := model.listed_nodes(selection)) is not None:
                return [model.nodes[name] for name in names if name in model.nodes]
        return None

    @property
    def has_little_choice(self) -> bool:
        return bool(self._selections) or self.pod.title in self._model.kept_for

    @property
    def topology_keys(self) -> list[str]:
        terms = (*self._constraints.affinity, *(term for term, _, _ in self._authors_terms))
        spread = {each.topology_key for each in self._constraints.spread}
        return sorted({term.topology_key for term in terms} - {keys.HOSTNAME} | spread)

    def depends_on(self, other: ModelPod) -> bool:
        """Whether placing that pod can change the answer of a node that it is not on."""
        index, constraints = self._model.affinity, self._constraints
        terms = (
            *constraints.affinity,
            *(each for each in constraints.anti_affinity if each.topology_key != keys.HOSTNAME),
        )
        return any(index.selects((term,), other) for term in terms) or any(
            skew.selects(other) for skew, _ in self._skews
        )

    def rejects(self, node: ModelNode) -> Rejection | None:
        """Where Berth's filter and the anti-affinity that restates it both say no, the answer is Berth's.

        Skew comes last, since it is the one reason that more pods elsewhere can remove.
        """
        return (
            self.rejects_even_if_empty(node)
            or self._check_ports(node)
            or self._check_resources(node)
            or (self._check_free_volumes(node) if self.unbound_claims else None)
            or self._check_affinity(node)
            or _check_anti_affinity(self._authors_terms, node)
            or self.berth_rejects(node)
            or _check_anti_affinity(self._dataset_terms, node)
            or (self._check_skew(node) if self._skews else None)
        )

    def rejects_even_if_empty(self, node: ModelNode) -> Rejection | None:
        selection = self._constraints.selection
        if self._constraints.gated:
            return _GATED
        if (message := self._untolerated.get(node.taints)) is None:
            message = self._untolerated[node.taints] = selection.untolerated(node.taints) or ""
        if message:
            return _rejection(Rule.TAINTS, message)
        if message := selection.mismatch(node.name, node.labels):
            return _rejection(Rule.NODE_AFFINITY, message)
        for spread in self._constraints.spread:
            if spread.topology_key not in node.labels:
                return Rejection(
                    Rule.NODE_AFFINITY, f"it lacks the label {spread.topology_key}, by which the pod is spread"
                )
        for each, why in self._selections:
            if each.mismatch(node.name, node.labels):
                return why
        return None

    def is_only_skewed(self, node: ModelNode) -> bool:
        """Whether the node takes the pod, or would once other domains have more pods."""
        return (rejection := self.rejects(node)) is None or rejection.rule is Rule.SPREAD

    def berth_rejects(self, node: ModelNode) -> Rejection | None:
        answer = self._check_fit(node)
        return Rejection(Rule.BERTH, answer.message, answer) if isinstance(answer, Unschedulable) else None

    def reasons(self) -> Counter[str]:
        """How many nodes give each reason."""
        nodes = self._model.nodes.values() if self.named_nodes is None else self.named_nodes
        reasons = Counter(found.message for found in map(self.rejects, nodes) if found)
        return reasons + Counter({_NOT_NAMED: len(self._model.nodes) - len(nodes)})

    def place(self, pod: ModelPod, node: ModelNode) -> ModelPod:
        """Add a pod of this shape to a node that allows it, on the NIC that Berth would give it."""
        nics = self._check_fit(node) if self._demand.mbps else []
        if self.unbound_claims:
            claims = self._still_unbound()
            volumes = self._model.free_volumes.match((claim for _, claim in claims), node.name, node.labels)
            for (name, _), volume in zip(claims, volumes or (), strict=False):
                self._model.give_volume(volume, name)
        return self._model.add_pod(pod, node, nics[0].id if isinstance(nics, list) and nics else "")

    def node_info(self, node: ModelNode) -> NodeInfo:
        return node_as_seen_by(self._model.cache, self.pod, node.name, node.info)

    def _check_fit(self, node: ModelNode) -> Unschedulable | list[Nic]:
        if not self._demand:
            return []
        # Once the pod is on the node, the question is about the next pod of its shape.
        pod = self._next_pod if self.pod.uid in node.pods else self.pod
        return check_fit(self._model.cache, pod, node.name, info=node.info, demand=self._demand)

    @cached_property
    def _next_pod(self) -> ModelPod:
        return self.pod._replace(uid="")

    def _still_unbound(self) -> list[tuple[Name | None, Claim]]:
        return [each for each in self.unbound_claims if each[0] not in self._model.free_volumes.given_to]

    def _check_free_volumes(self, node: ModelNode) -> Rejection | None:
        free = self._model.free_volumes
        for name, claim in self.unbound_claims:
            if claim.selected_node not in ("", node.name):
                return _VOLUME
            if name in free.given_to and not free.reaches(free.given_to[name], node.name, node.labels):
                return _VOLUME
        claims = (claim for _, claim in self._still_unbound())
        return _NO_FREE_VOLUME if free.match(claims, node.name, node.labels) is None else None

    def _check_skew(self, node: ModelNode) -> Rejection | None:
        for skew, counts_itself in self._skews:
            if not skew.allows(node, counts_itself):
                return Rejection(Rule.SPREAD, f"it would exceed the pod's maxSkew over {skew.spread.topology_key}")
        return None

    def _check_ports(self, node: ModelNode) -> Rejection | None:
        for wanted in sorted(self._constraints.ports):
            if any(wanted.conflicts_with(used) for pod in node.pods.values() for used in pod.constraints.ports):
                in_use = f"host port {wanted.port}/{wanted.protocol} is in use"
                return Rejection(Rule.PORTS, in_use if wanted.port else "another replica uses the same host ports")
        return None

    def _check_resources(self, node: ModelNode) -> Rejection | None:
        if node.allocatable is None:
            return None
        lacking = [
            name
            for name, amount in self._constraints.requests
            if amount > node.allocatable.get(name, 0) - node.requested[name]
            and (name != keys.BANDWIDTH or node.checks_bandwidth)
            and (node.allocatable.get(name) or not self._model.objects.may_come_from_dra(name))
        ]
        if keys.BANDWIDTH in lacking and keys.BANDWIDTH not in node.allocatable and node.info.inventory.nics:
            return NOT_ADVERTISED
        return Rejection(Rule.RESOURCES, f"it has too little room for {', '.join(lacking)}") if lacking else None

    def _check_affinity(self, node: ModelNode) -> Rejection | None:
        for term in self._constraints.affinity:
            value = node.labels.get(term.topology_key)
            if value is None or ((term.topology_key, value) not in self._attracting and not self.chooses_its_domain):
                return _AFFINITY
        return None


def _check_anti_affinity(terms: _AntiAffinity, node: ModelNode) -> Rejection | None:
    for term, domains, rejection in terms:
        if (term.topology_key, node.labels.get(term.topology_key)) in domains:
            return rejection
    return None


def describe(reasons: Counter[str]) -> str:
    parts = (f"{count} node{'s' * (count != 1)}: {message}" for message, count in reasons.most_common())
    return "; ".join(parts) or "there are no nodes"
