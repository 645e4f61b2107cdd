"""The pod that a manifest would create, or that exists, together with what admission does to it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from pydantic import Field
from typing_extensions import TypedDict

from webhook.admission.record import undo_edits
from webhook.admission.review import PodRequest, WorkloadRequest, decide, read_manifest
from webhook.admission.templates import pod_from
from webhook.admission.verdict import Verdict
from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain import keys, schemas
from webhook.domain.errors import BadInput, Refusal
from webhook.domain.json_edits import Path
from webhook.domain.objects import Json, annotations_of, dig
from webhook.expanders.chain import Chain
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod, read_model_pod
from webhook.planning.workloads import Workload, with_default_tolerations
from webhook.reports.preview import preview

_TEMPLATES = (("spec", "template"), ("spec", "jobTemplate", "spec", "template"), ("template",))
_MAX_PODS = 150_000  # The most that Kubernetes supports in a cluster.
_Count = Annotated[int, Field(ge=0, le=_MAX_PODS)] | None


class _Ordinals(TypedDict, total=False):
    start: _Count


class _Counts(TypedDict, total=False):
    replicas: _Count
    parallelism: _Count
    completions: int | None
    ordinals: _Ordinals | None
    volumeClaimTemplates: schemas.List[schemas.Object] | None


def template_path(obj: Json) -> tuple[str, ...] | None:
    """Where the object's pod is: () for a Pod, or None if it has no template."""
    if obj["kind"] == "Pod":
        return ()
    return next((path for path in _TEMPLATES if dig(obj, *path, "spec", "containers") is not None), None)


def templates_at_any_depth(value: Any, path: Path = ()) -> Iterator[Path]:
    containers = dig(value, "spec", "containers")
    if path and containers is not None and (isinstance(containers, list) or path[-1] == "template"):
        yield path
    elif isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            if (*path, step) != ("status",):
                yield from templates_at_any_depth(member, (*path, step))


def check_manifest(obj: Json) -> bool:
    """Whether the object has a pod. Raises BadInput if a field that is read later is malformed."""
    schemas.parse(schemas.Object, obj)
    if (path := template_path(obj)) is None:
        return False
    pod = schemas.parse(schemas.Pod, dig(obj, *path), ".".join(path))
    if path:
        schemas.parse(_Counts, dig(obj, *path[:-1]), ".".join(path[:-1]))
    try:
        read_model_pod(pod)
    except BadInput as error:
        raise BadInput(".".join([*path, str(error)])) from None
    return True


class Admitted(NamedTuple):
    obj: Json  # The manifest, or the pod that exists.
    exists: bool
    as_written: schemas.Pod  # Without Berth's edits.
    final: schemas.Pod  # As the scheduler sees it.
    verdict: Verdict
    priority: int


def admit_manifest(
    chain: Chain, obj: Json, default_namespace: str, reader: ClusterReader, path: Path | None = None
) -> Admitted:
    """A StatefulSet is admitted first, and its pod is then made from the result, as in a cluster."""
    path, namespace = path or template_path(obj) or (), dig(obj, "metadata", "namespace") or default_namespace
    request = read_manifest(obj, namespace)
    stored = decide(chain, request, reader).result if isinstance(request, WorkloadRequest) else obj
    pod = pod_from(stored, path, namespace)
    verdict = preview(chain, PodRequest(pod, namespace), reader)
    priority = dig(pod, "spec", "priority")
    with suppress(Refusal):
        priority = reader.priority(dig(pod, "spec", "priorityClassName") or "") if priority is None else priority
    return Admitted(obj, False, undo_edits(pod).pod, schemas.parse(schemas.Pod, verdict.result), verdict, priority or 0)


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
    return Admitted(obj, True, request.obj, pod, decide(chain, request, reader), dig(pod, "spec", "priority") or 0)


def model_pod(model: ClusterModel, admitted: Admitted, pod: schemas.Pod) -> ModelPod:
    """`pod` is one of the two forms that `admitted` has."""
    found = model.with_demand(read_model_pod(pod), model.cache.read_pod(pod))
    found = found._replace(priority=admitted.priority, dataset_selection=None)
    return found if admitted.exists else with_default_tolerations(found, admitted.obj["kind"])


def workload_of(model: ClusterModel, admitted: Admitted) -> Workload:
    obj, path = admitted.obj, template_path(admitted.obj)
    spec: _Counts = dig(obj, *path[:-1]) if path else {"replicas": 1}
    replicas = spec.get("replicas")
    if obj["kind"] in ("Job", "CronJob"):
        replicas = 1 if (parallelism := spec.get("parallelism")) is None else parallelism
        replicas = min(replicas, spec.get("completions") or replicas)
    return Workload(
        kind=obj["kind"],
        template=model_pod(model, admitted, admitted.final),
        replicas=replicas,
        first_ordinal=dig(spec, "ordinals", "start") or 0,
        claim_templates=tuple(dig(each, "metadata", "name") for each in spec.get("volumeClaimTemplates") or ()),
        refusals=[str(refusal) for refusal in admitted.verdict.refusals],
    )
