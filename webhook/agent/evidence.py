"""Finds from counters whether one direction's classes really hold. It knows no product by name."""

from collections import Counter, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from webhook.agent import classes
from webhook.domain.delivery import Direction, DirectionReport

_LEAST_SECONDS = 2.0  # The counters are not read at one instant, and loss comes in bursts.
_TELLING_BYTES = 2**20  # Less than this on a NIC may be only DNS, ARP or calls to the API server.
_TELLING_POD_BYTES_A_SECOND = 2**14  # A pod that is being starved sends little more.
_MOST_PAST_THE_TREE = 0.25  # The tree and the NIC count headers differently.
_SEGMENT, _LEAST_LOSSES = 1448, 3
_LOSSY_POD, _LOSSY_NODE, _THROTTLED = 0.001, 0.02, 0.01  # Shares of packets.
_FULL, _SHORT = 0.9, 0.9
# Loss must show in this many recent samples, since streams that start at once overflow any link for a moment.
_LEAST_LOSSY_SAMPLES, _RECENT_SAMPLES = 3, 10
_LOSS_SECONDS = 300  # Loss shows only under load, so nothing would ever show the opposite.

_PAST_THE_TREE = "traffic passes the NIC without passing the classes"
_LOST = "packets are lost outside this node"
_NOT_IN_CLASS = "its traffic does not reach its class"
_WRONG_NIC = "it sends on "
_WHY_PAST = {
    Direction.SENDING: "another program on the NIC's tc egress hook may come before the agent's redirect",
    Direction.RECEIVING: "an eBPF data plane may take it from the NIC's tc ingress hook",
}
_WHY_LOST = {
    Direction.SENDING: "give its true speed in network.links",
    Direction.RECEIVING: "give its true speed in network.links, or look for a sender that does not back off",
}
_WHY_NOT_IN_CLASS = "an eBPF data plane may tunnel or masquerade it, or WireGuard may carry it"


class Sample(NamedTuple):
    """Counters, or by how much they have grown. Bytes, unless they say otherwise."""

    on_wire: Counter[str]  # By NIC, read before the trees.
    passed: Counter[str]  # What of that met the tree.
    packets: Counter[str]  # By NIC.
    throttled: Counter[str]  # Packets that the provider held back, by NIC.
    in_class: Counter[tuple[str, int]]  # By NIC and class.
    drops: Counter[tuple[str, int]]  # Packets, by NIC and class.
    of_pod: Counter[str]  # By UID, at the pod's own device or sockets. It lacks pods that cannot be measured.
    losses: Counter[int]  # Selective acknowledgements, by class. ROOT has all.
    elsewhere: Counter[tuple[int, str]]  # By class, on each interface that is not the pod's.


class Promise(NamedTuple):
    nic: str
    number: int  # Its class.
    mbps: float


def _growth(now: Any, before: Any) -> Counter[Any]:
    return Counter({key: max(count - before[key], 0) for key, count in now.items() if key in before})


def _is_lossy(losses: int, size: int, share: float) -> bool:
    return losses >= max(share * size / _SEGMENT, _LEAST_LOSSES)


def _is_short_by_loss(promise: Promise, new: Sample, seconds: float, link_mbps: float) -> bool:
    """Loss on one pod's flows alone may happen anywhere. With others' too, or a full tree, it is at this link."""
    own, to_bytes = new.in_class[promise.nic, promise.number], seconds * 1e6 / 8
    if own >= _SHORT * promise.mbps * to_bytes:
        return False
    others = new.losses[classes.ROOT] - new.losses[promise.number]
    is_full = new.in_class[promise.nic, classes.ROOT] >= _FULL * link_mbps * to_bytes
    is_crowded = is_full or _is_lossy(others, new.on_wire.total() - own, _LOSSY_NODE)
    return is_crowded and _is_lossy(new.losses[promise.number], own, _LOSSY_POD)


class Evidence:
    """A finding stands until the counters show the opposite."""

    def __init__(self, direction: Direction) -> None:
        self._direction = direction
        self.of_pods: dict[str, str] = {}  # By UID.
        self._past_the_tree: dict[str, str] = {}  # By NIC.
        self._lost: dict[str, tuple[str, float]] = {}  # By NIC, with the time when that was last seen.
        self._last: tuple[float, Sample] | None = None
        self._without_drops: set[str] = set()  # Pods whose classes dropped nothing between the last two samples.
        self._lossy: deque[set[str]] = deque(maxlen=_RECENT_SAMPLES)  # By sample: NICs where loss slowed a pod.

    @property
    def of_nics(self) -> dict[str, str]:
        return {nic: text for nic, (text, _) in self._lost.items()} | self._past_the_tree

    def take_over(self, report: DirectionReport, now: float) -> None:
        """Keep the findings of the agent that ran before."""
        for nic, text in ((nic, each.get("problem", "")) for nic, each in report.get("nics", {}).items()):
            if text.startswith(_PAST_THE_TREE):
                self._past_the_tree[nic] = text
            elif text.startswith(_LOST):
                self._lost[nic] = text, now
        for uid, text in ((uid, each.get("problem", "")) for uid, each in report.get("pods", {}).items()):
            if text.startswith((_NOT_IN_CLASS, _WRONG_NIC)):
                self.of_pods[uid] = text

    def forget_losses(self) -> None:
        self._lost.clear()
        self._lossy.clear()

    def skip(self) -> None:
        """The classes or rules have changed since the last sample, so what was counted meanwhile proves nothing."""
        self._last, self._without_drops = None, set()

    def look(
        self,
        now: float,
        sample: Sample,
        on_wire_after: Counter[str],
        rates: Mapping[str, float],
        promises: Mapping[str, Promise],
    ) -> None:
        """`on_wire_after` was read after the trees. `rates` has each NIC's tree's Mbps, and `promises` is by UID."""
        self.of_pods = {uid: text for uid, text in self.of_pods.items() if uid in promises}
        self._past_the_tree = {nic: text for nic, text in self._past_the_tree.items() if nic in rates}
        self._lost = {nic: each for nic, each in self._lost.items() if nic in rates and now - each[1] < _LOSS_SECONDS}
        last = self._last
        if last and now - last[0] < _LEAST_SECONDS:
            return
        self._last = now, sample._replace(on_wire=on_wire_after)
        if last is None:
            return
        seconds, new = now - last[0], Sample(*map(_growth, sample, last[1]))
        was_past_the_tree = set(self._past_the_tree)
        for nic in rates:
            self._look_at_nic(nic, new, now)
        for uid, promise in promises.items():
            self._look_at_pod(uid, promise, new, seconds)
        # What a class drops is acknowledged a moment later, and is no loss outside.
        without_drops = {uid for uid, each in promises.items() if not new.drops[each.nic, each.number]}
        judged = (promises[uid] for uid in without_drops & self._without_drops)
        self._lossy.append({each.nic for each in judged if _is_short_by_loss(each, new, seconds, rates[each.nic])})
        for nic in self._lossy[-1]:
            if sum(nic in nics for nics in self._lossy) >= _LEAST_LOSSY_SAMPLES:
                text = f"{_LOST}, so the link may carry less than its classes share; {_WHY_LOST[self._direction]}"
                self._lost[nic] = text, now
        self._without_drops = without_drops
        for nic in was_past_the_tree | self._past_the_tree.keys():  # That explains the loss.
            self._lost.pop(nic, None)
            self._lossy[-1].discard(nic)

    def _look_at_nic(self, nic: str, new: Sample, now: float) -> None:
        if new.on_wire[nic] < _TELLING_BYTES:
            return
        if new.on_wire[nic] - new.passed[nic] > _MOST_PAST_THE_TREE * new.on_wire[nic]:
            self._past_the_tree[nic] = f"{_PAST_THE_TREE}; {_WHY_PAST[self._direction]}"
        else:
            self._past_the_tree.pop(nic, None)
        if new.throttled[nic] > _THROTTLED * new.packets[nic]:
            self._lost[nic] = f"{_LOST}: the NIC's driver counts throttling by the provider; lower network.links", now

    def _look_at_pod(self, uid: str, promise: Promise, new: Sample, seconds: float) -> None:
        telling, own = _TELLING_POD_BYTES_A_SECOND * seconds, new.in_class[promise.nic, promise.number]
        ways = Counter({way: size for (number, way), size in new.elsewhere.items() if number == promise.number})
        unclassified = sum(size for (_, number), size in new.in_class.items() if number == classes.UNCLASSIFIED)
        # A pod's own counters include what stays on the node, so bytes count only if they show up with no class.
        missing = new.of_pod[uid] - own if uid in new.of_pod else unclassified * (own < telling)
        if ways.total() > max(own, telling):
            advice = "it must bind to the address of its NIC, and the node must route by source"
            self.of_pods[uid] = f"{_WRONG_NIC}{ways.most_common(1)[0][0]}, not on {promise.nic}; {advice}"
        elif missing > max(own, telling) and not new.drops[promise.nic, promise.number]:
            if unclassified > missing / 2:
                self.of_pods[uid] = f"{_NOT_IN_CLASS}; {_WHY_NOT_IN_CLASS}"
        elif own > telling:
            self.of_pods.pop(uid, None)
