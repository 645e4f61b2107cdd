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
_WORKER = {o.DATASET: "data", o.PLACEMENT: "Shared"}
_numbers = itertools.count()


def _pod(namespace: str, labels: dict[str, str]) -> dict[str, Any]:
    """As large as the pod in the review. No scheduler takes it."""
    model = REVIEW["request"]["object"]
    spec = {**model["spec"], "schedulerName": "by-hand"}
    return {**model, "metadata": o.meta(f"pod-{next(_numbers)}", namespace, labels), "spec": spec}


def _bind(plane: Any, pod: dict[str, Any]) -> None:
    plane.call("POST", f"{address(pod)}/binding", o.binding(pod, f"node-{next(_numbers) % 10}"))


def add_waiting_workers(plane: Any) -> None:
    plane.create_all([_pod("waiting", _WORKER) for _ in range(BERTHS_PODS)])


def cpu_ms(plane: Any, namespace: str) -> float:
    """The API server's CPU time for one Binding, with the watch events that it causes."""
    server = psutil.Process(plane.api_server.child.pid)
    pods = plane.create_all([_pod(namespace, {"app": "ordinary"}) for _ in range(BINDINGS)])
    before = sum(server.cpu_times()[:2])
    for pod in pods:
        _bind(plane, pod)
    spent = sum(server.cpu_times()[:2]) - before
    plane.call("DELETE", f"/api/v1/namespaces/{namespace}/pods?labelSelector=app=ordinary", {"gracePeriodSeconds": 0})
    return spent * 1000 / BINDINGS


def _median_ms(plane: Any, *namespaces: str) -> dict[str, float]:
    """The namespaces take turns."""
    runs = [{namespace: cpu_ms(plane, namespace) for namespace in namespaces} for _ in range(RUNS)]
    return {namespace: median(run[namespace] for run in runs) for namespace in namespaces}


def measure(folder: Path, certs: Path) -> list[Row]:
    with new_site(folder, certs) as site:
        plane = site.plane
        plane.create_all([{**o.node(f"node-{n}"), "spec": {"unschedulable": True}} for n in range(10)])
        schedulers = [plane.scheduler(), plane.scheduler(name="second")]  # They watch pods afterwards too.
        plane.create_all([_pod("before", _WORKER) for _ in range(2 * BERTHS_PODS)])  # So that it holds as many pods.
        without = _median_ms(plane, "before")["before"]
        plane.call("DELETE", "/api/v1/namespaces/before/pods", {"gracePeriodSeconds": 0})
        for scheduler in schedulers:
            scheduler.kill()
        install_with_two_schedulers(site)
        site.kubelet.pause()  # It polls, which a real kubelet does not.
        add_waiting_workers(plane)
        for pod in plane.create_all([_pod("bound", _WORKER) for _ in range(BERTHS_PODS)]):
            _bind(plane, pod)
        until(lambda: not plane.items("/api/v1/namespaces/bound/pods?labelSelector=berth.dev/claim=pending"))
        costs = _median_ms(plane, "bound", "waiting")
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
