"""NICs, their capacity in Katalyst's arithmetic, and the choice among them."""

import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

ANYWHERE, HOST_ONLY, NOT_HOST = "", "host_ns", "anti_host_ns"
RESTRICTIONS = (ANYWHERE, HOST_ONLY, NOT_HOST)


def restriction_of(namespace_type: str) -> str:
    """The part of a `namespace_type` that rules NICs out. The `_preferred` types rule none out."""
    return namespace_type if namespace_type in RESTRICTIONS else ANYWHERE


def nic_id(netns: str, name: str) -> str:
    """Two network namespaces can each have an eth0, so a name alone does not tell NICs apart."""
    return f"{netns}/{name}" if netns else name


_MOST_BITS, _MOST_STATES = 10**6, 2000  # Limits on the work of `cannot_pack`.


class Interface(NamedTuple):
    """A network interface as a node reports it. Addresses are None where they are not known."""

    name: str
    speed: int
    ipv4: tuple[str, ...] | None = None
    ipv6: tuple[str, ...] | None = None
    enabled: bool = True
    netns: str = ""
    netns_path: str = ""

    @property
    def usable(self) -> bool:
        return self.enabled and (self.ipv4 is None or bool(self.ipv4 or self.ipv6))


class Nic(NamedTuple):
    """A usable interface, with the Mbps that pods may have of it."""

    id: str
    interface: Interface
    capacity: int
    allocatable: int

    @property
    def has_unknown_speed(self) -> bool:
        return self.interface.speed <= 0 and not self.capacity

    def suits(self, namespace_type: str) -> bool:
        return namespace_type != (HOST_ONLY if self.interface.netns else NOT_HOST)

    def preferred_by(self, namespace_type: str) -> bool:
        return namespace_type == ("anti_host_ns_preferred" if self.interface.netns else "host_ns_preferred")


class Allocation(NamedTuple):
    """Bandwidth that Katalyst reports as allocated to a pod."""

    uid: str
    pod: str
    nic: str
    mbps: int


class Inventory(NamedTuple):
    """A node's NICs. If `fault` is set there are none, and `detail` describes the error."""

    nics: tuple[Nic, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    source: str = ""
    fault: str = ""
    detail: str = ""


class Rates(NamedTuple):
    egress: float
    ingress: float
    reserved: int
    default_speed: int = 0


def _float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


@lru_cache(maxsize=256)
def capacity(speed: int, rate: float) -> int:
    """Katalyst multiplies in single precision. Leaving out any of the three roundings changes some results."""
    return int(_float32(_float32(max(speed, 0)) * _float32(rate)))


def build_inventory(interfaces: Iterable[Interface], rates: Rates, source: str) -> Inventory:
    nics: list[Nic] = []
    for interface in sorted((i for i in interfaces if i.usable), key=lambda i: (i.name, i.netns)):
        speed = interface.speed if interface.speed > 0 else rates.default_speed
        mbps = min(capacity(speed, rates.egress), capacity(speed, rates.ingress))
        reserved = 0 if nics else rates.reserved
        if reserved and reserved >= mbps:
            detail = f"reserved-bandwidth is {reserved} Mbps, and {interface.name} has {mbps}"
            return Inventory(source=source, fault="reservation_too_large", detail=detail)
        nics.append(Nic(nic_id(interface.netns, interface.name), interface, mbps, mbps - reserved))
    return Inventory(tuple(nics), source=source)


class SharedLimit(NamedTuple):
    """What a node carries each way, over all of its NICs."""

    mbps: int
    source: str


def main_interface(interfaces: Iterable[Interface]) -> Interface:
    """The one under whose name a shared limit is sold. A NIC that is added later has a higher number."""
    return min(interfaces, key=lambda each: (not each.usable, bool(each.netns), len(each.name), each.name))


def candidates(nics: Iterable[Nic], free: Mapping[str, int], mbps: int, namespace_type: str) -> list[Nic]:
    """The NICs that can take a request, best first: the preferred namespace, then most free, then name."""
    return sorted(
        (nic for nic in nics if free[nic.id] >= mbps and nic.suits(namespace_type)),
        key=lambda nic: (not nic.preferred_by(namespace_type), -free[nic.id], nic.interface.name, nic.id),
    )


def cannot_pack(requests: Iterable[int], free: Iterable[int]) -> bool:
    """Whether it is certain that no assignment of the requests to the NICs fits."""
    sizes, rooms = sorted(filter(None, requests), reverse=True), sorted(free)
    if sum(sizes) > sum(rooms):
        return True
    if len(rooms) == 2 and 0 <= rooms[0] <= _MOST_BITS:
        sums, mask = 1, (2 << rooms[0]) - 1  # Bit n is set if some of the requests add up to n.
        for size in sizes:
            sums |= (sums << size) & mask if size <= rooms[0] else 0
        return sum(sizes) - (sums.bit_length() - 1) > rooms[1]
    return not _packs_greedily(sizes, rooms) and _no_packing_exists(tuple(sizes), tuple(rooms))


def _packs_greedily(sizes: list[int], rooms: list[int]) -> bool:
    left = list(rooms)
    for size in sizes:
        if (best := min((room for room in left if room >= size), default=None)) is None:
            return False
        left[left.index(best)] -= size
    return True


@lru_cache(maxsize=1024)
def _no_packing_exists(sizes: tuple[int, ...], rooms: tuple[int, ...]) -> bool:
    states = {rooms}
    for size in sizes:
        states = {
            tuple(sorted((*state[:index], room - size, *state[index + 1 :])))
            for state in states
            for index, room in enumerate(state)
            if room >= size
        }
        if len(states) > _MOST_STATES:
            return False
    return not states
