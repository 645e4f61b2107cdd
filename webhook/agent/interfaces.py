"""Reads the host's network interfaces, in its own network namespace and in named ones."""

import ctypes
import multiprocessing
import os
import socket
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from webhook.agent import ethtool
from webhook.agent.devices import Device, Devices, read_devices
from webhook.agent.stacking import BRIDGES, Stacking, is_for_pods, is_stacked_on_another_namespace, matches
from webhook.domain.errors import HostError
from webhook.domain.inventories import global_addresses
from webhook.domain.nics import Interface

_POD_NAMESPACES = ("cni-*", "????????-????-????-????-????????????")
_CLONE_NEWNET = 0x40000000
_UNKNOWN_SPEED = 65535
FROM_THE_NIC, FROM_THE_DEFAULT = "the NIC", "defaultSpeed"


class Selection(NamedTuple):
    """`include`, if given, is the whole list. `exclude` adds to what is left out by default."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    default_speed: int = 0


class Found(NamedTuple):
    interface: Interface
    carriers: frozenset[str]
    speed_source: str


def _wanted(device: Device, selection: Selection, stacking: Stacking) -> bool:
    if matches(device.name, selection.exclude) or device.kind == "ifb":
        return False
    if selection.include:
        return matches(device.name, selection.include)
    return bool(stacking.carriers(device)) if device.kind in BRIDGES else not is_for_pods(device)


def _own_speed(nic: str, reported: int, default: int) -> int:
    """0 if the NIC gives none, or one that is known not to be its limit."""
    driver = ethtool.driver_of(nic)
    # Azure's driver gives the speed of the host's hardware. A veth always says 10,000, which will do for a demo.
    is_made_up = driver == "hv_netvsc" or (driver == "veth" and default)
    return reported if 0 < reported != _UNKNOWN_SPEED and not is_made_up else 0


def read_here(selection: Selection, devices: Devices, netns: str = "", path: str = "") -> list[Found]:
    """One interface for each link, since VLANs, bridges and a bond's members share their bandwidth with another."""
    addresses: dict[tuple[str, int], list[str]] = {}
    for label, entries in psutil.net_if_addrs().items():
        for entry in entries:
            addresses.setdefault((label.partition(":")[0], entry.family), []).append(entry.address)
    stacking, stats = Stacking(devices), psutil.net_if_stats()
    groups: dict[object, list[Found]] = {}
    for name, device in sorted(devices.items()):
        if name not in stats or not _wanted(device, selection, stacking):
            continue
        if netns and is_stacked_on_another_namespace(device):
            continue  # It is stacked on one of the host's interfaces, which is listed there.
        carriers = stacking.carriers(device)
        speeds = [_own_speed(each, stats[each].speed, selection.default_speed) for each in carriers if each in stats]
        speed = min(speeds, default=0)
        interface = Interface(
            name=name,
            speed=speed or selection.default_speed,
            ipv4=global_addresses(addresses.get((name, socket.AF_INET), ()), 4),
            ipv6=global_addresses(addresses.get((name, socket.AF_INET6), ()), 6),
            enabled=stats[name].isup,
            netns=netns,
            netns_path=path,
        )
        found = Found(interface, carriers or frozenset([name]), FROM_THE_NIC if speed else FROM_THE_DEFAULT)
        groups.setdefault(stacking.shares_with(device), []).append(found)
    # The bottom interface itself, unless only one that is stacked on it has an address.
    chosen = [
        min(group, key=lambda each: (not each.interface.usable, each.interface.name not in each.carriers))
        for group in groups.values()
    ]
    return sorted(chosen, key=lambda each: each.interface.name)


def _read_inside(selection: Selection, path: Path) -> list[Interface]:
    with path.open("rb") as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return [each.interface for each in read_here(selection, read_devices(), path.name, str(path))]


def read_named_namespaces(selection: Selection, netns_dir: Path | None) -> list[Interface]:
    found = []
    paths = sorted(netns_dir.absolute().glob("*")) if netns_dir else []
    if paths := [path for path in paths if not matches(path.name, _POD_NAMESPACES)]:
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
