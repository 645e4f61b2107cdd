"""Reads and writes a NIC's tree of HTB classes."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import orjson

from webhook.agent.classes import ROOT, UNCLASSIFIED, TrafficClass
from webhook.agent.commands import run
from webhook.domain.errors import HostError
from webhook.domain.objects import Json

HANDLE = "be:"
# tc prints classes as JSON only from version 6.3.
_CLASS = re.compile(
    r"class htb be:(?P<number>\w+) (?:root|parent \S+)(?P<leaf> leaf \S+)?(?: prio (?P<priority>\d))?"
    r" rate (?P<rate>\w+) ceil (?P<ceiling>\w+).*\n Sent (?P<sent>\d+) bytes \d+ pkt \(dropped (?P<drops>\d+)"
)
_KBIT = {"bit": 0.001, "Kbit": 1, "Mbit": 10**3, "Gbit": 10**6, "Tbit": 10**9}
_BURST_SECONDS, _QUEUE_SECONDS = 0.01, 0.05
_LEAST_BURST, _LEAST_QUEUE, _MOST_QUEUE = 3200, 2**18, 2**24
_QUANTUM = 65536  # Equal for all, so that classes of one priority borrow equally, and no less than an offloaded packet.


class Found(NamedTuple):
    settings: TrafficClass
    has_queue: bool
    sent_bytes: int
    drops: int

    def matches(self, wanted: TrafficClass) -> bool:
        """tc prints rates with as few as four digits."""
        close = (
            math.isclose(one, other, rel_tol=0.002) for one, other in zip(self.settings[:2], wanted[:2], strict=True)
        )
        return all(close) and self.settings.priority == wanted.priority


def read_qdiscs() -> dict[str, list[Json]]:
    """By interface, the egress qdiscs that someone has set up. Those that the kernel attaches have the handle 0."""
    found: dict[str, list[Json]] = {}
    for qdisc in orjson.loads(run("tc", "-json", "qdisc", "show")):
        if qdisc["handle"] != "0:" and qdisc["kind"] not in ("ingress", "clsact"):
            found.setdefault(qdisc["dev"], []).append(qdisc)
    return found


def is_berths(qdiscs: Iterable[Json]) -> bool:
    return any(each.get("root") and (each["kind"], each["handle"]) == ("htb", HANDLE) for each in qdiscs)


def _kbit(text: str) -> int:
    unit = text.lstrip("0123456789")
    return round(int(text.removesuffix(unit)) * _KBIT[unit])


def read_classes(nic: str) -> dict[int, Found]:
    return {
        int(each["number"], 16): Found(
            TrafficClass(_kbit(each["rate"]), _kbit(each["ceiling"]), int(each["priority"] or 0)),
            bool(each["leaf"]),
            int(each["sent"]),
            int(each["drops"]),
        )
        for each in _CLASS.finditer(run("tc", "-statistics", "class", "show", "dev", nic))
    }


def _batch(lines: Iterable[str]) -> None:
    if script := "".join(f"{line}\n" for line in lines):
        run("tc", "-batch", "-", script=script)


def _bytes_in(seconds: float, kbit: int, least: int) -> int:
    return max(int(kbit * 125 * seconds), least)


def add_root(nic: str) -> None:
    run("tc", "qdisc", "add", "dev", nic, "root", "handle", HANDLE, "htb", "default", f"{UNCLASSIFIED:x}")


def remove_root(nic: str) -> None:
    """The kernel then attaches its default qdisc again."""
    run("tc", "qdisc", "delete", "dev", nic, "root", "handle", HANDLE)


def set_classes(nic: str, wanted: Mapping[int, TrafficClass], found: Mapping[int, Found]) -> bool:
    """Add and change classes. Returns whether any needed that."""
    changed = [number for number, each in wanted.items() if number not in found or not found[number].matches(each)]
    _batch(
        f"class replace dev {nic} parent {HANDLE}{'' if number == ROOT else f'{ROOT:x}'} classid {HANDLE}{number:x} htb"
        f" rate {rate}kbit burst {_bytes_in(_BURST_SECONDS, rate, _LEAST_BURST)}"
        f" ceil {ceiling}kbit cburst {_bytes_in(_BURST_SECONDS, ceiling, _LEAST_BURST)}"
        f" prio {priority} quantum {_QUANTUM}"
        for number in sorted(changed)
        for rate, ceiling, priority in [wanted[number]]
    )
    bare = [number for number in wanted if number != ROOT and not (number in found and found[number].has_queue)]
    queues = {number: f"qdisc replace dev {nic} parent {HANDLE}{number:x}" for number in bare}
    with suppress(HostError):  # fq_codel also keeps the flows within a class apart, but not every kernel has it.
        _batch(f"{start} fq_codel" for start in queues.values())
        return bool(changed or bare)
    limits = {number: _bytes_in(_QUEUE_SECONDS, wanted[number].ceiling, _LEAST_QUEUE) for number in bare}
    _batch(f"{start} bfifo limit {min(limits[number], _MOST_QUEUE)}" for number, start in queues.items())
    return True


def remove_classes(nic: str, numbers: Iterable[int]) -> None:
    _batch(f"class delete dev {nic} classid {HANDLE}{number:x}" for number in numbers)
