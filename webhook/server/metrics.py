"""Prometheus metrics that requests update. No label value comes from a user, so the number of series is bounded."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)
_OUTCOMES = {
    "mutate": ("patched", "unchanged", "refused", "would_patch", "would_refuse"),
    "binding": ("patched", "unchanged", "refused", "would_refuse", "sent_back", "kept", "obsolete", "error"),
    "volume": ("unchanged", "refused", "sent_back"),
    "filter": ("passed", "refused", "error"),
    "prioritize": ("scored",),
    "preempt": ("passed", "refused"),
    "bind": ("bound", "refused", "kept", "obsolete", "error"),
}
_ON_EVERY_ROUTE = ("bad_request", "shed", "crashed", "error")


class RequestMetrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.refusals = Counter("berth_refusals", "Refusals at admission.", ["code"], registry=registry)
        requests = Counter("berth_requests", "Requests answered.", ["route", "outcome"], registry=registry)
        latency = Histogram(
            "berth_request_duration_seconds", "Time to answer.", ["route"], buckets=BUCKETS, registry=registry
        )
        # Create every series now, so that it starts at zero and the first failure shows as an increase.
        self._series = {
            (route, outcome): (requests.labels(route, outcome), latency.labels(route))
            for route, outcomes in _OUTCOMES.items()
            for outcome in (*outcomes, *_ON_EVERY_ROUTE)
        }

    def observe(self, route: str, outcome: str, seconds: float) -> None:
        requests, latency = self._series[route, outcome]
        requests.inc()
        latency.observe(seconds)
