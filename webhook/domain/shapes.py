"""Narrow views of the fields that Berth reads. They only check types; the data stays plain JSON."""

from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator
from typing_extensions import TypedDict

from webhook.domain.errors import BadInput, printable, quoted

MAX_ITEMS = 100_000

Strings = dict[str, str | None] | None


class Owner(TypedDict, total=False):
    apiVersion: str
    kind: str


class Metadata(TypedDict, total=False):
    name: str | None
    namespace: str | None
    uid: str | None
    resourceVersion: str | None
    labels: Strings
    annotations: Strings
    ownerReferences: list[Owner] | None


class Object(TypedDict, total=False):
    metadata: Metadata | None


class Expression(TypedDict, total=False):
    key: str
    operator: str
    values: list[str] | None


class NodeTerm(TypedDict, total=False):
    matchExpressions: list[Expression] | None
    matchFields: list[Expression] | None


class NodeSelector(TypedDict, total=False):
    nodeSelectorTerms: list[NodeTerm] | None


class NodePreference(TypedDict, total=False):
    preference: NodeTerm | None


class NodeAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: NodeSelector | None
    preferredDuringSchedulingIgnoredDuringExecution: list[NodePreference] | None


class PodPreference(TypedDict, total=False):
    podAffinityTerm: dict[str, Any] | None


class PodAntiAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: list[dict[str, Any]] | None
    preferredDuringSchedulingIgnoredDuringExecution: list[PodPreference] | None


class Affinity(TypedDict, total=False):
    nodeAffinity: NodeAffinity | None
    podAntiAffinity: PodAntiAffinity | None


class Resources(TypedDict, total=False):
    requests: dict[str, Any] | None
    limits: dict[str, Any] | None


class Container(TypedDict, total=False):
    name: str
    image: str | None
    imagePullPolicy: str | None
    resources: Resources | None


class ClaimSource(TypedDict, total=False):
    claimName: str


class Volume(TypedDict, total=False):
    persistentVolumeClaim: ClaimSource | None


class PodSpec(TypedDict, total=False):
    affinity: Affinity | None
    containers: list[Container] | None
    initContainers: list[Container] | None
    imagePullSecrets: list[dict[str, Any]] | None
    nodeName: str | None
    nodeSelector: Strings
    priority: int | None
    priorityClassName: str | None
    schedulerName: str | None
    tolerations: list[dict[str, Any]] | None
    volumes: list[Volume] | None


class PodCondition(TypedDict, total=False):
    type: str
    message: str | None


class PodStatus(TypedDict, total=False):
    phase: str | None
    nominatedNodeName: str | None
    conditions: list[PodCondition] | None


class Pod(Object, total=False):
    spec: PodSpec | None
    status: PodStatus | None


class WorkloadSpec(TypedDict, total=False):
    template: Pod | None


class Workload(Object, total=False):
    spec: WorkloadSpec | None


def _bounded(schema: Any) -> Any:
    """Stop at the first fault: an error for each of a million items would take a gigabyte."""
    if isinstance(schema, list):
        return [_bounded(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    limits = {"fail_fast": True, "max_length": MAX_ITEMS} if schema.get("type") in ("list", "dict") else {}
    return {key: _bounded(value) for key, value in schema.items()} | limits


@cache
def _validator(shape: type) -> Callable[..., object]:
    return SchemaValidator(_bounded(TypeAdapter(shape).core_schema)).validate_python


def field_name(location: tuple[str | int, ...]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return printable("".join(steps).lstrip("."))[:200]


def check(shape: type, value: object, where: str = "") -> None:
    """Raise BadInput, naming the field, if `value` does not have the shape."""
    try:
        _validator(shape)(value, strict=True)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        field = field_name((where, *first["loc"]) if where else first["loc"]) or "the document"
        if first["type"] == "missing":
            raise BadInput(f"{field} is missing") from None
        if first["type"] == "too_long":
            raise BadInput(f"{field}: {first['msg']}") from None
        found = first["input"]
        shown = "a map" if isinstance(found, dict) else "a list" if isinstance(found, list) else quoted(found)
        raise BadInput(f"{field}: {first['msg'].replace('Input should', 'must')}, not {shown}") from None
