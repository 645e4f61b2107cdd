"""Pods a second through the real scheduler, with Berth and without."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from typing import Any

import orjson

from benchmarks.common import RUNS, Row
from tests.harness import objects as o
from tests.harness.berth import BERTH
from tests.harness.checker import Layout
from tests.harness.offline import mutated
from tests.harness.plane import ControlPlane
from tests.harness.processes import until
from tests.harness.rig import EXTENDER_ONLY, LEASES, Rig
from tests.harness.site import CHART, admitted_as_by_the_chart

NODES, PODS = 2000, 600
BINDING = {"placement": {"route": "binding"}}
UNLIMITED = {"qps": 2000, "burst": 2000}  # So that no rate limit holds back the default binder.
Json = dict[str, Any]


def workers_for(config: Json | None = None) -> list[Json]:
    return [mutated(o.worker(f"w-{n}", f"team-{n % 10}"), config=config) for n in range(PODS)]


def _rate(plane: Any, config: Json) -> float:
    """Start a scheduler for the pods that wait, and time it from its first bind to its last."""
    config["clientConnection"] = UNLIMITED
    version = plane.call("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
    scheduler = plane.scheduler(config)
    times: list[float] = []
    deadline = time.monotonic() + 600
    while len(times) < PODS and time.monotonic() < deadline:  # The API server ends a watch that falls behind.
        path = f"/api/v1/pods?watch=true&timeoutSeconds=60&fieldSelector=spec.nodeName!%3D&resourceVersion={version}"
        stream = plane.open("GET", path, preload_content=False)
        for event in map(orjson.loads, stream):
            assert event.get("type") not in (None, "ERROR"), event
            version = event["object"]["metadata"]["resourceVersion"]
            times += [time.perf_counter()] * (event["type"] == "ADDED")
            if len(times) == PODS:
                break
        stream.close()
    scheduler.kill()
    assert len(times) == PODS and not Layout(plane.pods()).violations()
    return (PODS - 1) / (times[-1] - times[0])


def _clear(plane: Any) -> None:
    for n in range(10):
        plane.call("DELETE", f"/api/v1/namespaces/team-{n}/pods", {"gracePeriodSeconds": 0})
    plane.call("DELETE", LEASES)
    until(lambda: not plane.pods())


def _through_the_extender(rig: Any, with_berth: bool) -> float:
    rig.plane.create_all(workers_for(EXTENDER_ONLY))
    server = rig.berth(config=EXTENDER_ONLY)
    config = rig.scheduler_config(server)
    if not with_berth:
        server.kill()
        config["extenders"] = [{"urlPrefix": "unused", "managedResources": config["extenders"][0]["managedResources"]}]
    rate = _rate(rig.plane, config)
    server.kill()
    _clear(rig.plane)
    return rate


def _pod_reads(plane: Any) -> float:
    counts = plane.metrics("apiserver_request_total")
    return float(sum(n for labels, n in counts.items() if {"GET", "pods"} <= set(labels)))


def bind_rate(
    rig: Any,
    pods: list[Json],
    with_berth: bool,
    reads: list[float],
    config: Json = BINDING,
    probed: str = "default",
    command: Any = BERTH,
    chart: Path = CHART,
) -> float:
    plane = rig.plane
    plane.create_all(pods)
    for pod in (pod for pod in pods if "status" in pod):  # The API server drops it from a new pod.
        plane.patch(pod, {"status": pod["status"]}, "/status")
    server = rig.berth(config=config, command=command) if with_berth else None
    with admitted_as_by_the_chart(plane, server, {"config": config}, probed, chart) if server else nullcontext():
        before = _pod_reads(plane)
        rate = _rate(plane, {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"})
        reads.append(_pod_reads(plane) - before)
    if server:
        server.kill()
    _clear(plane)
    return rate


def side_by_side(name: str, work: str, target: float, run: Callable[[bool], float]) -> Row:
    plain, ours = (median(column) for column in zip(*[(run(False), run(True)) for _ in range(RUNS)], strict=True))
    figure = f"{ours:.0f} pods a second, {ours / plain:.2f} of {plain:.0f} without Berth"
    return Row(work, figure, f"at least {target}", ours / plain >= target, {name: ours / plain})


def measure(folder: Path, certs: Path) -> list[Row]:
    with ControlPlane(folder) as plane, Rig(plane, folder, certs) as rig:
        rig.nodes(NODES)
        work, workers = "600 Exclusive workers on 2,000 nodes", workers_for(BINDING)
        ordinary = [o.pod(f"p-{n}", f"team-{n % 10}") for n in range(PODS)]
        reads: list[float] = []
        return [
            side_by_side("binding", f"{work}, route `binding`", 0.7, lambda on: bind_rate(rig, workers, on, [])),
            side_by_side("extender", f"{work}, through the extender", 0.7, lambda on: _through_the_extender(rig, on)),
            side_by_side(
                "ordinary",
                "600 ordinary pods, route `binding`",
                0.85,
                lambda on: bind_rate(rig, ordinary, on, reads),
            ),
            Row(
                "Reads from the API server for those, in all runs",
                f"{sum(reads):.0f}",
                "none as a rule",
                sum(reads) < 10,
            ),
        ]
