"""The format of berth.dev/departed, which lists the StatefulSet workers that have left a node.

These records give preferences. No guarantee depends on them, so one that cannot be read is ignored.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple, Required

import orjson
from pydantic import Field
from typing_extensions import TypedDict

from webhook.domain import schemas
from webhook.domain.datasets import Placement
from webhook.domain.errors import BadInput
from webhook.domain.resources import Requests

# By API group: the kind and the resource of the workloads whose pods come back with the same name.
STATEFULSETS = {
    "apps": ("StatefulSet", "statefulsets"),
    "apps.kruise.io": ("StatefulSet", "statefulsets"),
    "workload.fluid.io": ("AdvancedStatefulSet", "advancedstatefulsets"),
}
REMEMBER_SECONDS = 7 * 24 * 3600
MAX_ON_A_NODE = 64

_Time = Annotated[float, Field(ge=0, lt=2**37)]
_Amounts = schemas.Map[Annotated[int, Field(ge=0, lt=2**63)]]


class Departure(NamedTuple):
    namespace: str
    name: str
    uid: str
    owner: str  # The apiVersion of its StatefulSet.
    priority: int
    mode: Placement
    mbps: int
    nic: str
    left: float  # Seconds since the epoch.
    until: float  # The end of the hold. It is 0 if there is no hold.
    turn: int = 0  # One more than in the worker's previous departure, so that their order depends on no clock.
    tied: bool = False  # A volume ties the replacement to this node.
    requests: Requests = ()  # Besides bandwidth.
    renewed: float = 0  # When the hold last started anew: after a wait for the node, or an outage of Berth's.

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def since(self) -> float:
        """When its hold last started."""
        return max(self.left, self.renewed)

    @property
    def statefulset(self) -> tuple[str, str, str]:
        """Its apiVersion, namespace and name."""
        return self.owner, self.namespace, self.name.rpartition("-")[0]


class _Item(TypedDict, total=False):
    namespace: Required[str]
    name: Required[str]
    uid: Required[str]
    owner: Required[str]
    mode: Required[Literal["Exclusive", "Shared"]]
    left: Required[_Time]
    priority: int
    mbps: Annotated[int, Field(ge=0, lt=2**63)]
    nic: str
    until: _Time
    turn: Annotated[int, Field(ge=0, lt=2**62)]
    tied: bool
    requests: _Amounts
    renewed: _Time


class _Stored(TypedDict):
    v: Literal[1]
    pods: schemas.List[_Item]


def read_departures(text: str | None) -> tuple[Departure, ...]:
    with suppress(orjson.JSONDecodeError, BadInput):
        items = schemas.parse(_Stored, orjson.loads(text))["pods"] if text else []
        return tuple(_read_item(item) for item in items if item["owner"].partition("/")[0] in STATEFULSETS)
    return ()


def _read_item(item: _Item) -> Departure:
    return Departure(
        item["namespace"],
        item["name"],
        item["uid"],
        item["owner"],
        item.get("priority", 0),
        Placement(item["mode"]),
        item.get("mbps", 0),
        item.get("nic", ""),
        item["left"],
        item.get("until", 0),
        item.get("turn", 0),
        item.get("tied", False),
        tuple(item.get("requests", {}).items()),
        item.get("renewed", 0),
    )


def write_departures(departures: Iterable[Departure]) -> str:
    items = (each._asdict() | {"requests": dict(each.requests)} for each in departures)
    pods = [{key: value for key, value in item.items() if value or key == "left"} for item in items]
    return orjson.dumps({"v": 1, "pods": pods}).decode()


def statefulset_version(owners: Iterable[schemas.Owner]) -> str:
    """The apiVersion of the StatefulSet among a pod's owners, or "" if there is none."""
    for owner in owners:
        version = owner.get("apiVersion", "")
        if (known := STATEFULSETS.get(version.partition("/")[0])) and owner.get("kind") == known[0]:
            return version
    return ""


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def recent(departures: Iterable[Departure], now: float) -> tuple[Departure, ...]:
    """The ones to keep: the last for each name, and none that is too old."""
    by_title = {each.title: each for each in departures if is_remembered(each, now)}
    return tuple(sorted(by_title.values(), key=lambda each: each.left)[-MAX_ON_A_NODE:])


def is_remembered(departure: Departure, now: float) -> bool:
    return departure.tied or now - departure.since < REMEMBER_SECONDS
