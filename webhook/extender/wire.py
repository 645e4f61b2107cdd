"""The requests that kube-scheduler sends to an extender. A field that it does not use arrives as null."""

from contextlib import suppress
from typing import Required

from typing_extensions import TypedDict

from webhook.domain import schemas
from webhook.domain.errors import BadInput


class _Named(TypedDict):
    name: str


class _Node(TypedDict):
    metadata: _Named


class _Nodes(TypedDict, total=False):
    items: schemas.List[_Node] | None


class FilterArgs(TypedDict, total=False):
    Pod: Required[schemas.Pod]
    NodeNames: schemas.List[str] | None
    Nodes: _Nodes | None


class BindArgs(TypedDict, total=False):
    PodName: Required[str]
    PodNamespace: Required[str]
    PodUID: str
    Node: Required[str]


class _MetaPod(TypedDict):
    UID: str


class _MetaVictims(TypedDict, total=False):
    Pods: schemas.List[_MetaPod] | None
    NumPDBViolations: int


class _Victims(TypedDict, total=False):
    Pods: schemas.List[schemas.Object] | None
    NumPDBViolations: int


class PreemptionArgs(TypedDict, total=False):
    Pod: Required[schemas.Pod]
    NodeNameToMetaVictims: schemas.Map[_MetaVictims] | None
    NodeNameToVictims: schemas.Map[_Victims] | None


def filter_args(body: object) -> FilterArgs:
    """Checks the names without the copy that the schema would make of them: 6% more calls a second."""
    if isinstance(body, dict) and isinstance(names := body.get("NodeNames"), list) and len(names) <= schemas.MAX_ITEMS:
        with suppress(TypeError):
            "".join(names)  # Fails unless all are text. The schema then names the one that is not.
            args = schemas.parse(FilterArgs, {**body, "NodeNames": None})
            args["NodeNames"] = names
            return args
    return schemas.parse(FilterArgs, body)


def nodes(args: FilterArgs) -> list[_Node]:
    return (args.get("Nodes") or {}).get("items") or []


def node_names(args: FilterArgs) -> list[str]:
    """A scheduler sends names if it has `nodeCacheCapable: true`, and whole Nodes otherwise."""
    if (names := args.get("NodeNames")) is not None:
        return names
    if args.get("Nodes") is None:
        raise BadInput("NodeNames or Nodes is missing")
    return [node["metadata"]["name"] for node in nodes(args)]


def victims(args: PreemptionArgs) -> dict[str, _MetaVictims]:
    """The victims by node, as UIDs, whether the scheduler sent UIDs or whole pods."""
    return args.get("NodeNameToMetaVictims") or {
        node: {
            "Pods": [{"UID": (pod.get("metadata") or {}).get("uid") or ""} for pod in whole.get("Pods") or ()],
            "NumPDBViolations": whole.get("NumPDBViolations", 0),
        }
        for node, whole in (args.get("NodeNameToVictims") or {}).items()
    }
