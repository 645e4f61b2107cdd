"""Prometheus metrics. No label's value comes from a user, so their number is bounded."""

import asyncio
import time
from bisect import bisect_left
from collections import Counter as Tally
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from webhook import __version__
from webhook.reports.audit import ADVICE

if TYPE_CHECKING:
    from webhook.server.app import App

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)
# Listed so that each series starts at zero, and the first failure shows as an increase.
_OUTCOMES = {
    "/mutate": ("patched", "unchanged", "refused", "would_patch", "would_refuse"),
    "/filter": ("passed", "refused", "error"),
    "/prioritize": ("scored",),
    "/preempt": ("passed", "refused"),
    "/bind": ("bound", "refused", "obsolete", "error"),
}


class Metrics:
    def __init__(self, app: "App") -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests: Tally[tuple[str, str]] = Tally(
            {
                (route, word): 0
                for route, words in _OUTCOMES.items()
                for word in (*words, "bad_request", "shed", "crashed")
            }
        )
        # Plain numbers: the library's own take locks, which one thread does not need.
        self._buckets = {route: [0] * (len(BUCKETS) + 1) for route in _OUTCOMES}
        self._seconds = dict.fromkeys(_OUTCOMES, 0.0)
        self.refusals = Counter("berth_refusals", "Refusals at admission.", ["code"], registry=self.registry)
        self.registry.register(_State(app, self))

    def observe(self, route: str, outcome: str, seconds: float) -> None:
        self.requests[route, outcome] += 1
        self._buckets[route][bisect_left(BUCKETS, seconds)] += 1
        self._seconds[route] += seconds

    def latency(self) -> Metric:
        family = HistogramMetricFamily("berth_request_duration_seconds", "Time to answer.", labels=["route"])
        for route, counts in self._buckets.items():
            buckets = list(zip([*map(str, BUCKETS), "+Inf"], accumulate(counts), strict=True))
            family.add_metric([route[1:]], buckets, self._seconds[route])
        return family


def _gauge(name: str, help_text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"berth_{name}", help_text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _single(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"berth_{name}", help_text, value=value)


class _State(Collector):
    """What is read off the server at each scrape."""

    def __init__(self, app: "App", metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    def collect(self) -> Iterator[Metric]:
        app, now = self._app, time.monotonic()
        view, counts = app.view, app.extender.ledger.counts
        requests = CounterMetricFamily("berth_requests", "Requests answered.", labels=["route", "outcome"])
        for (route, outcome), count in self._metrics.requests.items():
            requests.add_metric([route[1:], outcome], count)
        yield requests
        yield self._metrics.latency()
        for name, help_text, count in (
            ("claim_conflicts", "Writes to a claim that lost a race.", counts["conflict"]),
            ("claim_releases", "Claim entries dropped.", counts["released"]),
            ("claim_rebuilds", "Claims rebuilt from bound pods.", counts["rebuilt"]),
            ("wakes", "Pods touched because room appeared.", counts["touched"]),
            ("task_crashes", "Background tasks that failed unexpectedly.", app.tasks.crashes.total()),
            ("relists", "Complete listings made for the cache.", sum(watch.lists for watch in app.watches)),
        ):
            yield CounterMetricFamily(f"berth_{name}", help_text, value=count)
        yield _gauge("build_info", "Always 1.", "version", {__version__: 1})
        yield _single("ready", "1 while synced and not shutting down.", app.ready)
        yield _single("tasks", "Tasks on the event loop.", len(asyncio.all_tasks()))
        yield _single(
            "config_valid", "0 if the config file's last change was rejected.", "config" not in app.tasks.troubles
        )
        ages = {watch.kind.plural: now - watch.heard for watch in app.watches}
        yield _gauge("cache_age_seconds", "Time since the API server was last heard.", "resource", ages)
        sizes = {"pods": len(view.pods), "nodes": len(view.nodes), "claims": len(view.claims)}
        yield _gauge("cache_objects", "Records held.", "resource", sizes)
        yield _single("claim_entries", "Entries in all claims.", sum(len(c.entries) for c in view.claims.values()))
        expiry = {name: when.timestamp() for name, when in app.identity.expiry.items()}
        yield _gauge("certificate_expiry_timestamp_seconds", "When each certificate ends.", "certificate", expiry)
        found = Tally(finding.kind for finding in app.monitor.findings)
        yield _gauge("audit_findings", "Findings of the last audit.", "kind", {kind: found[kind] for kind in ADVICE})
        refused = sum(pod.refused for pod in view.waiting.values())
        yield _single("pods_refused", "Waiting pods that had a node but for Berth. No autoscaler sees them.", refused)
        yield _single("pods_waiting", "Workers and bandwidth pods that have no node.", len(view.waiting))
        yield _single(
            "scheduler_minor_versions_behind", "How far the scheduler trails the cluster.", app.monitor.behind
        )
