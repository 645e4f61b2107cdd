"""The node's links. A link is what is sold: one NIC, or all the NICs that share one limit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from webhook.agent import ethtool
from webhook.agent.commands import run
from webhook.agent.devices import Device, read_devices
from webhook.agent.interfaces import FROM_THE_DEFAULT, Found, Selection, read_here
from webhook.agent.stacking import Stacking, matches
from webhook.domain.nics import Interface, SharedLimit, main_interface

# On these clouds the limit is the machine's, however many NICs it has.
_CLOUD_DRIVERS = ("ena", "gve", "hv_netvsc")
_TUNNELS = ("vxlan", "geneve", "ipip")


class Link(NamedTuple):
    nic: str  # The name under which it is sold.
    carriers: tuple[str, ...]  # The devices on which it is shaped.
    speed_source: str


class Listing(NamedTuple):
    """What the agent knows of the host's interfaces."""

    listed: Sequence[Interface] = ()
    links: Sequence[Link] = ()  # Several have the same `nic` if the default route spreads over separate NICs.
    ways_out: Mapping[str, frozenset[str]] = {}  # Every interface by which traffic could leave, with its carriers.
    tunnels: Sequence[Device] = ()
    devices: Mapping[str, Device] = {}


def _default_routes() -> tuple[list[str], set[str]]:
    """The devices of the default route, and those of every routing table's."""
    best: list[str] = []
    everywhere: set[str] = set()
    for family in ("-4", "-6"):
        routes = orjson.loads(run("ip", "-json", family, "route", "show", "table", "all", "default") or "[]")
        for route in sorted(routes, key=lambda route: route.get("metric", 0)):
            names = [hop["dev"] for hop in route.get("nexthops") or [route] if hop.get("dev", "lo") != "lo"]
            everywhere.update(names)
            best = best or (names if route.get("table", "main") == "main" else [])
    return best, everywhere


def _on_default_route(usual: list[Found], carriers: list[frozenset[str]], before: Listing) -> list[Found]:
    """While there is no default route, as when the link is down, the NIC that was listed stays listed."""
    found = [each for hop in dict.fromkeys(carriers) for each in usual if each.carriers == hop]
    return found or [each for each in usual if each.interface.name in {old.name for old in before.listed}]


def read_listing(
    selection: Selection, limit: SharedLimit | None, elsewhere: Sequence[Interface], before: Listing, *, enforcing: bool
) -> Listing:
    """Berth changes no route, so an enforcing agent sells only the default route's NIC, unless `include` names them.

    `elsewhere` are the interfaces of named network namespaces.
    """
    devices = read_devices()
    default, with_default_route = _default_routes() if enforcing else ([], set())
    stacking = Stacking(devices, with_default_route)
    sold = found = read_here(selection, devices)
    if enforcing and not selection.include:
        hops = [stacking.carriers(devices[name]) for name in default if name in devices]
        found, elsewhere = _on_default_route(found, hops, before), ()
        sold = found[:1]
    nics = {name for device in devices.values() if stacking.is_nic(device) for name in stacking.carriers(device)}
    nics = {name for name in nics if not matches(name, selection.exclude)}
    nics |= {name for each in found for name in each.carriers}
    listed = [*(each.interface for each in sold), *elsewhere]

    has_no_speed = enforcing and not selection.include and any(each.speed_source == FROM_THE_DEFAULT for each in sold)
    if listed and (limit or has_no_speed or any(ethtool.driver_of(name) in _CLOUD_DRIVERS for name in nics)):
        main = main_interface(listed)
        listed = [main._replace(speed=limit.mbps) if limit else main]
        sources = [limit.source if limit else each.speed_source for each in sold if each.interface == main]
        links = [Link(main.name, tuple(sorted(nics)), source) for source in sources]
    else:
        names = [(each if each in sold else sold[0]).interface.name for each in found]
        links = [
            Link(name, tuple(sorted(each.carriers)), each.speed_source) for name, each in zip(names, found, strict=True)
        ]
    ways_out = {name: under for name, device in devices.items() if (under := stacking.carriers(device)) & nics}
    tunnels = [device for device in devices.values() if device.kind in _TUNNELS and device.name not in nics]
    return Listing(listed, links, ways_out, tunnels, devices)
