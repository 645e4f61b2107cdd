"""Matches an admitted manifest with the pods that it has in the cluster already."""

from collections.abc import Sequence
from typing import Any

from webhook.admission.record import undo_edits
from webhook.domain import schemas
from webhook.domain.defaults import canonical_amounts
from webhook.domain.errors import BadInput
from webhook.domain.objects import dig, labels_of
from webhook.inspection.admitted import Admitted, check_form, model_pod
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod, read_model_pod
from webhook.planning.owners import WorkloadKey
from webhook.planning.volumes import Claim, read_claim
from webhook.planning.workloads import Members, Workload, with_allocated_ports
from webhook.workloads.fields import maps, text
from webhook.workloads.pod_set import PodSet

_MAX_PODS = 150_000  # The most that Kubernetes supports in a cluster.


def check_for_model(pod_set: PodSet) -> None:
    """Raises BadInput if the model could not read the set's pods."""
    template = check_form(pod_set)
    try:
        read_model_pod(template)
    except BadInput as error:
        raise BadInput(".".join(filter(None, [schemas.field_name(pod_set.path), str(error)]))) from None
    _claim_templates(pod_set)


def _claim_templates(pod_set: PodSet) -> dict[str, Claim]:
    listed = maps(pod_set.spec, "volumeClaimTemplates") if pod_set.has_ordinals else []
    try:
        return {text(each, "metadata", "name"): read_claim(each) for each in listed}
    except BadInput as error:
        raise BadInput(f"spec.volumeClaimTemplates: {error}") from None


def workload_of(model: ClusterModel, members: Members, admitted: Admitted, number: int = 0) -> Workload:
    """`number` tells apart the pods of workloads that have one name."""
    pod_set, final = admitted.pod_set, admitted.final
    assert pod_set
    key = WorkloadKey(dig(final, "metadata", "namespace"), pod_set.group, pod_set.obj["kind"], pod_set.name)
    existing = members.of(key, pod_set)
    outdated = _outdated(model, admitted, existing)
    if label := pod_set.revision_label:  # Terms with matchLabelKeys tell revisions apart by it.
        current = (pod.labels.get(label, "") for pod in existing if pod.uid not in outdated)
        metadata = {**dig(final, "metadata"), "labels": labels_of(final) | {label: next(current, "(new)")}}
        final = schemas.parse(schemas.Pod, {**final, "metadata": metadata})
    template = model_pod(model, admitted, final)._replace(uid=f"new {number}")
    if pod_set.allocates_ports:
        template = with_allocated_ports(template, existing)
    claims = _claim_templates(pod_set)
    return Workload(pod_set, key, template, existing, outdated, claims, admitted.refusals, admitted.not_checked)


def _outdated(model: ClusterModel, admitted: Admitted, existing: list[ModelPod]) -> set[str]:
    """The pods whose controller has another template. Where the controller is not known, only images are compared."""
    pod_set = admitted.pod_set
    assert pod_set
    if pod_set.made_by or not pod_set.path:  # A runtime's template has only the fields that the model reads.
        return set()
    wanted, images = undo_edits(check_form(pod_set)).pod, set(read_model_pod(admitted.final).images) - {""}
    by_controller: dict[object, bool] = {}
    found = set()
    for pod in existing:
        stored = dig(model.owners.controller(pod), "spec", "template")
        if stored is not None and pod.controller not in by_controller:
            by_controller[pod.controller] = _is_part_of(wanted, undo_edits(schemas.parse(schemas.Pod, stored)).pod)
        if not by_controller.get(pod.controller, images <= set(pod.images)):
            found.add(pod.uid)
    return found


def _is_part_of(wanted: Any, stored: Any, field: str = "") -> bool:
    """The stored template also has the API server's defaults, and lacks what is empty."""
    if field in ("requests", "limits") and isinstance(wanted, dict):
        return canonical_amounts(wanted) == canonical_amounts(stored)
    if isinstance(wanted, dict):
        return all(_is_part_of(value, dig(stored, key), key) for key, value in wanted.items())
    if isinstance(wanted, list):
        return len(wanted) == len(stored or ()) and all(map(_is_part_of, wanted, stored or ()))
    return wanted is None or wanted == stored or (not wanted and stored is None) or str(wanted) == stored


def check_total(pod_sets: Sequence[PodSet], nodes: int = 0) -> None:
    if (total := sum(nodes if each.on_every_node else each.replicas or 0 for each in pod_sets)) > _MAX_PODS:
        raise BadInput(f"the workloads have {total:,} replicas together; allowed: {_MAX_PODS:,}, as in a cluster")
