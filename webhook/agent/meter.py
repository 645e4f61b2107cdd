"""Counts each pod's traffic from counters that the kernel keeps anyway, so it changes nothing on the node."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import orjson

from webhook.agent import cgroups
from webhook.agent.commands import run
from webhook.agent.devices import Device
from webhook.agent.links import Listing
from webhook.agent.pods import NodePod, owners_of_addresses
from webhook.agent.sockets import read_sockets
from webhook.domain.errors import HostError
from webhook.domain.objects import Json


class Totals(NamedTuple):
    sent: int = 0
    received: int = 0
    drops: int = 0


def _listing(*command: str, script: str = "") -> list[Json]:
    """The output of `ip` or `bridge`. In a batch, each line that succeeds gives one list."""
    output = run(command[0], "-json", *command[1:], script=script, may_fail=True)
    return [each for line in output.splitlines() if line.startswith("[") for each in orjson.loads(line)]


def _devices_of(addresses: Sequence[str], listing: Listing) -> dict[str, Device]:
    """By a pod's address, the host's end of its veth: the route names it, or else the bridge knows the pod's port."""
    routes = _listing("ip", "-force", "-batch", "-", script="".join(f"route get {each}\n" for each in addresses))
    names = {route["dst"]: route.get("dev", "") for route in routes}
    if any(name in listing.devices and listing.devices[name].kind == "bridge" for name in names.values()):
        ports = {each["mac"]: each["ifname"] for each in _listing("bridge", "fdb", "show") if "master" in each}
        neighbours = (each for each in _listing("ip", "neighbour", "show") if each.get("lladdr") in ports)
        names |= {each["dst"]: ports[each["lladdr"]] for each in neighbours if names.get(each["dst"]) == each["dev"]}
    found = {address: listing.devices.get(name) for address, name in names.items() if name not in listing.ways_out}
    return {address: device for address, device in found.items() if device and device.lower_is_elsewhere}


def _pods_by_cgroup(pods: Sequence[NodePod]) -> dict[int, str]:
    found = {}
    for uid, top in cgroups.folders_of(pods).items():
        for folder, _, _ in os.walk(top):
            with suppress(FileNotFoundError):
                found[os.stat(folder).st_ino] = uid
    return found


class Meter:
    def __init__(self) -> None:
        self._devices: dict[str, int] = {}  # By UID, the index of its veth.
        self._last: dict[tuple[str, int], Totals] = {}  # By UID, and the index of a device or a socket's cookie.
        self._totals: dict[str, Totals] = {}

    def read(self, pods: Sequence[NodePod], listing: Listing) -> Mapping[str, Totals]:
        """By UID, since the meter first saw the pod. It lacks pods whose device or cgroup was not found."""
        on_host = _pods_by_cgroup([each for each in pods if each.host_network])
        owners = owners_of_addresses(pods)
        now = dict(self._read_devices(owners, listing))
        totals = {uid: self._totals.get(uid, Totals()) for uid in (*on_host.values(), *self._devices)}
        for each in read_sockets() if on_host else ():
            stays_here = each.destination in (each.source, "::1") or each.destination.startswith("127.")
            if each.cgroup in on_host and not stays_here and each.destination not in owners:
                now[on_host[each.cgroup], each.cookie] = Totals(each.sent, each.received)
        for (uid, source), counted in now.items():
            if uid in self._totals:
                before = self._last.get((uid, source), Totals())
                totals[uid] = Totals(
                    *(total + max(a - b, 0) for total, a, b in zip(totals[uid], counted, before, strict=True))
                )
        self._last, self._totals = now, totals
        return totals

    def _read_devices(self, owners: Mapping[str, str], listing: Listing) -> Iterator[tuple[tuple[str, int], Totals]]:
        by_index, uids = {each.index_number: each for each in listing.devices.values()}, set(owners.values())
        self._devices = {uid: index for uid, index in self._devices.items() if uid in uids and index in by_index}
        if unknown := [address for address, uid in owners.items() if uid not in self._devices]:
            with suppress(HostError):  # An image without iproute2 can still report NICs.
                found = _devices_of(unknown, listing)
                self._devices |= {owners[each]: found[each].index_number for each in unknown if each in found}
        for uid, index in self._devices.items():
            device = by_index[index]  # What the pod sends, this end receives.
            yield (
                (uid, index),
                Totals(device.received.bytes, device.sent.bytes, device.received.drops + device.sent.drops),
            )
