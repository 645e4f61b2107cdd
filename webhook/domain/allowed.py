"""The format of berth.dev/allowed, which lists the pods that were just allowed onto a node with kept room.

A scheduler posts several Bindings at once, to any replica. This is how replicas learn of one that is still in flight.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

import orjson
from typing_extensions import TypedDict

from webhook.domain import schemas
from webhook.domain.errors import BadInput
from webhook.domain.resources import Requests

_IN_FLIGHT_SECONDS = 15  # By then a Binding has succeeded or failed.


class Allowed(NamedTuple):
    uid: str
    requests: Requests
    time: float


class _Item(TypedDict):
    uid: str
    requests: schemas.Map[int]
    time: float


class _Stored(TypedDict):
    v: Literal[1]
    pods: schemas.List[_Item]


def read_allowed(text: str | None) -> tuple[Allowed, ...]:
    with suppress(orjson.JSONDecodeError, BadInput):
        items = schemas.parse(_Stored, orjson.loads(text))["pods"] if text else []
        return tuple(Allowed(item["uid"], tuple(item["requests"].items()), item["time"]) for item in items)
    return ()


def write_allowed(pods: Iterable[Allowed]) -> str:
    items = [each._asdict() | {"requests": dict(each.requests)} for each in pods]
    return orjson.dumps({"v": 1, "pods": items}).decode()


def in_flight(pods: Iterable[Allowed], now: float) -> tuple[Allowed, ...]:
    return tuple(each for each in pods if abs(now - each.time) < _IN_FLIGHT_SECONDS)
