"""AdmissionReview v1: from a request to a verdict, and from a verdict to the reply."""

import binascii
from typing import Any, Literal, NamedTuple, Required

import orjson
from typing_extensions import TypedDict

from webhook.admission.chain import Chain
from webhook.admission.mutate import mutate_pod, mutate_workload, template_of, undo_pod, undo_workload
from webhook.admission.reapply import restore_pod_edits
from webhook.admission.templates import CHECKED_KINDS, warnings_about_pods
from webhook.admission.updates import check_update
from webhook.admission.verdict import Verdict
from webhook.cluster.reader import ClusterReader
from webhook.domain import keys, schemas
from webhook.domain.errors import Refusal, printable
from webhook.domain.json_edits import Path
from webhook.domain.objects import Json, annotations_of, dig

_MAX_WARNINGS = 16
_MAX_WARNING_LENGTH = 256
_POD = "", "Pod"
_NODES = "system:nodes"
_WORKLOADS = {("apps", "StatefulSet"), ("apps.kruise.io", "StatefulSet"), ("workload.fluid.io", "AdvancedStatefulSet")}


class _Kind(TypedDict, total=False):
    group: str
    kind: Required[str]


class AdmissionRequest(TypedDict, total=False):
    uid: Required[str]
    kind: Required[_Kind]
    operation: Required[Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]]
    namespace: str | None
    resource: Any
    subResource: str | None
    dryRun: bool | None
    userInfo: Any
    object: Any
    oldObject: Any


class AdmissionReview(TypedDict):
    request: AdmissionRequest


class PodRequest(NamedTuple):
    obj: schemas.Pod
    namespace: str
    stored: schemas.Pod | None = None  # Set for an UPDATE.
    from_manifest: bool = False
    may_be_a_node: bool = True  # Whoever sent it. Only a kubelet makes mirror pods.


class WorkloadRequest(NamedTuple):
    obj: schemas.Workload
    namespace: str
    stored: schemas.Workload | None = None


class TemplateRequest(NamedTuple):
    """A workload that gets warnings about its pods, and is never changed or refused."""

    obj: Json
    namespace: str
    path: Path


class OtherRequest(NamedTuple):
    """A kind or an operation that Berth does not handle."""

    obj: Json
    namespace: str = ""


Request = PodRequest | WorkloadRequest | TemplateRequest | OtherRequest


def read_review(review: object) -> tuple[str, Request]:
    """The review's UID, and what it asks."""
    request = schemas.parse(AdmissionReview, review)["request"]
    uid, kind = request["uid"], (request["kind"].get("group", ""), request["kind"]["kind"])
    if request.get("subResource") or request["operation"] not in ("CREATE", "UPDATE"):
        return uid, OtherRequest({})
    obj, old, is_update = request.get("object"), request.get("oldObject"), request["operation"] == "UPDATE"
    namespace = request.get("namespace") or dig(obj, "metadata", "namespace") or "default"
    if kind == _POD:
        pod = schemas.parse(schemas.Pod, obj, "request.object")
        stored_pod = schemas.parse(schemas.Pod, old, "request.oldObject") if is_update else None
        groups = dig(request, "userInfo", "groups")
        return uid, PodRequest(
            pod, namespace, stored_pod, may_be_a_node=not isinstance(groups, list) or _NODES in groups
        )
    if kind in _WORKLOADS:
        workload = schemas.parse(schemas.Workload, obj, "request.object")
        workload.setdefault("kind", kind[1])
        stored = schemas.parse(schemas.Workload, old, "request.oldObject") if is_update else None
        return uid, WorkloadRequest(workload, namespace, stored)
    if (path := CHECKED_KINDS.get(kind)) and dig(obj, *path) not in (None, dig(old, *path)):
        return uid, TemplateRequest({**(obj or {}), "kind": kind[1]}, namespace, path)
    return uid, OtherRequest({})


def read_manifest(obj: Json, default_namespace: str) -> Request:
    """The request that creating this object would make."""
    kind = obj["apiVersion"].rpartition("/")[0], obj["kind"]
    namespace = dig(obj, "metadata", "namespace") or default_namespace
    if kind == _POD:
        return PodRequest(schemas.parse(schemas.Pod, obj), namespace)
    if kind in _WORKLOADS:
        return WorkloadRequest(schemas.parse(schemas.Workload, obj), namespace)
    if kind in CHECKED_KINDS and isinstance(namespace, str):
        return TemplateRequest(obj, namespace, CHECKED_KINDS[kind])
    return OtherRequest(obj)


def _is_a_mirror(pod: schemas.Pod) -> bool:
    return keys.MIRROR in annotations_of(pod) and bool(dig(pod, "spec", "nodeName"))


def decide(chain: Chain, request: Request, reader: ClusterReader) -> Verdict:
    if isinstance(request, OtherRequest):
        return Verdict.allowed(request.obj)
    if isinstance(request, TemplateRequest):
        return Verdict.allowed(
            request.obj, warnings_about_pods(chain, reader, request.obj, request.path, request.namespace)
        )
    if isinstance(request, WorkloadRequest):
        verdict = mutate_workload(chain, reader, request.obj, request.namespace, request.stored)
        if request.stored and dig(verdict.result, "spec", "template") is template_of(request.stored):
            return verdict  # Even in observe mode: dropping Berth's earlier edits would start a rollout.
    elif (is_a_mirror := _is_a_mirror(request.obj)) and request.may_be_a_node:
        return Verdict.allowed(request.obj)  # Its static pod runs whatever is done to this copy of it.
    elif is_a_mirror and request.stored is None:
        refusal = Refusal("not_a_node", f"annotation {keys.MIRROR} is for mirror pods, which only a node creates")
        verdict = Verdict.denied(request.obj, [refusal])
    elif request.stored is None:
        verdict = mutate_pod(chain, reader, request.obj, request.namespace, from_manifest=request.from_manifest)
    else:
        restored = restore_pod_edits(request.stored, request.obj)
        verdict = check_update(chain, reader, request.stored, restored, request.namespace)
        if not verdict.refusals:  # Even in observe mode: the API server would reject the change to the spec.
            return Verdict.patched(request.obj, verdict.result, verdict.warnings)
    return verdict.as_observed(request.obj) if chain.config.placement.observes(request.namespace) else verdict


def undo(request: Request) -> Verdict:
    if isinstance(request, OtherRequest | TemplateRequest):
        return Verdict.allowed(request.obj)
    return undo_pod(request.obj) if isinstance(request, PodRequest) else undo_workload(request.obj)


def reply(uid: str, verdict: Verdict) -> Json:
    response: Json = {"uid": uid, "allowed": not verdict.refusals}
    if verdict.refusals:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": printable(verdict.message)}
    elif verdict.patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = binascii.b2a_base64(orjson.dumps(verdict.patch), newline=False).decode()
    if verdict.warnings:
        distinct = list(dict.fromkeys(verdict.warnings))[:_MAX_WARNINGS]
        response["warnings"] = [f"berth: {printable(text)}"[:_MAX_WARNING_LENGTH] for text in distinct]
    if verdict.observed:
        response["auditAnnotations"] = {"observed": verdict.outcome}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
