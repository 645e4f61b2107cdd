"""AdmissionReview v1: from a request to a verdict, and from a verdict to the reply."""

import binascii
from typing import Any, Literal, NamedTuple, Required

import orjson
from typing_extensions import TypedDict

from webhook.admission.mutation import mutate_pod, mutate_workload, shape_of
from webhook.admission.updates import check_update
from webhook.admission.verdict import Verdict
from webhook.cluster.facts import Facts
from webhook.domain import shapes
from webhook.domain.errors import printable
from webhook.domain.tree import Json, dig
from webhook.expanders.chain import Chain

_MAX_WARNINGS = 16
_MAX_WARNING_LENGTH = 256


class _Kind(TypedDict, total=False):
    group: str
    kind: Required[str]


class _Request(TypedDict, total=False):
    uid: Required[str]
    kind: Required[_Kind]
    operation: Required[Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]]
    namespace: str | None
    subResource: str | None


class _Review(TypedDict):
    request: _Request


class Request(NamedTuple):
    """`shape` is None for what is none of Berth's business. `stored` is set for an UPDATE."""

    obj: Json
    namespace: str
    shape: type | None
    stored: Json | None = None
    uid: str = ""

    @property
    def kind(self) -> str:
        """One of a few words, for the log."""
        return "other" if self.shape is None else "pod" if self.shape is shapes.Pod else "statefulset"


def read_review(review: Any) -> Request:
    shapes.check(_Review, review)
    request = review["request"]
    shape = shape_of(request["kind"].get("group", ""), request["kind"]["kind"])
    if shape is None or request.get("subResource") or request["operation"] not in ("CREATE", "UPDATE"):
        return Request({}, "", None, uid=request["uid"])
    obj, stored = request.get("object"), None
    shapes.check(shape, obj, "request.object")
    if request["operation"] == "UPDATE":
        shapes.check(shape, stored := request.get("oldObject"), "request.oldObject")
    if shape is shapes.Workload and "kind" not in obj:
        obj["kind"] = request["kind"]["kind"]
    namespace = request.get("namespace") or dig(obj, "metadata", "namespace") or "default"
    return Request(obj, namespace, shape, stored, request["uid"])


def read_manifest(obj: Json, default_namespace: str) -> Request:
    """The request that creating this object would make."""
    shape = shape_of(obj["apiVersion"].rpartition("/")[0], obj["kind"])
    if shape is None:
        return Request(obj, "", None)
    shapes.check(shape, obj)
    return Request(obj, dig(obj, "metadata", "namespace") or default_namespace, shape)


def decide(chain: Chain, request: Request, facts: Facts) -> Verdict:
    obj, namespace, shape, stored, _ = request
    if shape is None:
        return Verdict(obj)
    if shape is shapes.Workload:
        verdict = mutate_workload(chain, facts, obj, namespace, stored)
        if stored and dig(verdict.result, "spec", "template") is dig(stored, "spec", "template"):
            return verdict  # Also when only observing: to let earlier additions fall off would start a rollout.
    elif stored is None:
        verdict = mutate_pod(chain, facts, obj, namespace)
    else:
        verdict = check_update(chain.config, facts.view, stored, obj, namespace)
    return verdict.as_observed(obj) if chain.config.placement.observes(namespace) else verdict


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
