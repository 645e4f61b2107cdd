"""Reading a node's NICs from its annotation, or from Katalyst's CustomNodeResource."""

import ipaddress
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Required

import orjson
from pydantic import Field
from typing_extensions import TypedDict

from webhook.domain import keys, schemas
from webhook.domain.errors import BadInput, quoted
from webhook.domain.nics import Allocation, Interface, Inventory, Nic, nic_id
from webhook.domain.objects import Json, dig
from webhook.domain.quantity import parse_quantity

MAX_NICS = 256
MAX_SPEED = 2**31 - 1
REPORT = "CustomNodeResource"

_Name = Annotated[str, Field(pattern=r"^[^/\s]+$", max_length=255)]


class _Reported(TypedDict, total=False):
    name: Required[_Name]
    speed: Annotated[int, Field(ge=-1, le=MAX_SPEED)]
    ipv4: schemas.List[str] | None
    ipv6: schemas.List[str] | None
    enabled: bool
    netns: Annotated[str, Field(max_length=255)]
    netnsPath: Annotated[str, Field(max_length=4096)]


class _Attribute(TypedDict, total=False):
    name: str
    value: str


class _Allocation(TypedDict, total=False):
    consumer: Required[str]
    requests: dict[str, Any] | None


class _Zone(TypedDict, total=False):
    name: Required[_Name]
    attributes: schemas.List[_Attribute] | None
    allocations: schemas.List[_Allocation] | None


def global_addresses(texts: Iterable[str], version: int) -> tuple[str, ...]:
    """Canonical text of the global unicast addresses (private ones count), sorted as Katalyst sorts them."""
    found = set()
    for text in texts:
        try:
            address = ipaddress.ip_address(text.partition("/")[0].partition("%")[0])
        except ValueError:
            raise BadInput(f"{quoted(text)} is not an IP address") from None
        if address.version != version:
            raise BadInput(f"{quoted(text)} is not an IPv{version} address")
        local = address.is_loopback or address.is_link_local or address.is_multicast or address.is_unspecified
        if not local and str(address) != "255.255.255.255":
            found.add(str(address))
    return tuple(sorted(found))


def parse_interfaces(text: str) -> tuple[Interface, ...]:
    """Read the annotation berth.dev/nics. Raises BadInput."""
    try:
        items = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise BadInput(f"not JSON: {error}") from None
    interfaces = tuple(
        Interface(
            name=item["name"],
            speed=item.get("speed", 0),
            ipv4=global_addresses(item.get("ipv4") or (), 4),
            ipv6=global_addresses(item.get("ipv6") or (), 6),
            enabled=item.get("enabled", True),
            netns=item.get("netns", ""),
            netns_path=item.get("netnsPath", ""),
        )
        for item in schemas.parse(list[_Reported], items)
    )
    check_distinct([nic_id(interface.netns, interface.name) for interface in interfaces])
    return interfaces


def format_interfaces(interfaces: Iterable[Interface]) -> str:
    fields = ("name", "speed", "ipv4", "ipv6", "enabled", "netns", "netnsPath")
    return orjson.dumps([dict(zip(fields, interface, strict=True)) for interface in interfaces]).decode()


def check_distinct(ids: list[str]) -> None:
    if len(ids) > MAX_NICS:
        raise BadInput(f"{len(ids)} NICs are listed; allowed: {MAX_NICS}")
    for index, name in enumerate(ids):
        if name in ids[:index]:
            raise BadInput(f"NIC {quoted(name)} is listed twice")


def malformed(source: str, error: Exception) -> Inventory:
    return Inventory(source=source, fault="malformed_inventory", detail=f"{source}: {error}")


def read_report(obj: Json) -> Inventory | None:
    """The NICs of a CustomNodeResource, or None if it lists none. Katalyst has applied the rates already."""
    nics: list[Nic] = []
    allocations: list[Allocation] = []
    try:
        for zone in _nic_zones(dig(obj, "status", "topologyZone")):
            nics.append(nic := _read_zone(zone))
            for held in zone.get("allocations") or ():
                pod, _, uid = held["consumer"].rpartition("/")
                allocations.append(Allocation(uid, pod, nic.id, _mbps(held, "requests")))
        check_distinct([nic.id for nic in nics])
    except (BadInput, ValueError) as error:
        return malformed(REPORT, error)
    return Inventory(tuple(nics), tuple(allocations), REPORT) if nics else None


def _nic_zones(top: Any) -> Iterator[_Zone]:
    # The CRD's schema does not check `children`, so anything may be there.
    pending = [top]
    for zones in pending:
        for zone in schemas.parse(list[dict[str, Any]], zones or [], "topology zones"):
            pending.append(zone.get("children"))
            if zone.get("type") == "NIC":
                yield schemas.parse(_Zone, zone, "NIC zone")


def _read_zone(zone: _Zone) -> Nic:
    attributes = {item.get("name"): item.get("value", "") for item in zone.get("attributes") or ()}
    netns = attributes.get(keys.KATALYST + "netns_name", "")
    name = zone["name"].removeprefix(f"{netns}-") if netns else zone["name"]
    allocatable = _mbps(zone, "resources", "allocatable")
    total = max(_mbps(zone, "resources", "capacity"), allocatable)
    return Nic(nic_id(netns, name), Interface(name, total, netns=netns), total, allocatable)


def _mbps(obj: object, *path: str) -> int:
    value = dig(obj, *path, keys.BANDWIDTH)
    return 0 if value is None else parse_quantity(value)


def with_addresses(report: Inventory, interfaces: Iterable[Interface]) -> Inventory:
    """Fill in what a CustomNodeResource lacks from the node's annotation."""
    known = {nic_id(interface.netns, interface.name): interface for interface in interfaces}
    return report._replace(nics=tuple(nic._replace(interface=known.get(nic.id, nic.interface)) for nic in report.nics))
