"""How long `berth top` takes on a large cluster."""

import json
import time
from pathlib import Path
from statistics import median

from benchmarks.common import RUNS, Row
from tests.harness import objects as o
from tests.harness.berth import berth
from tests.harness.plane import ControlPlane

NODES, PODS_EACH = 5000, 30


def measure(folder: Path, certs: Path) -> list[Row]:
    def pods(node: int) -> list[tuple[str, int, float, float]]:
        return [(f"team-{n}/application-7d4b9c6f5-{node}", 100 * (n < 3), n * 1.5, node % 97) for n in range(PODS_EACH)]

    def seconds(*flags: str) -> float:
        started = time.monotonic()
        done = berth("top", f"--kubeconfig={plane.kubeconfig}", *flags)
        elapsed = time.monotonic() - started
        assert done.returncode == 0 and (not flags or len(json.loads(done.stdout)["pods"]) == NODES * PODS_EACH)
        return elapsed

    with ControlPlane(folder) as plane:
        plane.namespace("berth-system")
        plane.create_all([o.usage(f"node-{n}", pods(n)) for n in range(NODES)])
        text, as_json = (median(seconds(*flags) for _ in range(RUNS)) for flags in ((), ("--output=json",)))
    work = f"`berth top` on {NODES:,} nodes with {NODES * PODS_EACH:,} pods"
    return [Row(work, f"{text:.1f} s; as JSON {as_json:.1f} s", "under 5", max(text, as_json) < 5)]
