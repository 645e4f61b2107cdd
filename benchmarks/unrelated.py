"""What pods that are not Berth's cost: the API server when they are created, and Berth when they change."""

import itertools
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import AS_TODAY, REVIEW, Row
from tests.harness import objects as o
from tests.harness.plane import ControlPlane
from tests.harness.processes import until
from tests.harness.release import last_release
from tests.harness.rig import Rig
from tests.harness.site import admitted_as_by_the_chart, policies_apply

CREATIONS, CHANGES, PODS, RUNS = 300, 300, 100, 9
BINDING = {"placement": {"route": "binding"}}
_ATTEMPTS = 3
_numbers = itertools.count()


def _pod(name: str, padding: int = 0, **spec: Any) -> dict[str, Any]:
    model = REVIEW["request"]["object"]
    metadata = o.meta(name, "others", {"app": "ordinary"}, {"note": "x" * padding})
    return {**model, "metadata": metadata, "spec": model["spec"] | spec}


def _cpu_seconds(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def creation_ms(plane: Any) -> float:
    before = _cpu_seconds(plane.api_server.child.pid)
    for _ in range(CREATIONS):
        plane.create(_pod(f"pod-{next(_numbers)}"))
    spent = _cpu_seconds(plane.api_server.child.pid) - before
    plane.call("DELETE", "/api/v1/namespaces/others/pods", {"gracePeriodSeconds": 0})
    return spent * 1000 / CREATIONS


def creation_cost(rig: Any, work: str, most: float, config: dict[str, Any], probed: str = "default") -> Row:
    plane, server, runs = rig.plane, rig.berth(config=config), []
    plane.create({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "berth"}})
    for _ in range(RUNS):
        until(lambda: not policies_apply(plane), "the policies to go")
        without = creation_ms(plane)
        with admitted_as_by_the_chart(plane, server, {"config": config}, probed):
            until(lambda: policies_apply(plane), "the policies to apply")
            runs.append((without, creation_ms(plane)))
    server.kill()
    ratio, without = median(ours / plain for plain, ours in runs), median(plain for plain, _ in runs)
    figure = f"{ratio:.2f} times the {without:.1f} ms without the chart's webhooks"
    return Row(work, figure, f"at most {most}", ratio <= most)


def _change_us(plane: Any, servers: list[Any], pods: list[Any], behind: bool = False) -> list[float]:
    """Each server's CPU for the same changes. With `behind`, they are paused meanwhile, and then get all at once."""

    def workers() -> float:
        return float(min(server.metrics()["berth_cache_objects", "pods"] for server in servers))

    for _ in range(_ATTEMPTS):
        seen, before = workers(), [_cpu_seconds(server.child.pid) for server in servers]
        for server in servers if behind else ():
            server.signal(signal.SIGSTOP)
        with ThreadPoolExecutor(4) as pool:
            changes = ({"metadata": {"annotations": {"n": str(next(_numbers))}}} for _ in range(CHANGES))
            list(pool.map(plane.patch, itertools.cycle(pods), changes))
        plane.create(o.worker(f"marker-{next(_numbers)}"))
        for server in servers:
            server.signal(signal.SIGCONT)
        time.sleep(0.5)  # Asking for the metrics meanwhile would cost Berth CPU.
        spent = [_cpu_seconds(server.child.pid) - start for server, start in zip(servers, before, strict=True)]
        if workers() > seen:
            return [seconds * 1e6 / CHANGES for seconds in spent]
        # Its watch was ended, or is behind.
        print("Berth had not seen all changes after 0.5 s, so the turn is repeated")
        until(lambda seen=seen: workers() > seen, "the last change", 10)
    raise AssertionError(f"Berth was behind in {_ATTEMPTS} turns in a row")


def _changes(rig: Any) -> list[Row]:
    plane = rig.plane
    size = len(json.dumps(plane.create(_pod("sample", nodeName="node")), separators=(",", ":")))
    pods = plane.create_all([_pod(f"pod-{n}", max(0, 8192 - size), nodeName="node") for n in range(PODS)])
    ours, released = (rig.berth(config=AS_TODAY, **each) for each in ({}, {"command": last_release().command}))
    pairs = [_change_us(plane, [ours, released], pods) for _ in range(RUNS)]
    released.kill()
    steady, share = median(new for new, _ in pairs), median(new / old for new, old in pairs)
    behind = median(_change_us(plane, [ours], pods, behind=True)[0] for _ in range(RUNS))
    work = f"Berth's CPU for a change to an unrelated pod of {max(size, 8192) / 1024:.0f} KB"
    return [
        Row(f"{work}, arriving one by one", f"{steady:.0f} µs", "under 100", steady < 100),
        Row("That CPU ÷ the last release's", f"{share:.2f}", "at most 1.05", share <= 1.05),
        Row(
            f"{work}, in a backlog",
            f"{behind:.0f} µs, so at most {1e6 / behind:,.0f} a second",
            "under 100",
            behind < 100,
        ),
    ]


def measure(folder: Path, certs: Path) -> list[Row]:
    with ControlPlane(folder) as plane, Rig(plane, folder, certs) as rig:
        plane.namespace("others")
        plane.controllers.kill()
        return [creation_cost(rig, "API server CPU to create an ordinary pod", 1.4, BINDING), *_changes(rig)]
