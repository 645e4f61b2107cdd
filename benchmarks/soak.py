"""`make soak`: churn and API server restarts, with no violation and no growth. ARGS gives the minutes."""

import itertools
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import memory_mib
from tests.harness import objects as o
from tests.harness.berth import generate_certs
from tests.harness.checker import Checker, Layout, node_of
from tests.harness.plane import ControlPlane
from tests.harness.processes import until
from tests.harness.rig import Rig

NODES, PODS, RESTART_SECONDS = 60, 150, 90


def _churn(rig: Any, checker: Any, minutes: float) -> list[dict[str, float]]:
    plane, dice, numbers = rig.plane, random.Random(1), itertools.count()
    alive: list[dict[str, Any]] = []
    samples = []
    started = restarted = time.monotonic()
    while time.monotonic() - started < minutes * 60:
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
            alive.append(plane.create(pod))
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


def soak(folder: Path, minutes: float) -> None:
    with ControlPlane(folder) as plane, Rig(plane, folder, generate_certs(folder / "certs")) as rig:
        nics = {node: {"eth0": 9000} for node in rig.nodes(NODES, nics=[o.nic()])}
        servers = rig.replicas(2)
        rig.webhook(servers[0])
        for name in ("berth", "second"):
            rig.scheduler(*servers, name=name)
        with Checker(plane, nics) as checker:
            samples = _churn(rig, checker, minutes)
            until(lambda: not Layout(plane.pods(), nics).stuck(nics), "every pod that fits to be placed")
        assert not checker.violations, checker.violations
        assert any(map(node_of, plane.pods()))
        for pod in plane.pods():
            plane.delete(pod)
        until(lambda: not any(server.metrics()["berth_claim_entries",] for server in servers), "the claims to empty")
        assert not any("crashed" in server.output() for server in servers)
    size, grown = len(samples) // 5, []
    for name, slack in (("MiB", 3), ("tasks", 5), ("claim entries", PODS * 0.1)):
        fifths = [median(sample[name] for sample in samples[n * size : (n + 1) * size]) for n in range(5)]
        print(f"{name}, by fifth of the run: {', '.join(f'{value:.1f}' for value in fifths)}")
        grown += [name] * (fifths[4] > fifths[1] + slack)  # The first fifth is for warming up.
    assert not grown, f"growth in {', '.join(grown)}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        soak(Path(directory), float(sys.argv[1]) if sys.argv[1:] else 10)
