"""Reads the host's network interfaces, in its own network namespace and in named ones."""

import array
import ctypes
import fcntl
import multiprocessing
import os
import socket
import struct
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import psutil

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
_SIOCETHTOOL, _ETHTOOL_GDRVINFO, _DRVINFO_BYTES = 0x8946, 3, 196
_CLONE_NEWNET = 0x40000000
_UNKNOWN_SPEED = 65535


class Selection(NamedTuple):
    """`include`, if given, is the whole list. `exclude` adds to what is left out by default."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    default_speed: int = 0


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _is_bridge(name: str) -> bool:
    """Asks the driver, because /sys shows only the network namespace in which it was mounted."""
    info = array.array("B", struct.pack("I", _ETHTOOL_GDRVINFO).ljust(_DRVINFO_BYTES, b"\0"))
    request = struct.pack("16sP", name.encode(), info.buffer_info()[0]).ljust(40, b"\0")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        try:
            fcntl.ioctl(handle, _SIOCETHTOOL, request)
        except OSError:
            return False
    return info.tobytes()[4:36].rstrip(b"\0") in (b"bridge", b"openvswitch")


def _wanted(name: str, selection: Selection) -> bool:
    if _matches(name, selection.exclude):
        return False
    return (
        _matches(name, selection.include)
        if selection.include
        else not (_matches(name, POD_INTERFACES) or _is_bridge(name))
    )


def _read_here(selection: Selection, netns: str = "", path: str = "") -> list[Interface]:
    addresses: dict[tuple[str, int], list[str]] = {}
    for label, entries in psutil.net_if_addrs().items():
        for entry in entries:
            addresses.setdefault((label.partition(":")[0], entry.family), []).append(entry.address)
    return [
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
        if _wanted(name, selection)
    ]


def _read_inside(selection: Selection, path: Path) -> list[Interface]:
    with path.open("rb") as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return _read_here(selection, path.name, str(path))


def read_interfaces(selection: Selection, netns_dir: Path | None) -> list[Interface]:
    found = _read_here(selection)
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
