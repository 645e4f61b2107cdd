"""Reads and writes a device's tree of HTB classes."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import orjson

from webhook.agent.classes import NODE, ROOT, UNCLASSIFIED, TrafficClass
from webhook.agent.commands import run
from webhook.domain.delivery import Direction
from webhook.domain.errors import HostError
from webhook.domain.objects import Json

HANDLE = "be:"
# tc prints classes as JSON only from version 6.3.
_CLASS = re.compile(
    r"class htb be:(?P<number>\w+) (?:root|parent \S+)(?P<leaf> leaf \S+)?(?: prio (?P<priority>\d))?"
    r" rate (?P<rate>\w+) ceil (?P<ceiling>\w+).*\n Sent (?P<bytes>\d+) bytes \d+ pkt \(dropped (?P<drops>\d+)"
)
_KBIT = {"bit": 0.001, "Kbit": 1, "Mbit": 10**3, "Gbit": 10**6, "Tbit": 10**9}
_BURST_SECONDS, _LEAST_BURST = 0.01, 3200
_QUANTUM = 65536  # Equal for all, so that classes of one priority borrow equally, and no less than an offloaded packet.
# Many senders cannot slow down enough for a short queue. They would overfill the link before their packets get here.
_CODEL = {Direction.SENDING: "", Direction.RECEIVING: " target 100ms interval 1s"}
_LEAST_QUEUE = {Direction.SENDING: 2**18, Direction.RECEIVING: 2**22}
_QUEUE_SECONDS, _LEAST_NODE_QUEUE, _MOST_QUEUE = 0.05, 2**17, 2**24

Qdiscs = Mapping[str, list[Json]]  # By device.


class Found(NamedTuple):
    settings: TrafficClass
    has_queue: bool
    bytes: int
    drops: int

    def matches(self, wanted: TrafficClass) -> bool:
        """tc prints rates with as few as four digits."""
        close = (
            math.isclose(one, other, rel_tol=0.002) for one, other in zip(self.settings[:2], wanted[:2], strict=True)
        )
        return all(close) and self.settings.priority == wanted.priority


def read_qdiscs() -> Qdiscs:
    """Those that someone has set up. Those that the kernel attaches have the handle 0."""
    found: dict[str, list[Json]] = {}
    for qdisc in orjson.loads(run("tc", "-json", "-statistics", "qdisc", "show")):
        if qdisc["handle"] != "0:":
            found.setdefault(qdisc["dev"], []).append(qdisc)
    return found


def is_berths(qdiscs: Iterable[Json]) -> bool:
    return any(each.get("root") and (each["kind"], each["handle"]) == ("htb", HANDLE) for each in qdiscs)


def has_someone_elses(qdiscs: list[Json]) -> bool:
    return not is_berths(qdiscs) and any(each["kind"] not in ("ingress", "clsact") for each in qdiscs)


def _kbit(text: str) -> int:
    unit = text.lstrip("0123456789")
    return round(int(text.removesuffix(unit)) * _KBIT[unit])


def read_classes(device: str, qdiscs: Iterable[Json]) -> dict[int, Found]:
    # What fq_codel drops from the head of its queue is not counted in the class.
    leaf_drops = {each.get("parent"): each.get("drops", 0) for each in qdiscs}
    return {
        int(each["number"], 16): Found(
            TrafficClass(_kbit(each["rate"]), _kbit(each["ceiling"]), int(each["priority"] or 0)),
            bool(each["leaf"]),
            int(each["bytes"]),
            max(int(each["drops"]), leaf_drops.get(HANDLE + each["number"], 0)),
        )
        for each in _CLASS.finditer(run("tc", "-statistics", "class", "show", "dev", device))
    }


def batch(lines: Iterable[str]) -> None:
    if script := "".join(f"{line}\n" for line in lines):
        run("tc", "-batch", "-", script=script)


def _bytes_in(seconds: float, kbit: int, least: int) -> int:
    return max(int(kbit * 125 * seconds), least)


def add_root(device: str) -> None:
    run("tc", "qdisc", "add", "dev", device, "root", "handle", HANDLE, "htb", "default", f"{UNCLASSIFIED:x}")


def remove_root(device: str) -> None:
    """The kernel then attaches its default qdisc again."""
    run("tc", "qdisc", "delete", "dev", device, "root", "handle", HANDLE)


def _fifo_bytes(number: int, settings: TrafficClass, direction: Direction) -> int:
    if number == NODE:  # The kubelet's calls wait behind whatever else the node sends.
        return min(_bytes_in(_QUEUE_SECONDS, settings.rate, _LEAST_NODE_QUEUE), _MOST_QUEUE)
    return min(_bytes_in(_QUEUE_SECONDS, settings.ceiling, _LEAST_QUEUE[direction]), _MOST_QUEUE)


def set_classes(
    device: str, direction: Direction, wanted: Mapping[int, TrafficClass], found: Mapping[int, Found]
) -> bool:
    """Add and change classes. Returns whether any needed that."""
    changed = [number for number, each in wanted.items() if number not in found or not found[number].matches(each)]
    batch(
        f"class replace dev {device} parent {HANDLE}{'' if number == ROOT else f'{ROOT:x}'}"
        f" classid {HANDLE}{number:x} htb"
        f" rate {rate}kbit burst {_bytes_in(_BURST_SECONDS, rate, _LEAST_BURST)}"
        f" ceil {ceiling}kbit cburst {_bytes_in(_BURST_SECONDS, ceiling, _LEAST_BURST)}"
        f" prio {priority} quantum {_QUANTUM}"
        for number in sorted(changed)
        for rate, ceiling, priority in [wanted[number]]
    )
    bare = [number for number in wanted if number != ROOT and not (number in found and found[number].has_queue)]
    queues = {number: f"qdisc replace dev {device} parent {HANDLE}{number:x}" for number in bare}
    with suppress(HostError):  # fq_codel also keeps the flows within a class apart, but not every kernel has it.
        batch(f"{start} fq_codel{_CODEL[direction]}" for start in queues.values())
        return bool(changed or bare)
    batch(f"{start} bfifo limit {_fifo_bytes(number, wanted[number], direction)}" for number, start in queues.items())
    return True


def remove_classes(device: str, numbers: Iterable[int]) -> None:
    batch(f"class delete dev {device} classid {HANDLE}{number:x}" for number in numbers)


class SourceFilters:
    """Classify by source address the packets that have no class yet, since they skipped netfilter."""

    def __init__(self) -> None:
        self._set: dict[str, tuple[Mapping[str, int], str]] = {}  # By device: what was asked, and what tc then showed.

    def ensure(self, device: str, by_address: Mapping[str, int]) -> bool:
        """Returns whether anything had to be changed."""
        show = "tc", "filter", "show", "dev", device, "parent", HANDLE
        if self._set.get(device) == (by_address, shown := run(*show)):
            return False
        add = f"filter add dev {device} parent {HANDLE}"
        # `protocol ip` would miss frames with a VLAN tag, so the header's own version is matched.
        matches = {
            address: f"u8 0x60 0xf0 at 0 match ip6 src {address}"
            if ":" in address
            else f"u8 0x40 0xf0 at 0 match ip src {address}"
            for address in by_address
        }
        batch([f"filter delete dev {device} parent {HANDLE}"] * bool(shown))
        with suppress(HostError):  # Without cls_u32 such packets stay unclassified, and the counters show that.
            batch(
                [
                    f"{add} pref 1 protocol arp u32 match u32 0 0 flowid {HANDLE}{NODE:x}",
                    *(
                        f"{add} pref 2 protocol all u32 match {match} flowid {HANDLE}{by_address[address]:x}"
                        for address, match in matches.items()
                    ),
                ]
            )
        self._set[device] = by_address, run(*show)
        return True
