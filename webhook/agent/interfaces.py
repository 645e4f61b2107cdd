"""Reads the host's network interfaces, in its own network namespace and in named ones."""

import ctypes
import multiprocessing
import os
import socket
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import orjson
import psutil

from webhook.agent.commands import run
from webhook.agent.links import Link, read_links
from webhook.domain.errors import HostError
from webhook.domain.inventories import global_addresses
from webhook.domain.nics import Interface

# Matched by name, not by driver: on a node that is itself a container, eth0 is a veth too.
POD_INTERFACES = (
    "lo", "veth*", "cali*", "cilium_*", "lxc*", "flannel*", "cni*", "docker*", "br-*", "virbr*", "tunl*", "vxlan*",
    "genev*", "kube-*", "nodelocaldns", "dummy*", "azv*", "eni*", "gke*", "ovs-*", "ovn-*", "antrea-*", "weave",
    "wireguard.cali",
)  # fmt: skip
_POD_NAMESPACES = ("cni-*", "????????-????-????-????-????????????")
_BRIDGES, _BONDS = ("bridge", "openvswitch"), ("bond", "team")
_STACKED = ("vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec")
# By the name or kind of an interface that gives them away.
_BYPASSING = {
    "cilium_host": "Cilium",
    "bpfin.cali": "Calico's eBPF data plane",
    "ovs-system": "Open vSwitch",
    "netkit": "a data plane with netkit devices",
}
_CLONE_NEWNET = 0x40000000
_UNKNOWN_SPEED = 65535


class Selection(NamedTuple):
    """`include`, if given, is the whole list. `exclude` adds to what is left out by default."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    default_speed: int = 0


class Listing(NamedTuple):
    """What an enforcing agent knows of the host's interfaces."""

    listed: list[Interface]
    host_nics: list[str]  # Every NIC by which traffic could leave, listed or not.
    obstacle: str = ""  # Why nothing can be enforced.


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _wanted(link: Link, selection: Selection) -> bool:
    if _matches(link.name, selection.exclude):
        return False
    if selection.include:
        return _matches(link.name, selection.include)
    return not _matches(link.name, POD_INTERFACES) and link.kind not in _BRIDGES


def _bottom(index: int, links: dict[int, Link]) -> tuple[bool, int]:
    """The link that carries an interface's traffic: whether it is in another namespace, and its index."""
    link = links[index]
    if link.master in links and links[link.master].kind in _BONDS:
        return _bottom(link.master, links)
    if link.kind not in _STACKED:
        return False, index
    if link.lower_is_elsewhere or link.lower not in links:
        return True, link.lower
    return _bottom(link.lower, links)


def one_for_each_link(interfaces: list[Interface], links: dict[int, Link], is_host: bool) -> list[Interface]:
    """VLANs, macvlans and a bond's members share their bandwidth with another interface, so list only one of them."""
    indexes = {link.name: index for index, link in links.items()}
    groups: dict[tuple[bool, int], list[Interface]] = {}
    for interface in interfaces:
        groups.setdefault(_bottom(indexes[interface.name], links), []).append(interface)
    chosen = []
    for (elsewhere, index), group in groups.items():
        if elsewhere and not is_host:
            continue  # It is stacked on one of the host's interfaces, which is listed there.
        # The bottom interface itself, unless only one that is stacked on it has an address.
        chosen.append(min(group, key=lambda each: (not each.usable, indexes[each.name] != index or elsewhere)))
    return sorted(chosen, key=lambda interface: interface.name)


def _read_here(selection: Selection, netns: str = "", path: str = "") -> list[Interface]:
    addresses: dict[tuple[str, int], list[str]] = {}
    for label, entries in psutil.net_if_addrs().items():
        for entry in entries:
            addresses.setdefault((label.partition(":")[0], entry.family), []).append(entry.address)
    links = read_links()
    wanted = {link.name for link in links.values() if _wanted(link, selection)}
    interfaces = [
        Interface(
            name=name,
            speed=stats.speed if 0 < stats.speed != _UNKNOWN_SPEED else selection.default_speed,
            ipv4=global_addresses(addresses.get((name, socket.AF_INET), ()), 4),
            ipv6=global_addresses(addresses.get((name, socket.AF_INET6), ()), 6),
            enabled=stats.isup,
            netns=netns,
            netns_path=path,
        )
        for name, stats in sorted(psutil.net_if_stats().items())
        if name in wanted
    ]
    return one_for_each_link(interfaces, links, is_host=not netns)


def _read_inside(selection: Selection, path: Path) -> list[Interface]:
    with path.open("rb") as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return _read_here(selection, path.name, str(path))


def read_named_namespaces(selection: Selection, netns_dir: Path | None) -> list[Interface]:
    found = []
    paths = sorted(netns_dir.absolute().glob("*")) if netns_dir else []
    if paths := [path for path in paths if not _matches(path.name, _POD_NAMESPACES)]:
        # Enter them in a child process, so that this one stays in its own network namespace.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            for path in paths:
                try:
                    found += child.submit(_read_inside, selection, path).result()
                except FileNotFoundError:
                    continue
                except OSError as error:
                    raise HostError(f"cannot enter {path}: {error.strerror}; that needs CAP_SYS_ADMIN") from None
    return found


def read_interfaces(selection: Selection, netns_dir: Path | None) -> list[Interface]:
    return _read_here(selection) + read_named_namespaces(selection, netns_dir)


def _default_route_link(links: dict[int, Link]) -> int | None:
    indexes = {link.name: index for index, link in links.items()}
    for family in ("-4", "-6"):
        routes = orjson.loads(run("ip", "-json", family, "route", "show", "default") or "[]")
        for route in sorted(routes, key=lambda route: route.get("metric", 0)):
            if (name := route.get("dev") or (route.get("nexthops") or [{}])[0].get("dev")) in indexes:
                return indexes[name]
    return None


def read_for_enforcing(selection: Selection, before: Sequence[Interface] = ()) -> Listing:
    """Berth changes no route, so it lists only the NIC with the default route, unless `include` names the NICs.

    While there is no default route, as when the link is down, the NIC that was listed `before` stays listed.
    """
    links, usual = read_links(), _read_here(selection._replace(include=()))
    signs = {sign for link in links.values() for sign in (link.name, link.kind)}
    obstacle = next(
        (f"{name} can send pods' traffic past netfilter" for sign, name in _BYPASSING.items() if sign in signs), ""
    )
    if selection.include:
        listed = _read_here(selection)
    elif default := _default_route_link(links):
        same = {link.name for index, link in links.items() if _bottom(index, links) == _bottom(default, links)}
        listed = [each for each in usual if each.name in same]
    else:
        listed = [each for each in usual if each.name in {old.name for old in before}]
    if not listed and not selection.include:
        obstacle = obstacle or "no NIC has the default route; name the NICs with agent.include"
    return Listing(listed, sorted({each.name for each in (*usual, *listed)}), obstacle)
