"""The enforcing agent's metrics, from its last reading of the kernel."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook.agent import classes
from webhook.agent.enforcer import Reading
from webhook.domain.delivery import problems_of

_OTHER_CLASSES = {number: level for level, number in classes.LEVELS.items()}
_OTHER_CLASSES |= {classes.NODE: "node", classes.UNCLASSIFIED: "unclassified"}


class AgentMetrics(Collector):
    def __init__(self, node: str, reading: Callable[[], Reading]) -> None:
        self._node, self._reading = node, reading

    def collect(self) -> Iterator[Metric]:
        reading, pod_labels, level_labels = (
            self._reading(),
            ["node", "namespace", "pod", "level", "nic"],
            ["node", "level", "nic"],
        )
        enforced = GaugeMetricFamily("berth_agent_enforced", "1 if every listed NIC has its classes.", labels=["node"])
        enforced.add_metric([self._node], not problems_of(reading.report))
        requested = GaugeMetricFamily("berth_pod_requested_mbps", "A pod's request.", labels=pod_labels)
        guaranteed = GaugeMetricFamily("berth_pod_guaranteed_mbps", "What it is guaranteed.", labels=pod_labels)
        sent = CounterMetricFamily("berth_pod_sent_bytes", "Bytes that its class has sent.", labels=pod_labels)
        drops = CounterMetricFamily("berth_pod_dropped_packets", "Packets that its class dropped.", labels=pod_labels)
        level_requested = GaugeMetricFamily(
            "berth_level_requested_mbps", "Requests of a level's pods.", labels=level_labels
        )
        level_sent = CounterMetricFamily(
            "berth_level_sent_bytes", "Bytes sent by its pods that request nothing.", labels=level_labels
        )
        level_drops = CounterMetricFamily(
            "berth_level_dropped_packets", "Packets of those pods that were dropped.", labels=level_labels
        )

        sums = {(level, nic): 0 for level in classes.LEVELS for nic in reading.found}
        reports = reading.report.get("pods", {})
        for pod in (each for each in reading.senders if each.uid in reports):
            nic = reports[pod.uid]["nic"]
            requested.add_metric(labels := [self._node, pod.namespace, pod.name, pod.level, nic], pod.mbps)
            guaranteed.add_metric(labels, reports[pod.uid]["mbps"])
            sums[pod.level, nic] = sums.get((pod.level, nic), 0) + pod.mbps
        for key, mbps in sums.items():
            level_requested.add_metric([self._node, *key], mbps)
        for nic, found in reading.found.items():
            for number, each in found.items():
                if owner := reading.pods.get(number):
                    sent.add_metric(
                        labels := [self._node, owner.namespace, owner.name, owner.level, nic], each.sent_bytes
                    )
                    drops.add_metric(labels, each.drops)
                elif level := _OTHER_CLASSES.get(number):
                    level_sent.add_metric([self._node, level, nic], each.sent_bytes)
                    level_drops.add_metric([self._node, level, nic], each.drops)
        yield from (enforced, requested, guaranteed, sent, drops, level_requested, level_sent, level_drops)
