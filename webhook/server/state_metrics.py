"""Prometheus metrics that are read from the server's state at each scrape."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook import __version__
from webhook.cluster.caps import Caps
from webhook.cluster.coverage import Coverage
from webhook.inspection.findings import ADVICE, FOUND_ONLY_BY_THE_COMMAND
from webhook.returning.holds import Holds
from webhook.server.probes import own_errors
from webhook.server.state import ServerState


def _counter(name: str, help_text: str, value: float) -> Metric:
    return CounterMetricFamily(f"berth_{name}", help_text, value=value)


def _gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"berth_{name}", help_text, value=value)


def _gauges(name: str, help_text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"berth_{name}", help_text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class StateCollector(Collector):
    def __init__(self, server: ServerState) -> None:
        self._server = server

    def collect(self) -> Iterator[Metric]:
        server = self._server
        cache, counts, now = server.cache, server.claims.counts, server.cache.clock.now()
        yield _counter("claim_conflicts", "Writes to a claim that lost a race.", counts["conflict"])
        yield _counter("claim_releases", "Claim entries removed.", counts["released"])
        yield _counter("claim_rebuilds", "Claims rebuilt from bound pods.", counts["rebuilt"])
        yield _counter(
            "wakes", "Pods requeued because room appeared or a node changed.", server.extender.requeuer.requeued
        )
        recreated = CounterMetricFamily(
            "berth_workers_recreated", "By whether they kept their node.", labels=["result"]
        )
        for result, count in server.returns.counts.items():
            recreated.add_metric([result], count)
        yield recreated
        yield _gauge(
            "nodes_kept", "Nodes with room that is kept for a returning worker.", len(cache.index(Holds).by_node)
        )
        yield _counter("node_writes", "Writes to the bandwidth that nodes advertise.", server.advertiser.writes)
        lowered = len(server.advertiser.statuses.lowered)
        yield _gauge("nodes_lowered", "Nodes that advertise less than their full bandwidth.", lowered)
        yield _counter("task_crashes", "Background tasks that failed unexpectedly.", server.tasks.crashes.total())
        yield _counter("relists", "Complete listings made for the cache.", sum(w.lists for w in server.watches))
        yield _gauges("build_info", "Always 1.", "version", {__version__: 1})
        yield _gauge("ready", "1 while synced and not shutting down.", server.ready)
        errors = {part: len(each) for part, each in own_errors(server).items()}
        yield _gauges("errors", "Errors that keep this replica from doing its job. /status has them.", "part", errors)
        yield _gauge("switched_off", "1 while the emergency switch is on.", cache.index(Coverage).switched_off)
        yield _gauge("observing", "1 while placement.mode is observe.", cache.config.placement.mode == "observe")
        yield _gauge("tasks", "Tasks on the event loop.", len(asyncio.all_tasks()))
        valid = "config" not in server.tasks.errors
        yield _gauge("config_valid", "0 if the config file is empty, or its last change was rejected.", valid)
        ages = {watch.kind.resource: now - watch.last_contact for watch in server.watches}
        yield _gauges("cache_age_seconds", "Time since the last response from the API server.", "resource", ages)
        sizes = {"pods": len(cache.pods), "nodes": len(cache.nodes), "claims": len(cache.claims)}
        yield _gauges("cache_objects", "Records in the cache.", "resource", sizes)
        yield _gauge("claim_entries", "Entries in all claims.", sum(len(c.entries) for c in cache.claims.values()))
        expiry = {name: when.timestamp() for name, when in server.identity.expiry.items()}
        yield _gauges("certificate_expiry_timestamp_seconds", "When each certificate expires.", "certificate", expiry)
        found = Counter(finding.kind for finding in server.monitor.findings)
        by_kind = {kind: found[kind] for kind in ADVICE if kind not in FOUND_ONLY_BY_THE_COMMAND}
        yield _gauges("audit_findings", "Findings of the last audit.", "kind", by_kind)
        usage = server.monitor.usage
        yield _gauges("nodes", "Nodes by the placement of their workers.", "placement", usage.nodes)
        yield _gauges("nics", "NICs by the percentage that is allocated.", "use", usage.nics)
        yield _gauges("nic_mbps", "The bandwidth of all NICs together.", "state", usage.mbps)
        yield _gauge("nic_largest_free_mbps", "The most that any one NIC has free.", usage.largest_free_mbps)
        yield from self._by_namespace()
        since = [pod.waiting_since for pod in cache.pending.values() if pod.demand.placement and pod.waiting_since]
        waited = max(0, cache.clock.wall() - min(since)) if since else 0
        yield _gauge("worker_longest_wait_seconds", "The age of the oldest worker with no node and no gates.", waited)
        missing = server.missing_workers
        yield _gauges("workers_missing", "Workers that their StatefulSets have not created.", "namespace", missing)
        refused = sum(pod.refused for pod in cache.pending.values())
        yield _gauge("pods_refused", "Pending pods that only Berth rejected. Autoscalers do not see them.", refused)
        yield _gauge("pods_waiting", "Workers and bandwidth pods that have no node.", len(cache.pending))

    def _by_namespace(self) -> Iterator[Metric]:
        """Every replica gives the same values, so a query takes their maximum."""
        cache, namespaces = self._server.cache, self._server.monitor.by_namespace.namespaces
        nodes = GaugeMetricFamily(
            "berth_namespace_nodes", "Nodes with a namespace's workers.", labels=["namespace", "placement"]
        )
        for name, usage in namespaces.items():
            for placement, count in usage.nodes.items():
                nodes.add_metric([name, placement], count)
        yield nodes
        kept = {name: usage.kept for name, usage in namespaces.items()}
        yield _gauges("namespace_nodes_kept", "Other nodes that are kept for its returning workers.", "namespace", kept)
        mbps = {name: usage.mbps for name, usage in namespaces.items()}
        yield _gauges("namespace_mbps", "The bandwidth that its bound pods request.", "namespace", mbps)
        index = cache.index(Caps)
        shown = [*namespaces, *index.namespaces_with_one_on_workers]
        caps = {name: cap for name in shown if (cap := index.limit(name)) is not None}
        yield _gauges("namespace_cap", "The most workers that its ResourceQuotas allow.", "namespace", caps)
