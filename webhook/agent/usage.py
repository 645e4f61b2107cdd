"""Turns counters into the rates that `berth top` shows, and decides when they are worth writing."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from webhook.agent import classes
from webhook.agent.enforcer import Reading
from webhook.agent.links import Listing
from webhook.agent.meter import Totals
from webhook.agent.pods import NodePod
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.apiserver.kinds import LEASE
from webhook.domain import keys
from webhook.domain.delivery import Direction
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json
from webhook.domain.traffic import (
    LEASE_PREFIX,
    WRITE_SECONDS,
    LinkTraffic,
    NodeTraffic,
    PodTraffic,
    read_traffic,
    write_traffic,
)

_WINDOW_SECONDS = 9.0  # A rate is the mean over this time, or a little more.
_BUSY_MBPS = 0.5  # The kubelet's own calls stay below this.


class _Counted(NamedTuple):
    time: float
    pods: Mapping[str, Totals]  # By UID.
    classes: Mapping[str, Totals]  # By UID.
    devices: Mapping[str, Totals]  # By name.


def _mbps(now: Totals, before: Totals, seconds: float) -> tuple[float, float]:
    sent, received = (round(max(a - b, 0) * 8e-6 / seconds, 1) for a, b in zip(now[:2], before[:2], strict=True))
    return sent, received


def _class_totals(reading: Reading, number: int) -> Totals:
    sent, received = ([each[number] for each in reading.found.get(way, {}).values()] for way in Direction)
    sizes = (int(sum(each.bytes for each in found) / classes.WITH_HEADERS) for found in (sent, received))
    return Totals(next(sizes), next(sizes), sum(each.drops for each in (*sent, *received)))


class Usage:
    def __init__(self) -> None:
        self.latest: NodeTraffic | None = None
        self._counted: deque[_Counted] = deque()
        self._peaks: dict[str, tuple[float, float]] = {}  # By UID.
        self._earlier_peaks: dict[str, tuple[float, float]] = {}  # By title, from before this agent started.
        self._written: NodeTraffic | None = None
        self._not_before = 0.0

    def add(
        self,
        now: float,
        date: float,
        pods: Sequence[NodePod],
        totals: Mapping[str, Totals],
        listing: Listing,
        reading: Reading,
    ) -> None:
        """`now` is monotonic, and `date` is not."""
        devices = {
            name: Totals(each.sent.bytes, each.received.bytes, each.sent.drops + each.received.drops)
            for link in listing.links
            for name in link.carriers
            for each in [listing.devices[name]]
        }
        by_class = {uid: _class_totals(reading, number) for uid, number in reading.classes.items()}
        self._counted.append(_Counted(now, totals, by_class, devices))
        while len(self._counted) > 2 and now - self._counted[1].time >= _WINDOW_SECONDS:
            self._counted.popleft()
        if now - self._counted[0].time < _WINDOW_SECONDS:
            return
        self._peaks = {each.uid: self._peaks[each.uid] for each in pods if each.uid in self._peaks}
        is_shaped = any(reading.found.values())
        rows, links = [self._pod(each, is_shaped) for each in pods], self._links(listing, reading)
        rates = [max(each.sent or 0, each.received or 0) for each in rows]
        rates += [max(each.sent, each.received) for each in links]
        is_idle = max(rates, default=0) < _BUSY_MBPS
        self.latest = NodeTraffic(v=1, time=int(date), idle=is_idle, shaped=is_shaped, links=links, pods=rows)

    def _rates(self, field: str, key: str) -> tuple[float, float] | None:
        """Over the part of the window in which it was counted."""
        counted = [(each.time, getattr(each, field)[key]) for each in self._counted if key in getattr(each, field)]
        if key not in getattr(self._counted[-1], field):
            return None
        (start, first), (end, last) = counted[0], counted[-1]
        return _mbps(last, first, end - start) if end - start >= 1 else (0.0, 0.0)

    def _pod(self, pod: NodePod, is_shaped: bool) -> PodTraffic:
        last, own, in_class = self._counted[-1], self._rates("pods", pod.uid), self._rates("classes", pod.uid)
        if own and in_class and pod.host_network:  # Its class also has its UDP, and connections that were short.
            own = max(own[0], in_class[0]), max(own[1], in_class[1])
        dropped = sum(each[pod.uid].drops for each in (last.pods, last.classes) if pod.uid in each)
        if (rates := own or in_class) is None:
            return PodTraffic(pod.title, pod.mbps, None, None, None, None, None)
        before = self._peaks.get(pod.uid) or self._earlier_peaks.pop(pod.title, rates)
        self._peaks[pod.uid] = peaks = max(before[0], rates[0]), max(before[1], rates[1])
        return PodTraffic(pod.title, pod.mbps, *rates, *peaks, None if is_shaped and not in_class else dropped)

    def _links(self, listing: Listing, reading: Reading) -> list[LinkTraffic]:
        rows = []
        for interface in (each for each in listing.listed if each.usable and not each.netns):
            links = [link for link in listing.links if link.nic == interface.name]
            names = [name for link in links for name in link.carriers]
            rates = [self._rates("devices", name) or (0, 0) for name in names]
            dropped = sum(self._counted[-1].devices[name].drops for name in names)
            trees = (each.get(interface.name, {}) for each in reading.found.values())
            dropped += sum(each.drops for tree in trees for each in tree.values())
            sent, received = (round(sum(each[way] for each in rates), 1) for way in (0, 1))
            rows.append(LinkTraffic(interface.name, interface.speed * len(links), sent, received, dropped))
        return rows

    def is_due(self, now: float) -> bool:
        new, old = self.latest, self._written
        if new is None or now < self._not_before:
            return False
        return old is None or not (new["idle"] and old["idle"]) or _lasting(new) != _lasting(old)

    def take_over(self, lease: Json) -> None:
        """`lease` is the node's, from before this agent started."""
        with suppress(BadInput):
            self._written = read_traffic(lease)
            measured = (each for each in self._written["pods"] if each.peak_sent is not None)
            self._earlier_peaks = {each.pod: (each.peak_sent or 0, each.peak_received or 0) for each in measured}

    async def write(self, api: Api, namespace: str, node: Json, now: float) -> None:
        traffic, meta = self.latest, node["metadata"]
        assert traffic
        # The owner makes Kubernetes delete it with the node.
        owner = {"apiVersion": "v1", "kind": "Node", "name": meta["name"], "uid": meta["uid"]}
        name = LEASE_PREFIX + meta["name"]
        notes = {"labels": {keys.USAGE: "true"}, "annotations": {keys.USAGE: write_traffic(traffic)}}
        lease = {"metadata": {"name": name, "ownerReferences": [owner], **notes}}
        self._not_before = now + WRITE_SECONDS
        try:
            await api.call("PATCH", LEASE.path(namespace, name), lease)
        except ApiError as error:
            if error.status != 404:
                raise
            await api.call("POST", LEASE.path(namespace), lease)
        self._written = traffic


def _lasting(traffic: NodeTraffic) -> object:
    """What an idle node must still report when it changes."""
    pods = [
        (each.pod, each.requested, int(each.peak_sent or 0), int(each.peak_received or 0)) for each in traffic["pods"]
    ]
    return pods, traffic["shaped"], [(each.nic, each.speed) for each in traffic["links"]]
