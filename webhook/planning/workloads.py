"""The pods that a workload's controller would create."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook.domain.node_selection import Toleration
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod

_NODE = "node.kubernetes.io/"
# The API server gives every pod the first two, and the DaemonSet controller gives its pods the rest.
_DEFAULT_TOLERATIONS = {Toleration(_NODE + key, "Exists", "", "NoExecute") for key in ("not-ready", "unreachable")}
_DAEMON_TOLERATIONS = {
    Toleration(_NODE + key, "Exists", "", "NoSchedule")
    for key in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
}


class Workload(NamedTuple):
    kind: str
    template: ModelPod  # As admission leaves it, with the workload's name.
    replicas: int | None = None  # None keeps the number that it has.
    first_ordinal: int = 0
    claim_templates: tuple[str, ...] = ()
    refusals: Sequence[str] = ()

    @property
    def key(self) -> tuple[str, str, str]:
        return self.template.namespace, self.kind, self.template.name

    @property
    def names_its_pods(self) -> bool:
        return self.kind == "Pod" or self.kind.endswith("StatefulSet")


def with_default_tolerations(pod: ModelPod, kind: str) -> ModelPod:
    selection = pod.constraints.selection
    tolerations = selection.tolerations | _DEFAULT_TOLERATIONS | (_DAEMON_TOLERATIONS if kind == "DaemonSet" else set())
    return pod._replace(constraints=pod.constraints._replace(selection=selection._replace(tolerations=tolerations)))


def pinned(pod: ModelPod, node: str) -> ModelPod:
    """The pod, required to be on this node."""
    selection = pod.constraints.selection
    here = frozenset([("matchFields", "metadata.name", "In", frozenset([node]))])
    terms = frozenset([here] if selection.terms is None else (term | here for term in selection.terms if term))
    return pod._replace(nominated=node, constraints=pod.constraints._replace(selection=selection._replace(terms=terms)))


def replicas_to_create(model: ClusterModel, workload: Workload, existing: int) -> list[ModelPod]:
    template = workload.template
    if workload.kind == "DaemonSet":
        rejects = template.constraints.selection.rejects
        nodes = [node.name for node in model.nodes.values() if not rejects(node.name, node.labels, node.taints)]
        return [pinned(_replica(workload, number), node) for number, node in enumerate(nodes)]
    count = (existing or 1) if workload.replicas is None else workload.replicas
    replicas = [_replica(workload, workload.first_ordinal + number) for number in range(count)]
    return [pinned(pod, template.node) for pod in replicas] if template.node else replicas


def _replica(workload: Workload, ordinal: int) -> ModelPod:
    template = workload.template
    name = template.name if workload.kind == "Pod" else f"{template.name}-{ordinal}"
    claims = (*template.claims, *(f"{claim}-{name}" for claim in workload.claim_templates))
    return template._replace(uid=f"new {workload.kind} {template.namespace}/{name}", name=name, claims=claims)


def is_replaced(model: ClusterModel, pod: ModelPod, template: ModelPod) -> bool:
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
        or bool(wants.selection.mismatch(node.name, node.labels) and not has.selection.mismatch(node.name, node.labels))
    )
