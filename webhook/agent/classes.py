"""Divides a NIC's bandwidth among its traffic classes. Rates are in kbit/s. docs/enforcing.md has the rules."""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from webhook.agent.pods import Sender
from webhook.config.network import Network
from webhook.domain import qos
from webhook.domain.nics import Nic

# A class is the minor part of a packet's priority. Other qdiscs read its last four bits, and take 0 as best effort.
ROOT, UNCLASSIFIED, NODE = 0x1, 0x10, 0x20
LEVELS = {qos.SYSTEM: 0x30, qos.DEDICATED: 0x40, qos.SHARED: 0x50, qos.RECLAIMED: 0x60}
_POD_CLASSES = range(0x100, 0x10000, 0x10)
_PRIORITY = {level: number for number, level in enumerate(LEVELS)}  # The lowest number borrows first.

_WITH_HEADERS = 1.04  # A class counts headers, and a request is for what the application sends.
_LEAST = 8
_NODE_SHARE, _LEVEL_SHARE_OF_UNSOLD, _LEAST_LEVEL_SHARE = 0.01, 0.02, 0.001
_USUAL_RATE, _JUST_BELOW_THE_LINE = 0.94, 0.97


class TrafficClass(NamedTuple):
    rate: int
    ceiling: int
    priority: int = 0


class Share(NamedTuple):
    """What a bandwidth pod has of its NIC."""

    mbps: float
    problem: str = ""


class Tree(NamedTuple):
    classes: dict[int, TrafficClass]
    shares: dict[str, Share]  # By UID, for the pods whose NIC this is.


def assign_classes(senders: Sequence[Sender], before: Mapping[str, int]) -> dict[str, int]:
    """By UID. A pod keeps its class, and as a rule gets the same one again from an agent that has restarted."""
    classes = {each.uid: before[each.uid] for each in senders if each.uid in before}
    for sender in senders:
        start, taken = zlib.crc32(sender.uid.encode()), set(classes.values())
        choices = (_POD_CLASSES[(start + step) % len(_POD_CLASSES)] for step in range(len(_POD_CLASSES)))
        classes.setdefault(sender.uid, next(choice for choice in choices if choice not in taken))
    return classes


def link_rate(nic: Nic, network: Network) -> int:
    """Packets must queue here and not further on. A low egress rate says that the link carries less than it reports."""
    rate, speed = (
        network.egress_capacity_rate,
        nic.interface.speed if nic.interface.speed > 0 else network.default_speed,
    )
    return int(speed * 1000 * (max(rate, _JUST_BELOW_THE_LINE) if rate >= _USUAL_RATE else rate))


def build_tree(
    nic: Nic, network: Network, own: Sequence[Sender], others: Sequence[Sender], classes: Mapping[str, int]
) -> Tree:
    """`own` are the bandwidth pods that should send on this NIC. The `others` get a class too, with no guarantee."""
    link = link_rate(nic, network)
    node = max((nic.capacity - nic.allocatable) * 1000, int(link * _NODE_SHARE), _LEAST)
    least = max(int(link * _LEAST_LEVEL_SHARE), _LEAST)
    for_pods = max(link - node - least * (len(LEVELS) + 1) - _LEAST * len(classes), 0)

    # A pod that Berth did not place on this NIC takes nothing from those that it did.
    granted, shares = [each for each in own if each.nic == nic.id], {}
    sold = sum(each.mbps for each in granted)
    for sender in (each for each in own if each.nic != nic.id):
        if sold + sender.mbps <= nic.allocatable:
            granted.append(sender)
            sold += sender.mbps
        else:
            shares[sender.uid] = Share(0, f"it was not given {nic.id} at its bind, and that NIC has no room for it")
    factor = min(_WITH_HEADERS, for_pods / 1000 / max(sold, 1))
    short = f"pods request {sold} Mbps of {nic.id}, which has {for_pods // 1000} for them" * (factor < 1)
    shares |= {each.uid: Share(round(each.mbps * min(factor, 1), 1), short) for each in granted}
    rates = {each.uid: int(each.mbps * 1000 * factor) for each in granted}

    floor = max(int((link - node - sum(rates.values())) * _LEVEL_SHARE_OF_UNSOLD), least)
    usual = _PRIORITY[qos.SHARED]
    tree = {ROOT: TrafficClass(link, link), NODE: TrafficClass(min(node, link), link, usual)}
    tree[UNCLASSIFIED] = TrafficClass(floor, link, usual)
    tree |= {number: TrafficClass(floor, link, _PRIORITY[level]) for level, number in LEVELS.items()}
    for sender in (*own, *others):
        ceiling = min(int(sender.mbps * 1000 * _WITH_HEADERS), link) if network.shape else link
        tree[classes[sender.uid]] = TrafficClass(
            max(rates.get(sender.uid, 0), _LEAST), ceiling, _PRIORITY[sender.level]
        )
    return Tree(tree, shares)
