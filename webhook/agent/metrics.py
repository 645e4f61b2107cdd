"""The enforcing agent's metrics, from its last reading of the kernel."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook.agent import classes, ethtool
from webhook.agent.enforcer import Reading
from webhook.domain.delivery import Direction, part_for, problems_of

_OTHER_CLASSES = {number: level for level, number in classes.LEVELS.items()}
_OTHER_CLASSES |= {classes.NODE: "node", classes.UNCLASSIFIED: "unclassified"}
_POD_LABELS, _LEVEL_LABELS = ["node", "namespace", "pod", "level", "nic"], ["node", "level", "nic"]


class _Names(NamedTuple):
    enforced: str
    guaranteed: str
    bytes: str
    drops: str


_NAMES = {
    Direction.SENDING: _Names("enforced", "guaranteed_mbps", "sent_bytes", "dropped_packets"),
    Direction.RECEIVING: _Names(
        "receive_enforced", "receive_guaranteed_mbps", "received_bytes", "receive_dropped_packets"
    ),
}


class AgentMetrics(Collector):
    def __init__(self, node: str, reading: Callable[[], Reading]) -> None:
        self._node, self._reading = node, reading

    def collect(self) -> Iterator[Metric]:
        reading = self._reading()
        yield from self._requests(reading)
        for direction in Direction:
            yield from self._guarantees(reading, direction)
            yield from self._traffic(reading, direction)
        throttled = CounterMetricFamily(
            "berth_nic_throttled_packets", "Packets that the provider held back.", labels=["node", "nic", "direction"]
        )
        for device in (name for link in reading.report.get("links", {}).values() for name in link["devices"]):
            for direction, count in ethtool.throttled_packets(device).items():
                throttled.add_metric([self._node, device, direction], count)
        yield throttled

    def _requests(self, reading: Reading) -> Iterator[Metric]:
        of_pods = GaugeMetricFamily("berth_pod_requested_mbps", "A pod's request.", labels=_POD_LABELS)
        of_levels = GaugeMetricFamily("berth_level_requested_mbps", "Requests of a level's pods.", labels=_LEVEL_LABELS)
        sums = Counter({(level, nic): 0 for level in classes.LEVELS for nic in reading.report.get("links", {})})
        reports = reading.report.get("pods", {})
        for pod in (each for each in reading.pods if each.uid in reports):
            nic = reports[pod.uid]["nic"]
            of_pods.add_metric([self._node, pod.namespace, pod.name, pod.level, nic], pod.mbps)
            sums[pod.level, nic] += pod.mbps
        for key, mbps in sums.items():
            of_levels.add_metric([self._node, *key], mbps)
        yield from (of_pods, of_levels)

    def _guarantees(self, reading: Reading, direction: Direction) -> Iterator[Metric]:
        names, part = _NAMES[direction], part_for(direction, reading.report)
        enforced = GaugeMetricFamily(
            f"berth_agent_{names.enforced}", f"1 if {direction} is enforced on every listed NIC.", labels=["node"]
        )
        enforced.add_metric([self._node], not problems_of(part))
        guaranteed = GaugeMetricFamily(
            f"berth_pod_{names.guaranteed}", f"What a pod is guaranteed for {direction}.", labels=_POD_LABELS
        )
        for pod in reading.pods:
            if own := part.get("pods", {}).get(pod.uid):
                guaranteed.add_metric([self._node, pod.namespace, pod.name, pod.level, own["nic"]], own["mbps"])
        yield from (enforced, guaranteed)

    def _traffic(self, reading: Reading, direction: Direction) -> Iterator[Metric]:
        names = _NAMES[direction]
        owners = {reading.classes[each.uid]: each for each in reading.pods if each.uid in reading.classes}
        for name, field, what in ((names.bytes, "bytes", "Bytes passed"), (names.drops, "drops", "Packets dropped")):
            of_pods = CounterMetricFamily(f"berth_pod_{name}", f"{what} by its {direction} class.", labels=_POD_LABELS)
            of_levels = CounterMetricFamily(
                f"berth_level_{name}", f"{what} by the {direction} class of pods with no request.", labels=_LEVEL_LABELS
            )
            for nic, found in reading.found.get(direction, {}).items():
                for number, each in found.items():
                    if pod := owners.get(number):
                        of_pods.add_metric([self._node, pod.namespace, pod.name, pod.level, nic], getattr(each, field))
                    elif level := _OTHER_CLASSES.get(number):
                        of_levels.add_metric([self._node, level, nic], getattr(each, field))
            yield from (of_pods, of_levels)
