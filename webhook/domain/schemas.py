"""The fields of Kubernetes objects that Berth reads, as types.

`parse` checks a value against one of them and returns that same value, so fields that are not listed here are kept.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar, cast

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from webhook.domain.errors import BadInput, printable, quoted

T = TypeVar("T")

MAX_ITEMS = 100_000
# Stop at the first error: one error for each of a million items would take a gigabyte.
_BOUNDED = Field(max_length=MAX_ITEMS, fail_fast=True)

List = Annotated[list[T], _BOUNDED]
Map = Annotated[dict[str, T], _BOUNDED]
Strings = Map[str | None] | None


class Owner(TypedDict, total=False):
    apiVersion: str
    kind: str


class Metadata(TypedDict, total=False):
    name: str | None
    generateName: str | None
    namespace: str | None
    uid: str | None
    resourceVersion: str | None
    creationTimestamp: Any
    deletionTimestamp: str | None
    labels: Strings
    annotations: Strings
    ownerReferences: List[Owner] | None


class Object(TypedDict, total=False):
    apiVersion: str | None
    kind: str | None
    metadata: Metadata | None


class Expression(TypedDict, total=False):
    key: str
    operator: str
    values: List[str] | None


class NodeTerm(TypedDict, total=False):
    matchExpressions: List[Expression] | None
    matchFields: List[Expression] | None


class NodeSelector(TypedDict, total=False):
    nodeSelectorTerms: List[NodeTerm] | None


class NodePreference(TypedDict, total=False):
    preference: NodeTerm | None


class NodeAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: NodeSelector | None
    preferredDuringSchedulingIgnoredDuringExecution: List[NodePreference] | None


class PodPreference(TypedDict, total=False):
    podAffinityTerm: Map[Any] | None


class PodAntiAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: List[Map[Any]] | None
    preferredDuringSchedulingIgnoredDuringExecution: List[PodPreference] | None


class Affinity(TypedDict, total=False):
    nodeAffinity: NodeAffinity | None
    podAntiAffinity: PodAntiAffinity | None


class Resources(TypedDict, total=False):
    requests: Map[Any] | None
    limits: Map[Any] | None


class Container(TypedDict, total=False):
    name: str
    image: str | None
    imagePullPolicy: str | None
    resources: Resources | None
    restartPolicy: str | None


class PvcSource(TypedDict, total=False):
    claimName: str


class Volume(TypedDict, total=False):
    name: str | None
    persistentVolumeClaim: PvcSource | None
    ephemeral: Any


class PodSpec(TypedDict, total=False):
    affinity: Affinity | None
    containers: List[Container] | None
    initContainers: List[Container] | None
    hostNetwork: bool | None
    imagePullSecrets: List[Map[Any]] | None
    nodeName: str | None
    nodeSelector: Strings
    overhead: Map[Any] | None
    preemptionPolicy: str | None
    priority: int | None
    priorityClassName: str | None
    resources: Resources | None
    schedulerName: str | None
    schedulingGates: List[Map[Any]] | None
    terminationGracePeriodSeconds: int | None
    tolerations: List[Map[Any]] | None
    volumes: List[Volume] | None


class PodCondition(TypedDict, total=False):
    type: str
    status: str | None
    reason: str | None
    message: str | None


class PodStatus(TypedDict, total=False):
    phase: str | None
    nominatedNodeName: str | None
    conditions: List[PodCondition] | None


class Pod(Object, total=False):
    spec: PodSpec | None
    status: PodStatus | None


class WorkloadSpec(TypedDict, total=False):
    template: Pod | None


class Workload(Object, total=False):
    spec: WorkloadSpec | None


@cache
def _adapter(schema: type) -> TypeAdapter[object]:
    return TypeAdapter(schema)


@cache
def _validator(schema: type) -> Callable[..., object]:
    return _adapter(schema).validator.validate_python


def field_name(location: tuple[str | int, ...]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return printable("".join(steps).lstrip("."))[:200]


def parse(schema: type[T], value: object, where: str = "") -> T:
    """Return `value`, typed. Raises BadInput, naming the field, if it does not match the schema."""
    try:
        _validator(cast("type", schema))(value, strict=True)
    except ValidationError as error:
        raise BadInput(_describe(error, where)) from None
    return cast("T", value)


def parse_json(schema: type[T], text: str) -> T:
    """Like `parse`, but from JSON text, in which a list stands for a tuple."""
    try:
        return cast("T", _adapter(cast("type", schema)).validate_json(text, strict=True))
    except ValidationError as error:
        raise BadInput(_describe(error, "")) from None


def _describe(error: ValidationError, where: str) -> str:
    first = error.errors(include_url=False)[0]
    field = field_name((where, *first["loc"]) if where else first["loc"]) or "the document"
    if first["type"] == "missing":
        return f"{field} is missing"
    if first["type"] == "too_long":
        return f"{field}: {first['msg']}"
    found = first["input"]
    shown = "a map" if isinstance(found, dict) else "a list" if isinstance(found, list) else quoted(found)
    return f"{field}: {first['msg'].replace('Input should', 'must')}, not {shown}"
