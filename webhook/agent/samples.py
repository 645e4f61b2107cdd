"""Gathers one direction's counters from the devices, the trees and the rules, and adds them up for each NIC."""

from collections import Counter
from collections.abc import Iterator, Mapping

from webhook.agent import classes, ethtool, rules, tc
from webhook.agent.devices import Device, Devices, Traffic
from webhook.agent.evidence import Sample
from webhook.agent.meter import Totals
from webhook.agent.shaper import Shaped, Shaper
from webhook.domain.delivery import Direction

_ACKNOWLEDGEMENTS = 0.08  # Their most bytes for each byte sent. They do not pass the receiving tree.


def _traffic(direction: Direction, device: Device) -> Traffic:
    return device.sent if direction is Direction.SENDING else device.received


def _hooked(devices: Devices, shaped: Shaped) -> Iterator[tuple[str, Device]]:
    return ((link.nic, devices[name]) for link, names in shaped.hooked.items() for name in names if name in devices)


def bytes_on_wire(direction: Direction, devices: Devices, shaped: Shaped) -> Counter[str]:
    found = Counter[str]()
    for nic, device in _hooked(devices, shaped):
        found[nic] += _traffic(direction, device).bytes
    return found


def classes_by_nic(shaped: Shaped) -> dict[str, dict[int, tc.Found]]:
    """Where one NIC's name stands for several links, their counters are added."""
    found: dict[str, dict[int, tc.Found]] = {}
    for link, tree in shaped.found.items():
        sums = found.setdefault(link.nic, {})
        for number, each in tree.items():
            other = sums.get(number)
            sums[number] = (
                each._replace(bytes=each.bytes + other.bytes, drops=each.drops + other.drops) if other else each
            )
    return found


def _number(class_name: str) -> int:
    return int(class_name.removeprefix(tc.HANDLE), 16)


def take_sample(
    direction: Direction, devices: Devices, shaped: Shaped, shaper: Shaper, totals: Mapping[str, Totals]
) -> Sample:
    is_sending, counters = direction is Direction.SENDING, shaper.sending.counters
    sample = Sample(bytes_on_wire(direction, devices, shaped), *(Counter() for _ in Sample._fields[1:]))
    for nic, device in _hooked(devices, shaped):
        sample.packets[nic] += _traffic(direction, device).packets
        sample.throttled[nic] += ethtool.throttled_packets(device.name).get(direction, 0)
        if not is_sending:  # Counted before the tree, which may drop them.
            sample.passed[nic] += shaper.to_ifb.counters.bytes[(device.name,)]
    for nic, tree in classes_by_nic(shaped).items():
        sample.passed[nic] += tree[classes.ROOT].bytes * is_sending
        for number, each in tree.items():
            sample.in_class[nic, number], sample.drops[nic, number] = each.bytes, each.drops
    for uid, total in totals.items():
        sample.of_pod[uid] = total.sent if is_sending else total.received - int(total.sent * _ACKNOWLEDGEMENTS)
    for name, *element in counters.packets:
        if name == rules.LOSSES[direction]:
            sample.losses[_number(element[0]) if element else classes.ROOT] = counters.packets[name, *element]
        elif name == rules.WRONG_WAYS and is_sending:
            sample.elsewhere[_number(element[0]), element[1]] = counters.bytes[name, *element]
    return sample
