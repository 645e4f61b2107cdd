"""A node's claim, which lists the pods that have reserved room there, and how it is stored in a Lease."""

import hashlib
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple, Required

import orjson
from pydantic import Field
from typing_extensions import TypedDict

from webhook.domain import keys, schemas
from webhook.domain.allowed import Allowed, read_allowed, write_allowed
from webhook.domain.datasets import Placement
from webhook.domain.departures import Departure, read_departures, write_departures
from webhook.domain.errors import BadInput
from webhook.domain.fit import Occupant
from webhook.domain.objects import Json, annotations_of, dig

FORMAT = 1
_PREFIX = "berth-node-"
_HASHED_PREFIX = "berth-hash-"
_MAX_NAME = 253


class ReservationLimit(NamedTuple):
    """Limits on new entries, from when the node first advertised less than before. No replica may exceed them."""

    mbps: int  # Of all occupants together.
    largest: tuple[int, ...] = ()  # Of one pod with affinity on a label, in the order of nic_labels.KEYS.

    def lower(self, other: "ReservationLimit | None") -> "ReservationLimit":
        """The lower of each limit."""
        if other is None:
            return self
        both = self.largest and other.largest
        largest = tuple(map(min, self.largest, other.largest)) if both else self.largest or other.largest
        return ReservationLimit(min(self.mbps, other.mbps), largest)


class Claim(NamedTuple):
    """If `fault` is set, the Lease could not be read: its entries are unknown, so no pod is bound to the node."""

    node: str
    uid: str
    version: str
    entries: tuple[Occupant, ...] = ()
    fault: str = ""
    newer: bool = False  # The fault is that a newer Berth wrote it.
    limit: ReservationLimit | None = None
    departures: tuple[Departure, ...] = ()
    allowed: tuple[Allowed, ...] = ()


class _Entry(TypedDict, total=False):
    uid: Required[str]
    version: Required[str]
    namespace: Required[str]
    name: Required[str]
    mode: Literal["Exclusive", "Shared"]
    mbps: Annotated[int, Field(ge=0, lt=2**63)]
    nic: str
    declared: bool
    owner: str
    priority: int


class _Stored(TypedDict):
    v: Literal[1]
    pods: schemas.List[_Entry]


def lease_name(node: str) -> str:
    if len(_PREFIX + node) <= _MAX_NAME:
        return _PREFIX + node
    return _HASHED_PREFIX + hashlib.sha256(node.encode()).hexdigest()


def node_of(lease: Json) -> str | None:
    """The node that a Lease is for, or None if the Lease is not a claim."""
    name: str = lease["metadata"]["name"]
    if name.startswith(_PREFIX):
        return name.removeprefix(_PREFIX)
    holder = dig(lease, "spec", "holderIdentity")
    return holder if isinstance(holder, str) and lease_name(holder) == name else None


def read_claim(node: str, lease: Json) -> Claim:
    meta = lease["metadata"]
    claim = Claim(node, meta.get("uid") or "", meta.get("resourceVersion") or "")
    if (limit := annotations_of(lease).get(keys.CEILING)) is not None:
        claim = claim._replace(limit=_read_limit(limit))
    try:
        stored = orjson.loads(annotations_of(lease).get(keys.CLAIMS) or "")
        version = dig(stored, "v")
        if type(version) is int and version > FORMAT:
            return claim._replace(fault=f"it has format {version}, from a newer Berth", newer=True)
        items = schemas.parse(_Stored, stored)["pods"]
    except (orjson.JSONDecodeError, BadInput) as error:
        return claim._replace(fault=f"annotation {keys.CLAIMS}: {error}")
    departures = read_departures(annotations_of(lease).get(keys.DEPARTED))
    allowed = read_allowed(annotations_of(lease).get(keys.ALLOWED))
    return claim._replace(entries=tuple(map(_read_entry, items)), departures=departures, allowed=allowed)


def read_mbps(text: str) -> int:
    """The Mbps in berth.dev/ceiling or berth.dev/advertised. It is 0, and so gets rewritten, if it cannot be read."""
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(text):
            case {"v": 1, "mbps": int(mbps)}:
                return mbps
    return 0


def _read_limit(text: str) -> ReservationLimit:
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(text):
            case {"v": 1, "mbps": int(mbps), "largest": [int(), int(), int()] as largest}:
                return ReservationLimit(mbps, tuple(largest))
    return ReservationLimit(read_mbps(text))


def write_mbps(mbps: int, seen: str, largest: tuple[int, ...] = ()) -> str:
    """`seen` is a resourceVersion. It makes the text differ from before, so that the write is not a no-op."""
    return orjson.dumps({"v": 1, "mbps": mbps, "seen": seen} | ({"largest": largest} if largest else {})).decode()


def _read_entry(item: _Entry) -> Occupant:
    placement = Placement(item["mode"]) if "mode" in item else None
    return Occupant(
        item["uid"],
        item["version"],
        item["namespace"],
        item["name"],
        placement,
        item.get("mbps", 0),
        item.get("nic", ""),
        item.get("declared", False),
        sys.intern(item.get("owner", "")),
        item.get("priority", 0),
    )


def _write_entry(entry: Occupant) -> Json:
    identity = {"uid": entry.uid, "version": entry.version, "namespace": entry.namespace, "name": entry.name}
    optional = {"mode": entry.placement, "mbps": entry.mbps, "nic": entry.nic, "declared": entry.declared}
    optional |= {"owner": entry.owner, "priority": entry.priority}
    return identity | {key: value for key, value in optional.items() if value}


def to_lease(node: str, entries: Iterable[Occupant], previous: Claim | None, node_version: str = "") -> Json:
    """The Lease to write in place of `previous`. It has no owner reference: bound pods outlive their Node."""
    pods = [_write_entry(entry) for entry in entries]
    metadata: Json = {
        "name": lease_name(node),
        "labels": {keys.CLAIMS: "true"},
        "annotations": {keys.CLAIMS: orjson.dumps({"v": FORMAT, "pods": pods}).decode()},
    }
    if previous and previous.limit is not None:
        mbps, largest = previous.limit
        metadata["annotations"][keys.CEILING] = write_mbps(mbps, node_version or previous.version, largest)
    if previous and previous.departures:
        metadata["annotations"][keys.DEPARTED] = write_departures(previous.departures)
    if previous and previous.allowed:
        metadata["annotations"][keys.ALLOWED] = write_allowed(previous.allowed)
    if previous:
        # Without the UID, a PUT to a deleted Lease succeeds and brings stale contents back.
        metadata |= {"uid": previous.uid, "resourceVersion": previous.version}
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": metadata,
        "spec": {"holderIdentity": node},
    }
