"""A node's traffic, as its agent stores it in a Lease of its own."""

from typing import Literal, NamedTuple

import orjson
from typing_extensions import TypedDict

from webhook.domain import keys, schemas
from webhook.domain.objects import Json, annotations_of

LEASE_PREFIX = "berth-usage-"
WRITE_SECONDS = 30  # A busy node's figures are written this often, and no node's more often.


class PodTraffic(NamedTuple):
    """Rates are in Mbps, and None if the agent cannot measure the pod. Stored as a list, which is smaller."""

    pod: str  # namespace/name
    requested: int
    sent: float | None
    received: float | None
    peak_sent: float | None
    peak_received: float | None
    dropped: int | None  # Packets. None if it shares its queue with other pods.


class LinkTraffic(NamedTuple):
    nic: str
    speed: int
    sent: float
    received: float
    dropped: int


class NodeTraffic(TypedDict):
    v: Literal[1]
    time: int  # When it was measured, in seconds since 1970.
    idle: bool  # The figures then hold until the agent writes others.
    shaped: bool
    links: list[LinkTraffic]
    pods: list[PodTraffic]


def write_traffic(traffic: NodeTraffic) -> str:
    return orjson.dumps(traffic, default=tuple).decode()


def read_traffic(lease: Json) -> NodeTraffic:
    """Raises BadInput."""
    return schemas.parse_json(NodeTraffic, annotations_of(lease).get(keys.USAGE) or "")
