"""A workload's pods: those that exist, and those that its controller would create."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook.domain.defaults import NODE_TAINTS
from webhook.domain.node_selection import Toleration
from webhook.domain.objects import dig, includes
from webhook.planning.constraints import HostPort
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod
from webhook.planning.owners import WorkloadKey
from webhook.planning.volumes import Claim
from webhook.workloads.pod_set import PodSet

# The API server gives every pod the first two, and the DaemonSet controller gives its pods the rest.
_DEFAULT_TOLERATIONS = {Toleration(key, "Exists", "", "NoExecute") for key in NODE_TAINTS}
_DAEMON_TOLERATIONS = {
    Toleration(f"node.kubernetes.io/{key}", "Exists", "", "NoSchedule")
    for key in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
}


class Workload(NamedTuple):
    pod_set: PodSet
    key: WorkloadKey
    template: ModelPod  # As admission leaves it, with the workload's name.
    existing: list[ModelPod]  # Its pods, bound or not.
    outdated: set[str]  # The UIDs of those that were made from another template.
    claim_templates: dict[str, Claim]
    refusals: Sequence[str] = ()
    not_checked: Sequence[str] = ()


class Members:
    """The pods of each workload, through any chain of owners."""

    def __init__(self, model: ClusterModel) -> None:
        self._by_key: dict[WorkloadKey, list[ModelPod]] = {}
        for pod in (*(pod for node in model.nodes.values() for pod in node.pods.values()), *model.pending):
            for key in (WorkloadKey(pod.namespace, "", "Pod", pod.name), *model.owners.chain(pod)):
                self._by_key.setdefault(key, []).append(pod)

    def of(self, key: WorkloadKey, pod_set: PodSet) -> list[ModelPod]:
        if not dig(pod_set.obj, "metadata", "name"):  # With generateName, each is a new object.
            return []
        return [
            pod
            for pod in self._by_key.get(key, ())
            if includes(pod.labels, pod_set.labels)
            and not (pod_set.other_than and includes(pod.labels, pod_set.other_than))
        ]


def with_default_tolerations(pod: ModelPod, kind: str) -> ModelPod:
    selection = pod.constraints.selection
    tolerations = selection.tolerations | _DEFAULT_TOLERATIONS | (_DAEMON_TOLERATIONS if kind == "DaemonSet" else set())
    return pod._replace(constraints=pod.constraints._replace(selection=selection._replace(tolerations=tolerations)))


def with_allocated_ports(pod: ModelPod, existing: Sequence[ModelPod]) -> ModelPod:
    """Fluid picks ports that no other runtime has. Port 0 stands for them until a pod shows what they are."""
    ports = existing[0].constraints.ports if existing else {HostPort(0, pod.title, "")}
    return pod._replace(constraints=pod.constraints._replace(ports=pod.constraints.ports | ports))


def pinned(pod: ModelPod, node: str) -> ModelPod:
    """The pod, required to be on this node."""
    selection = pod.constraints.selection
    here = frozenset([("matchFields", "metadata.name", "In", frozenset([node]))])
    terms = frozenset([here] if selection.terms is None else (term | here for term in selection.terms if term))
    return pod._replace(nominated=node, constraints=pod.constraints._replace(selection=selection._replace(terms=terms)))


def replicas_to_create(model: ClusterModel, workload: Workload, existing: int) -> list[ModelPod]:
    template, pod_set = workload.template, workload.pod_set
    if pod_set.on_every_node:
        rejects = template.constraints.selection.rejects
        nodes = [node.name for node in model.nodes.values() if not rejects(node.name, node.labels, node.taints)]
        return [pinned(replica(model, workload, number), node) for number, node in enumerate(nodes)]
    first = (pod_set.has_ordinals and dig(pod_set.spec, "ordinals", "start")) or 0
    count = (existing or 1) if pod_set.replicas is None else pod_set.replicas
    replicas = [replica(model, workload, first + number) for number in range(count)]
    return [pinned(pod, template.node) for pod in replicas] if template.node else replicas


def replica(model: ClusterModel, workload: Workload, ordinal: int) -> ModelPod:
    template, storage = workload.template, model.objects.storage
    name = f"{template.name}-{ordinal}" if workload.pod_set.path else template.name
    pod = template._replace(uid=f"{template.uid} {ordinal}", name=name)
    for prefix, claim in workload.claim_templates.items():
        if (pod.namespace, f"{prefix}-{name}") in storage.claims:
            pod = pod._replace(claims=(*pod.claims, f"{prefix}-{name}"))
        else:
            pod = pod._replace(new_claims=(*pod.new_claims, storage.with_class(claim)))
    return pod


def asks_for_more(model: ClusterModel, template: ModelPod, pod: ModelPod) -> bool:
    """Whether the template asks for something that the running pod does not have.

    They are not compared for equality, since admission and other webhooks add to a pod.
    """
    has, wants, node = pod.constraints, template.constraints, model.nodes[pod.node]
    requests = dict(has.requests)
    terms = {term for term in wants.anti_affinity if not term.separates_datasets}
    return (
        pod.demand != template.demand
        or any(amount > requests.get(name, 0) for name, amount in wants.requests)
        or not wants.ports <= has.ports
        or not terms <= set(has.anti_affinity)
        or not set(wants.affinity) <= set(has.affinity)
        or not set(wants.spread) <= set(has.spread)
        or bool(wants.selection.mismatch(node.name, node.labels) and not has.selection.mismatch(node.name, node.labels))
    )
