"""The shapes of kube-scheduler's requests. A field that it does not use arrives as null."""

from typing import Required

from typing_extensions import TypedDict

from webhook.domain import shapes


class _Named(TypedDict):
    name: str


class _Node(TypedDict):
    metadata: _Named


class _Nodes(TypedDict, total=False):
    items: list[_Node] | None


class Offer(TypedDict, total=False):
    Pod: Required[shapes.Pod]
    NodeNames: list[str] | None
    Nodes: _Nodes | None


class Bind(TypedDict, total=False):
    PodName: Required[str]
    PodNamespace: Required[str]
    PodUID: str
    Node: Required[str]


class _MetaPod(TypedDict):
    UID: str


class _MetaVictims(TypedDict, total=False):
    Pods: list[_MetaPod] | None
    NumPDBViolations: int


class _Victims(TypedDict, total=False):
    Pods: list[shapes.Object] | None
    NumPDBViolations: int


class Preemption(TypedDict, total=False):
    Pod: Required[shapes.Pod]
    NodeNameToMetaVictims: dict[str, _MetaVictims] | None
    NodeNameToVictims: dict[str, _Victims] | None
