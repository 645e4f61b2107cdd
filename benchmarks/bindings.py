"""What an ordinary pod's Binding costs the API server, with the chart on the route `binding` and without Berth."""

import itertools
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.common import REVIEW, Row
from tests.harness import objects as o
from tests.harness.plane import address
from tests.harness.processes import until
from tests.harness.site import install_with_two_schedulers, new_site

BERTHS_PODS, BINDINGS, RUNS = 500, 200, 5
_numbers = itertools.count()


def _pod(namespace: str, labels: dict[str, str]) -> dict[str, Any]:
    """As large as the pod in the review. No scheduler takes it."""
    model = REVIEW["request"]["object"]
    spec = {**model["spec"], "schedulerName": "by-hand"}
    return {**model, "metadata": o.meta(f"pod-{next(_numbers)}", namespace, labels), "spec": spec}


def _bind(plane: Any, pod: dict[str, Any]) -> None:
    plane.call("POST", f"{address(pod)}/binding", o.binding(pod, f"node-{next(_numbers) % 10}"))


def _cpu_ms(plane: Any, *namespaces: str) -> dict[str, float]:
    """The API server's CPU time for one Binding, with the watch events that it causes. The namespaces take turns."""
    server = psutil.Process(plane.api_server.child.pid)
    runs: dict[str, list[float]] = {namespace: [] for namespace in namespaces}
    for namespace in namespaces * RUNS:
        pods = plane.create_all([_pod(namespace, {"app": "ordinary"}) for _ in range(BINDINGS)])
        before = sum(server.cpu_times()[:2])
        for pod in pods:
            _bind(plane, pod)
        runs[namespace].append((sum(server.cpu_times()[:2]) - before) * 1000 / BINDINGS)
        plane.call(
            "DELETE", f"/api/v1/namespaces/{namespace}/pods?labelSelector=app=ordinary", {"gracePeriodSeconds": 0}
        )
    return {namespace: median(each) for namespace, each in runs.items()}


def measure(folder: Path, certs: Path) -> list[Row]:
    with new_site(folder, certs) as site:
        plane = site.plane
        plane.create_all([{**o.node(f"node-{n}"), "spec": {"unschedulable": True}} for n in range(10)])
        schedulers = [plane.scheduler(), plane.scheduler(name="second")]  # They watch pods afterwards too.
        worker = {o.DATASET: "data", o.PLACEMENT: "Shared"}
        plane.create_all([_pod("before", worker) for _ in range(2 * BERTHS_PODS)])  # So that it holds as many pods.
        without = _cpu_ms(plane, "before")["before"]
        plane.call("DELETE", "/api/v1/namespaces/before/pods", {"gracePeriodSeconds": 0})
        for scheduler in schedulers:
            scheduler.kill()
        install_with_two_schedulers(site)
        site.kubelet.pause()  # It polls, which a real kubelet does not.
        plane.create_all([_pod("waiting", worker) for _ in range(BERTHS_PODS)])
        for pod in plane.create_all([_pod("bound", worker) for _ in range(BERTHS_PODS)]):
            _bind(plane, pod)
        until(lambda: not plane.items("/api/v1/namespaces/bound/pods?labelSelector=berth.dev/claim=pending"))
        costs = _cpu_ms(plane, "bound", "waiting")
        calls = plane.metrics("apiserver_admission_webhook_request_total")
        answered = sum(n for labels, n in calls.items() if {"binding.berth.dev", "200"} <= set(labels))
        assert answered >= BERTHS_PODS + len(costs) * RUNS * BINDINGS, calls
    return [
        Row(
            f"API server CPU for an ordinary Binding, beside {BERTHS_PODS} of Berth's pods that are {state}",
            f"{cost:.1f} ms, {cost / without:.2f} times the {without:.1f} without Berth",
            "under 2",
            cost < 2 * without,
        )
        for state, cost in costs.items()
    ]
