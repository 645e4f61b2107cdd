"""Pods a second through the real scheduler, with the extender and without."""

import time
from pathlib import Path
from statistics import median
from typing import Any

import orjson

from benchmarks.common import RUNS, Row
from tests.harness import objects as o
from tests.harness.checker import Layout
from tests.harness.offline import mutated
from tests.harness.plane import ControlPlane
from tests.harness.processes import until
from tests.harness.rig import LEASES, Rig

NODES, WORKERS = 2000, 600


def _rate(rig: Any, extender: bool) -> float:
    plane = rig.plane
    plane.create_all([mutated(o.worker(f"w-{n}", f"team-{n % 10}")) for n in range(WORKERS)])
    server = rig.berth()
    config = rig.scheduler_config(server)
    config["clientConnection"] |= {"qps": 2000, "burst": 2000}  # So that no rate limit holds back the default binder.
    if not extender:
        server.kill()
        del config["extenders"]
    version = plane.call("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
    scheduler = plane.scheduler(config)
    path = f"/api/v1/pods?watch=true&timeoutSeconds=600&fieldSelector=spec.nodeName!%3D&resourceVersion={version}"
    stream, times = plane.open("GET", path, preload_content=False), []
    for line in stream:
        times += [time.perf_counter()] * (orjson.loads(line)["type"] == "ADDED")
        if len(times) == WORKERS:
            break
    stream.close()
    scheduler.kill()
    server.kill()
    assert len(times) == WORKERS and not Layout(plane.pods()).violations()
    for n in range(10):
        plane.call("DELETE", f"/api/v1/namespaces/team-{n}/pods", {"gracePeriodSeconds": 0})
    plane.call("DELETE", LEASES)
    until(lambda: not plane.pods())
    return (WORKERS - 1) / (times[-1] - times[0])


def measure(folder: Path, certs: Path) -> list[Row]:
    with ControlPlane(folder) as plane, Rig(plane, folder, certs) as rig:
        rig.nodes(NODES)
        runs = [(_rate(rig, False), _rate(rig, True)) for _ in range(RUNS)]
    plain, ours = (median(column) for column in zip(*runs, strict=True))
    figure = f"{ours:.0f} pods a second, {ours / plain:.2f} of {plain:.0f} without the extender"
    return [Row("600 Exclusive workers on 2,000 nodes", figure, "at least 0.7", ours / plain >= 0.7)]
