"""`make soak`: churn on a slow and restarting API server, with no violation or growth. ARGS is [MINUTES [ROUTE]]."""

import itertools
import random
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

from benchmarks.common import memory_mib
from tests.harness import objects as o
from tests.harness.berth import generate_certs
from tests.harness.checker import Checker, Layout, node_of, reason_of
from tests.harness.network import Balancer
from tests.harness.plane import ControlPlane, Failure
from tests.harness.processes import until
from tests.harness.rig import Rig
from tests.harness.site import admitted_as_by_the_chart

NODES, PODS, RESTART_SECONDS, SLOW_SECONDS = 60, 150, 90, 40
SETS, REPLICAS = {"alone": "Exclusive", "together": "Shared"}, 5


def _churn(rig: Any, checker: Any, proxy: Any, minutes: float) -> list[dict[str, float]]:
    plane, dice, numbers = rig.plane, random.Random(1), itertools.count()
    alive: list[dict[str, Any]] = []
    samples = []
    started = restarted = time.monotonic()
    while time.monotonic() - started < minutes * 60:
        if (time.monotonic() - started) // SLOW_SECONDS % 2:
            proxy.unwell(dice.random())
        else:
            proxy.latency, proxy.refuse = 0, lambda *_: None
        proxy.calls.clear()
        with suppress(Failure):  # The replacement may not exist yet.
            plane.delete(o.pod(f"{dice.choice(list(SETS))}-{dice.randrange(REPLICAS)}"))
        for _ in range(20):
            number, mode = next(numbers), dice.choice(["Exclusive", "Shared", None])
            name, namespace, mbps = f"p-{number}", f"team-{number % 10}", dice.choice([1000, 4000, 7000])
            pod = (
                o.worker(name, namespace, mode, mbps=dice.choice([0, mbps]))
                if mode
                else o.pod(name, namespace, mbps=mbps)
            )
            if number % 2:
                pod["spec"]["schedulerName"] = "second"
            try:
                alive.append(plane.create(pod))
            except Failure as failure:
                assert "lookup_failed" in str(failure), failure  # A controller would try again.
            if len(alive) > PODS:
                plane.delete(alive.pop(dice.randrange(len(alive))))
            time.sleep(0.05)
        each = [(memory_mib(server.child.pid), server.metrics()) for server in rig.servers]
        samples.append(
            {
                "MiB": max(memory for memory, _ in each),
                "tasks": max(metrics["berth_tasks",] for _, metrics in each),
                "claim entries": max(metrics["berth_claim_entries",] for _, metrics in each),
            }
        )
        assert not checker.violations, checker.violations
        if time.monotonic() - restarted > RESTART_SECONDS:
            plane.restart_api_server()
            restarted = time.monotonic()
    print(f"{next(numbers):,} pods created, {checker.binds:,} binds")
    return samples


def _install(rig: Any, route: str, proxy: Any) -> list[Any]:
    """Two replicas and two schedulers. On the route binding, with the chart's webhooks and policy."""
    config = {"placement": {"route": route, "holdSeconds": 10}}
    servers: list[Any] = rig.replicas(2, config=config, kubeconfig=proxy.kubeconfig)
    if route == "binding":
        port = rig.enter_context(Balancer(lambda: [("127.0.0.1", server.admission) for server in servers])).port
        service = SimpleNamespace(certs=rig.certs, url=lambda path: f"https://127.0.0.1:{port}{path}")
        rig.enter_context(admitted_as_by_the_chart(rig.plane, service, {"config": config}))
        for name in ("default-scheduler", "second"):
            rig.plane.scheduler(name=name)
    else:
        rig.webhook(servers[0])
        for name in ("berth", "second"):
            rig.scheduler(*servers, name=name)
    return servers


def _describe_stuck(plane: Any, nics: Any) -> str:
    stuck = Layout(pods := plane.pods(), nics).stuck(nics)
    said = [
        (p["metadata"]["name"], p["spec"]["schedulerName"], reason_of(p))
        for p in pods
        if p["metadata"]["name"] in stuck
    ]
    return f"every pod that fits to be placed: {said}"


def _is_emptied(plane: Any, servers: list[Any]) -> bool:
    """A StatefulSet's controller may still create a pod after its set is deleted, and no kubelet would end that one."""
    for namespace in {pod["metadata"]["namespace"] for pod in plane.pods()}:
        plane.call("DELETE", f"/api/v1/namespaces/{namespace}/pods", {"gracePeriodSeconds": 0})
    return not any(server.metrics()["berth_claim_entries",] for server in servers)


def soak(folder: Path, route: str, minutes: float) -> None:
    print(f"Route {route}:")
    with ControlPlane(folder) as plane, Rig(plane, folder, generate_certs(folder / "certs")) as rig:
        nics = {node: {"eth0": 9000} for node in rig.nodes(NODES, nics=[o.nic()])}
        servers = _install(rig, route, proxy := rig.proxy())
        sets = [
            plane.create(o.statefulset(o.worker(name, mode=mode, mbps=1000), REPLICAS)) for name, mode in SETS.items()
        ]
        until(lambda: sum(map(bool, map(node_of, plane.pods()))) == len(SETS) * REPLICAS, "the StatefulSets' workers")
        with Checker(plane, nics) as checker:
            samples = _churn(rig, checker, proxy, minutes)
            until(lambda: not Layout(plane.pods(), nics).stuck(nics), partial(_describe_stuck, plane, nics), 120)
        assert not checker.violations, checker.violations
        returned, moved = (
            sum(server.metrics()["berth_workers_recreated_total", result] for server in servers)
            for result in ("returned", "moved")
        )
        print(f"{returned:.0f} recreated workers returned to their node, and {moved:.0f} moved")
        assert returned > moved
        for each in sets:
            plane.delete(each)
        until(partial(_is_emptied, plane, servers), "the claims to empty")
        assert not any("crashed" in server.output() for server in servers)
    size, grown = len(samples) // 5, []
    for name, slack in (("MiB", 3), ("tasks", 5), ("claim entries", PODS * 0.1)):
        fifths = [median(sample[name] for sample in samples[n * size : (n + 1) * size]) for n in range(5)]
        print(f"{name}, by fifth of the run: {', '.join(f'{value:.1f}' for value in fifths)}")
        grown += [name] * (fifths[4] > fifths[1] + slack)  # The first fifth is for warming up.
    assert not grown, f"growth in {', '.join(grown)}"


if __name__ == "__main__":
    for each_route in sys.argv[2:] or ("binding", "schedulerName"):
        with tempfile.TemporaryDirectory() as directory:
            soak(Path(directory), each_route, float(sys.argv[1]) if sys.argv[1:] else 10)
