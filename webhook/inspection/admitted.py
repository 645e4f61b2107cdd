"""The pod that a manifest would create, or that exists, together with what admission does to it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from webhook.admission.chain import Chain
from webhook.admission.record import undo_edits
from webhook.admission.review import PodRequest, WorkloadRequest, decide, read_manifest
from webhook.admission.templates import pod_from
from webhook.admission.verdict import Verdict
from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain import keys, schemas
from webhook.domain.defaults import with_defaults
from webhook.domain.errors import Refusal, quoted
from webhook.domain.objects import Json, annotations_of, dig, labels_of
from webhook.inspection.preview import preview
from webhook.planning import schemas as model_schemas
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod, read_model_pod
from webhook.planning.workloads import with_default_tolerations
from webhook.workloads.limit_ranges import LimitRanges
from webhook.workloads.pod_set import PodSet
from webhook.workloads.validation import api_server_faults

_NO_LIMITS = LimitRanges([])


def check_form(pod_set: PodSet) -> schemas.Pod:
    """Returns the template. Raises BadInput if a field that is read later has the wrong type."""
    where = "its worker" if pod_set.made_by else schemas.field_name(pod_set.path)
    schemas.parse(schemas.Object, pod_set.obj)
    schemas.parse(model_schemas.Pod, pod_set.template, where)
    return schemas.parse(schemas.Pod, pod_set.template, where)


class Admitted(NamedTuple):
    pod_set: PodSet | None  # None for a pod that exists.
    as_written: schemas.Pod  # Without Berth's edits.
    final: schemas.Pod  # As the scheduler sees it.
    verdict: Verdict  # Berth's own.
    priority: int
    other_refusals: Sequence[str] = ()  # The API server's and Fluid's.
    not_checked: Sequence[str] = ()

    @property
    def exists(self) -> bool:
        return self.pod_set is None

    @property
    def refusals(self) -> list[str]:
        return [*map(str, self.verdict.refusals), *self.other_refusals]

    @property
    def warnings(self) -> list[str]:
        return [*self.verdict.warnings, *(self.pod_set.warnings if self.pod_set else ())]


class Admission(NamedTuple):
    """All that happens to a manifest's pod before a scheduler sees it."""

    chain: Chain
    default_namespace: str
    limit_ranges: Mapping[str, LimitRanges] = {}  # By namespace.
    is_live: bool = False  # Then an object that is not found does not exist.

    def admit(self, pod_set: PodSet, reader: ClusterReader) -> Admitted:
        """A StatefulSet is admitted first, and its pod is then made from the result, as in a cluster."""
        namespace = pod_set.namespace(self.default_namespace)
        request = read_manifest(pod_set.obj, namespace)
        stored = decide(self.chain, request, reader).result if isinstance(request, WorkloadRequest) else pod_set.obj
        limits = self.limit_ranges.get(namespace, _NO_LIMITS)
        pod = limits.with_defaults(_as_its_controller_sends(pod_from(stored, pod_set.path, namespace), pod_set))
        verdict = preview(self.chain, PodRequest(pod, namespace), reader)
        faults = api_server_faults(with_defaults(pod), has_own_name=not pod_set.path) or list(limits.faults(pod))
        not_checked = [*pod_set.not_checked, *limits.not_checked]
        priority, class_name = dig(pod, "spec", "priority"), dig(pod, "spec", "priorityClassName") or ""
        with suppress(Refusal):
            priority = reader.priority(class_name) if priority is None else priority
            if priority is None and self.is_live:
                faults.append(f"spec.priorityClassName: there is no PriorityClass {quoted(class_name)}")
        if priority is None:
            not_checked.append(f"its priority, since the PriorityClass {quoted(class_name)} was not found")
        refusals = [*pod_set.refusals, *(f"invalid_pod: the API server would refuse it: {each}" for each in faults)]
        final = schemas.parse(schemas.Pod, verdict.result)
        return Admitted(pod_set, undo_edits(pod).pod, final, verdict, priority or 0, refusals, not_checked)


def _as_its_controller_sends(pod: schemas.Pod, pod_set: PodSet) -> schemas.Pod:
    metadata: Json = {**(pod.get("metadata") or {}), "name": pod_set.name}
    spec: Json = {**(pod.get("spec") or {})}
    added = dict(pod_set.labels)
    if (pod_set.group, pod_set.obj["kind"]) == ("batch", "Job") and len(pod_set.name) < 64:
        added |= dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), pod_set.name.strip("-."))
    if added:
        metadata["labels"] = labels_of(pod) | added
    if pod_set.owner:
        metadata["ownerReferences"] = [{"apiVersion": pod_set.owner[0], "kind": pod_set.owner[1]}]
    if pod_set.scheduler and not spec.get("schedulerName"):
        spec["schedulerName"] = pod_set.scheduler
    return schemas.parse(schemas.Pod, {**pod, "metadata": metadata, "spec": spec})


def without_its_node(pod: schemas.Pod, config: Config) -> schemas.Pod:
    """The pod as it was before it was bound."""
    if not dig(pod, "spec", "nodeName"):
        return pod
    written = {*config.network.bind_keys, keys.ALLOCATION}
    annotations = {key: value for key, value in annotations_of(pod).items() if key not in written}
    spec = {key: value for key, value in dig(pod, "spec").items() if key != "nodeName"}
    return schemas.parse(
        schemas.Pod, {**pod, "metadata": {**dig(pod, "metadata"), "annotations": annotations}, "spec": spec}
    )


def admit_existing(chain: Chain, obj: Json, reader: ClusterReader) -> Admitted:
    """The verdict is what today's config does to the pod as its author wrote it."""
    pod = schemas.parse(schemas.Pod, obj)
    request = PodRequest(
        undo_edits(without_its_node(pod, chain.config)).pod, dig(pod, "metadata", "namespace") or "default"
    )
    return Admitted(None, request.obj, pod, decide(chain, request, reader), dig(pod, "spec", "priority") or 0)


def model_pod(model: ClusterModel, admitted: Admitted, pod: schemas.Pod) -> ModelPod:
    """`pod` is one of the two forms that `admitted` has."""
    found = model.with_demand(read_model_pod(pod), model.cache.read_pod(pod))
    found = found._replace(priority=admitted.priority, dataset_selection=None)
    return with_default_tolerations(found, admitted.pod_set.obj["kind"]) if admitted.pod_set else found
