"""Mutates a new pod, or a StatefulSet's template. The server and the offline commands both use this."""

from collections.abc import Sequence
from typing import Any, cast

from webhook.admission.bypass import check_node
from webhook.admission.chain import Chain
from webhook.admission.reapply import can_update_in_place, carry_over
from webhook.admission.record import MAX_BYTES, StoredEdit, undo_edits, write_record
from webhook.admission.verdict import Verdict
from webhook.cluster.pods import is_template_record
from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain import keys, schemas
from webhook.domain.errors import Refusal
from webhook.domain.objects import MAX_ANNOTATION_BYTES, annotation_bytes, annotations_of, dig, labels_of
from webhook.expanders.fields import WritableField
from webhook.expanders.mutation import Action, PodMutation, Subject
from webhook.expanders.placement import is_fluids

_ROOM_FOR_BIND = 2048
_NOTHING_UNDONE = f"annotation {keys.APPLIED} cannot be read, so nothing was undone"


def run_chain(
    chain: Chain,
    reader: ClusterReader,
    pod: schemas.Pod,
    namespace: str,
    workload: schemas.Workload | None = None,
    *,
    from_manifest: bool = False,
) -> PodMutation:
    original, first_container, added_labels, broken, edits = undo_edits(pod)
    labels = labels_of(pod)
    if workload and keys.INJECT in added_labels and keys.INJECT in labels_of(workload):
        # Berth copied this label from the StatefulSet, so the StatefulSet's current value replaces it.
        labels = {key: value for key, value in labels.items() if key != keys.INJECT}
    owners = ((workload or pod).get("metadata") or {}).get("ownerReferences") or []
    subject = Subject(
        original,
        namespace,
        labels,
        owners,
        workload,
        None if workload else first_container,
        from_manifest=from_manifest,
    )
    if edits and (workload is None or is_fluids(owners)) and _has_a_templates_affinity(pod, edits):
        subject = subject._replace(copied_terms=dig(pod, *WritableField.NODE_REQUIRED.layout.path) or [])
    mutation = chain.run(subject, reader)
    if mutation.dataset_has_changed:
        # Fluid tells applications where the cache is from the template, so the template's affinity must stay in force.
        spec = {**(original.get("spec") or {}), "affinity": dig(pod, "spec", "affinity")}
        kept = cast("schemas.Pod", {**original, "spec": spec})
        mutation = chain.run(subject._replace(pod=kept, copied_terms=None), reader)
    if broken and mutation.in_scope:
        mutation.warn(f"annotation {keys.APPLIED} cannot be read, so Berth's earlier edits are treated as the author's")
    if mutation.edits and (size := write_record(mutation)) > MAX_BYTES:
        mutation.refusals.append(Refusal("too_large", f"{keys.APPLIED} would take {size} bytes; allowed: {MAX_BYTES}"))
    return mutation


def _has_a_templates_affinity(pod: schemas.Pod, edits: Sequence[StoredEdit]) -> bool:
    """Whether Berth wrote a worker's affinity into the template that this is, or that this pod was made from."""
    return (
        is_template_record(annotations_of(pod)[keys.APPLIED])
        and keys.FLUID_APPLICATION not in labels_of(pod)  # Locality adds required terms too.
        and any((edit.action, edit.field) == (Action.ADD, WritableField.ANTI_REQUIRED) for edit in edits)
    )


def mutate_pod(
    chain: Chain, reader: ClusterReader, pod: schemas.Pod, namespace: str, *, from_manifest: bool = False
) -> Verdict:
    mutation = run_chain(chain, reader, pod, namespace, from_manifest=from_manifest)
    warnings, refusals = mutation.warnings, mutation.refusals
    if mutation.spec.get("nodeName") and (mutation.placement or mutation.mbps):
        check_node(reader.cache, mutation.pod, warnings, refusals)
    elif mutation.placement or mutation.mbps:
        refusals += _check_annotation_room(chain.config, mutation)
    if refusals:
        return Verdict.denied(pod, refusals, warnings)
    return Verdict.patched(pod, mutation.pod, warnings, mutation.edits)


def _check_annotation_room(config: Config, mutation: PodMutation) -> list[Refusal]:
    """Binding the pod adds annotations, among them a copy of those that net-attributes-keys names."""
    annotations = mutation.annotations
    needed = _ROOM_FOR_BIND + sum(2 * len(annotations.get(key) or "") for key in config.network.net_attributes_keys)
    if (size := annotation_bytes(annotations)) + needed <= MAX_ANNOTATION_BYTES:
        return []
    limit = MAX_ANNOTATION_BYTES - needed
    return [Refusal("too_large", f"metadata.annotations take {size} bytes; allowed: {limit}, as binding adds more")]


def mutate_workload(
    chain: Chain, reader: ClusterReader, workload: schemas.Workload, namespace: str, stored: schemas.Workload | None
) -> Verdict:
    template, before = template_of(workload), template_of(stored or {})
    if template is None:
        return Verdict.allowed(workload)
    if before is not None and is_written_alike(template, before):
        # Keep the stored template exactly, since any difference would restart the pods.
        return Verdict.patched(workload, _with_template(workload, before))
    mutation = run_chain(chain, reader, template, namespace, workload)
    warnings, refusals = mutation.warnings, mutation.refusals
    if refusals and before is not None:
        # Do not block an update for an error that the stored template has too.
        inherited = set(map(str, run_chain(chain, reader, before, namespace, stored).refusals))
        warnings += [f"its pods will be refused: {refusal}" for refusal in refusals if str(refusal) in inherited]
        refusals = [refusal for refusal in refusals if str(refusal) not in inherited]
        if not refusals:
            return Verdict.allowed(workload, warnings)
    if refusals:
        return Verdict.denied(workload, refusals, warnings)
    if (
        before is not None
        and workload.get("apiVersion") != "apps/v1"
        and mutation.spec.get("affinity") != dig(before, "spec", "affinity")
    ):
        # New affinity would make an Advanced StatefulSet recreate pods that it could update in place.
        old, new = undo_edits(before).pod, undo_edits(template).pod
        if can_update_in_place(_as_written(before), _as_written(template)):
            return Verdict.patched(workload, _with_template(workload, carry_over(before, old, new)), warnings)
    return Verdict.patched(workload, _with_template(workload, mutation.pod), warnings, mutation.edits)


def undo_pod(pod: schemas.Pod) -> Verdict:
    undone = undo_edits(pod)
    return Verdict.allowed(pod, [_NOTHING_UNDONE]) if undone.broken else Verdict.patched(pod, undone.pod)


def undo_workload(workload: schemas.Workload) -> Verdict:
    if (template := template_of(workload)) is None:
        return Verdict.allowed(workload)
    undone = undo_edits(template)
    if undone.broken:
        return Verdict.allowed(workload, [_NOTHING_UNDONE])
    return Verdict.patched(workload, _with_template(workload, undone.pod))


def template_of(workload: schemas.Workload) -> schemas.Pod | None:
    return (workload.get("spec") or {}).get("template")


def _with_template(workload: schemas.Workload, template: schemas.Pod) -> schemas.Workload:
    return {**workload, "spec": {**(workload.get("spec") or {}), "template": template}}


def is_written_alike(one: schemas.Pod, other: schemas.Pod) -> bool:
    """Whether two templates differ only in Berth's edits."""
    return one == other or bool(_as_written(one) == _as_written(other))


def _as_written(template: schemas.Pod) -> Any:
    return _without_empties(undo_edits(template).pod)


def _without_empties(value: Any, depth: int = 6) -> Any:
    """The API server adds and drops empty parents, so ignore those. Deeper down, `{}` can have a meaning."""
    if not isinstance(value, dict) or not depth:
        return value
    members = ((key, _without_empties(member, depth - 1)) for key, member in value.items())
    return {key: member for key, member in members if member not in (None, [], {})}
