"""Divides a link's bandwidth among its traffic classes. Rates are in kbit/s. docs/enforcing.md has the rules."""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from webhook.agent.pods import NodePod
from webhook.config.network import Network
from webhook.domain import qos
from webhook.domain.delivery import Direction
from webhook.domain.nics import Nic

# A class is the minor part of a packet's priority. Other qdiscs read its last four bits, and take 0 as best effort.
ROOT, UNCLASSIFIED, NODE = 0x1, 0x10, 0x20
LEVELS = {qos.SYSTEM: 0x30, qos.DEDICATED: 0x40, qos.SHARED: 0x50, qos.RECLAIMED: 0x60}
_POD_CLASSES = range(0x100, 0x10000, 0x10)
_PRIORITY = {level: number for number, level in enumerate(LEVELS)}  # The lowest number borrows first.

# A class counts headers, and a request is for what the application sends. They take 4.6% over IPv4, and 8.3% in VXLAN.
WITH_HEADERS, _WITH_IPV4_HEADERS = 1.09, 1.046
_LEAST = 8
_LEAST_NODE_SHARE, _NODE_SHARE_OF_UNSOLD = 0.01, 0.5
_LEAST_LEVEL_SHARE, _LEVEL_SHARE_OF_UNSOLD = 0.001, 0.02
_USUAL_EGRESS_RATE, _USUAL_INGRESS_RATE, _JUST_BELOW_THE_LINE = 0.94, 0.9, 0.97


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


def assign_classes(pods: Sequence[NodePod], before: Mapping[str, int]) -> dict[str, int]:
    """By UID. A pod keeps its class, and as a rule gets the same one again from an agent that has restarted."""
    classes = {each.uid: before[each.uid] for each in pods if each.uid in before}
    for pod in pods:
        start, taken = zlib.crc32(pod.uid.encode()), set(classes.values())
        choices = (_POD_CLASSES[(start + step) % len(_POD_CLASSES)] for step in range(len(_POD_CLASSES)))
        classes.setdefault(pod.uid, next(choice for choice in choices if choice not in taken))
    return classes


def speed_of(nic: Nic, network: Network) -> int:
    return nic.interface.speed if nic.interface.speed > 0 else network.default_speed


def _link_rate(speed: int, network: Network, direction: Direction, needed: int) -> int:
    """Packets must queue here and not elsewhere. A low capacity rate says that the link carries less than it reports.

    Received packets have crossed the link already, so that needs more slack. It is given up only for what was sold.
    """
    rate, usual = network.egress_capacity_rate, _USUAL_EGRESS_RATE
    if direction is Direction.RECEIVING:
        rate, usual = network.ingress_capacity_rate, _USUAL_INGRESS_RATE
    most = int(speed * 1000 * (max(rate, _JUST_BELOW_THE_LINE) if rate >= usual else rate))
    return most if direction is Direction.SENDING else min(max(int(speed * 1000 * rate), needed), most)


def _grant(nic: Nic, own: Sequence[NodePod]) -> list[NodePod]:
    """A pod that Berth did not place on this NIC takes nothing from those that it did."""
    granted = [each for each in own if each.nic == nic.id]
    sold = sum(each.mbps for each in granted)
    for pod in own:
        if pod.nic != nic.id and sold + pod.mbps <= nic.allocatable:
            granted.append(pod)
            sold += pod.mbps
    return granted


def build_tree(
    nic: Nic,
    network: Network,
    direction: Direction,
    own: Sequence[NodePod],
    others: Sequence[NodePod],
    classes: Mapping[str, int],
) -> Tree:
    """`own` are the bandwidth pods that should use this NIC. The `others` get a class too, with no guarantee."""
    speed, granted = speed_of(nic, network), _grant(nic, own)
    sold = sum(each.mbps for each in granted)
    node = max((nic.capacity - nic.allocatable) * 1000, int(speed * 1000 * _LEAST_NODE_SHARE), _LEAST)
    least = max(int(speed * 1000 * _LEAST_LEVEL_SHARE), _LEAST)
    kept = node + least * (len(LEVELS) + 1) + _LEAST * len(classes)
    link = _link_rate(speed, network, direction, kept + int(sold * 1000 * WITH_HEADERS))

    for_pods = max(link - kept, 0)
    factor = min(WITH_HEADERS, for_pods / 1000 / max(sold, 1))
    rates = {each.uid: int(each.mbps * 1000 * factor) for each in granted}
    no_room = Share(0, f"it was not given {nic.id} at its bind, and that NIC has no room for it")
    shares = {each.uid: no_room for each in own}
    if factor < 1:
        short = f"pods request {sold} Mbps of {nic.id}, which has {for_pods // 1000} for them"
        shares |= {each.uid: Share(round(each.mbps * factor / _WITH_IPV4_HEADERS, 1), short) for each in granted}
    else:
        shares |= {each.uid: Share(each.mbps) for each in granted}

    unsold = max(for_pods - sum(rates.values()), 0)
    floor = max(int(unsold * _LEVEL_SHARE_OF_UNSOLD), least)
    node = min(max(int(unsold * _NODE_SHARE_OF_UNSOLD), node), link)
    usual = _PRIORITY[qos.SHARED]
    tree = {ROOT: TrafficClass(link, link), NODE: TrafficClass(node, link, usual)}
    tree[UNCLASSIFIED] = TrafficClass(floor, link, usual)
    tree |= {number: TrafficClass(floor, link, _PRIORITY[level]) for level, number in LEVELS.items()}
    for pod in (*own, *others):
        ceiling = min(int(pod.mbps * 1000 * WITH_HEADERS), link) if network.shape else link
        tree[classes[pod.uid]] = TrafficClass(max(rates.get(pod.uid, 0), _LEAST), ceiling, _PRIORITY[pod.level])
    return Tree(tree, shares)
