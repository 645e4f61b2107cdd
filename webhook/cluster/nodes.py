"""The few fields of a node that the cache keeps, and the NICs that follow from them."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from webhook.config.network import Network
from webhook.domain import keys
from webhook.domain.claims import read_mbps
from webhook.domain.errors import BadInput
from webhook.domain.inventories import malformed, parse_interfaces, with_addresses
from webhook.domain.nics import Interface, Inventory, build_inventory, main_interface
from webhook.domain.node_selection import Taint, read_taints
from webhook.domain.objects import Json, annotations_of, dig, includes, labels_of
from webhook.domain.quantity import parse_quantity

_NO_INVENTORY = Inventory()
_MARKS = keys.PROTECTED, *keys.NO_SCALE_DOWN


class Node(NamedTuple):
    labels: dict[str, str]
    interfaces: tuple[Interface, ...] | None = None
    fault: Inventory | None = None
    capacity: int | None = None  # Of the bandwidth resource, in the node's status.
    allocatable: int | None = None
    advertised: int | None = None  # The Mbps that Berth last wrote there, if it wrote one.
    taints: tuple[Taint, ...] = ()
    version: str = ""
    unready: bool = False
    deleting: bool = False
    marks: tuple[tuple[str, str], ...] = ()  # Its annotations that concern scale-down.

    @property
    def nic_labels(self) -> dict[str, str | None]:
        return {key: self.labels.get(key) for key in keys.LARGEST_NIC.values()}


def read_node(obj: Json) -> Node:
    annotations = annotations_of(obj)
    node = Node(
        labels={sys.intern(key): sys.intern(value or "") for key, value in labels_of(obj).items()},
        capacity=_status_mbps(obj, "capacity"),
        allocatable=_status_mbps(obj, "allocatable"),
        advertised=read_mbps(annotations[keys.ADVERTISED] or "") if keys.ADVERTISED in annotations else None,
        taints=read_taints(obj),
        version=obj["metadata"].get("resourceVersion") or "",
        unready=_is_unready(obj),
        deleting=bool(obj["metadata"].get("deletionTimestamp")),
        marks=_shared(tuple((key, annotations[key]) for key in _MARKS if key in annotations)),
    )
    text = annotations.get(keys.NICS)
    try:
        return node if text is None else node._replace(interfaces=parse_interfaces(text))
    except BadInput as error:
        return node._replace(fault=malformed(keys.NICS, error))


@lru_cache(maxsize=16)
def _shared(marks: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """Most nodes have the same marks, so they share one object."""
    return marks


def _is_unready(node: Json) -> bool:
    """A node that states no condition, as one written by hand, counts as ready."""
    conditions = dig(node, "status", "conditions")
    listed = conditions if isinstance(conditions, list) else ()
    return any(dig(each, "type") == "Ready" and dig(each, "status") != "True" for each in listed)


def _status_mbps(node: Json, field: str) -> int | None:
    quantity = dig(node, "status", field, keys.BANDWIDTH)
    try:
        return None if quantity is None else parse_quantity(quantity)
    except ValueError:
        return 0


def inventory_of(node: Node | None, report: Inventory | None, network: Network) -> Inventory:
    """From Katalyst's report, or else the node's annotation, or else the config. A shared limit is sold once."""
    if report:
        return with_addresses(report, node.interfaces) if node and node.interfaces else report
    if node is None:
        return _NO_INVENTORY
    if node.fault:
        return node.fault
    interfaces: Sequence[Interface] | None = node.interfaces
    source = keys.NICS
    if interfaces is None:
        matching = (each.interfaces for each in network.inventories if includes(node.labels, each.node_labels))
        if (interfaces := next(matching, None)) is None:
            return _NO_INVENTORY
        source = "config"
    if interfaces and (limit := network.shared_limit(node.labels)):
        interfaces = [main_interface(interfaces)._replace(speed=limit.mbps)]
    return build_inventory(interfaces, network.rates, source)
