"""Which StatefulSet workers have left a node. It is stored beside the node's claim, in berth.dev/departed.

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
from webhook.domain.objects import Json, dig

REMEMBER_SECONDS = 7 * 24 * 3600
MAX_ON_A_NODE = 64
# By API group: the kind and the resource of the workloads whose pods come back with the same name.
STATEFULSETS = {
    "apps": ("StatefulSet", "statefulsets"),
    "apps.kruise.io": ("StatefulSet", "statefulsets"),
    "workload.fluid.io": ("AdvancedStatefulSet", "advancedstatefulsets"),
}

_Time = Annotated[float, Field(ge=0, lt=2**37)]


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

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    def keeps_out(self, priority: int, title: str) -> bool:
        """Whether a pod must respect this hold: it is another pod, and its priority is not higher."""
        return self.priority >= priority and self.title != title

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
    )


def write_departures(departures: Iterable[Departure]) -> str:
    pods = [{key: value for key, value in each._asdict().items() if value or key == "left"} for each in departures]
    return orjson.dumps({"v": 1, "pods": pods}).decode()


def recent(departures: Iterable[Departure], now: float) -> tuple[Departure, ...]:
    """The ones to keep: the last for each name, and none that is too old."""
    by_title = {each.title: each for each in departures if now - each.left < REMEMBER_SECONDS}
    return tuple(sorted(by_title.values(), key=lambda each: each.left)[-MAX_ON_A_NODE:])


def statefulset_version(owners: Iterable[schemas.Owner]) -> str:
    """The apiVersion of the StatefulSet among a pod's owners, or "" if there is none."""
    for owner in owners:
        version = owner.get("apiVersion", "")
        if (known := STATEFULSETS.get(version.partition("/")[0])) and owner.get("kind") == known[0]:
            return version
    return ""


def wants_pod(statefulset: Json | None, name: str) -> bool:
    """Whether the StatefulSet's controller will create a pod with this name."""
    if statefulset is None or dig(statefulset, "metadata", "deletionTimestamp"):
        return False
    spec = statefulset.get("spec") or {}
    try:
        ordinal, start = int(name.rpartition("-")[2]), int(dig(spec, "ordinals", "start") or 0)
        # An Advanced StatefulSet can skip ordinals, given as numbers or as ranges such as "3-5".
        ranges = [[int(end) for end in str(each).split("-")] for each in spec.get("reserveOrdinals") or ()]
        position, next_ordinal = ordinal - start, start
        for first, last in sorted((each[0], each[-1]) for each in ranges):
            if first <= ordinal <= last:
                return False
            if last < ordinal and last >= next_ordinal:
                position -= last - max(first, next_ordinal) + 1
                next_ordinal = last + 1
        return 0 <= position < int(1 if spec.get("replicas") is None else spec["replicas"])
    except (ValueError, TypeError):
        return False


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
