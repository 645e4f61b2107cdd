"""Memory, start-up and stalls on a real API server, from no nodes to 5,000."""

import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import REVIEW, REVIEW_BYTES, Client, Row, memory_mib
from tests.harness import objects as o
from tests.harness.plane import ControlPlane
from tests.harness.processes import until
from tests.harness.rig import Rig

# Every feature that keeps anything in memory.
CONFIG = {
    "placement": {"route": "binding", "waitForNodeSeconds": 600},
    "network": {"shape": True},
    "requirePolicy": True,
    "policies": {"cache": {"levels": ["shared_cores", "reclaimed_cores"]}},
}


class Sample(NamedTuple):
    seconds_to_ready: float
    peak_mib: float
    stall_ms: float


def _add_teams(plane: Any) -> None:
    cap = {"hard": {"pods": "2000"}, "scopes": ["CrossNamespacePodAffinity"]}
    for name in ("ml-training", *(f"team-{n}" for n in range(10))):
        plane.namespace(name)
        plane.call("PATCH", f"/api/v1/namespaces/{name}", {"metadata": {"labels": {"berth.dev/policy": "cache"}}})
        plane.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": o.meta("workers", name), "spec": cap})


def _grow(plane: Any, start: int, stop: int) -> None:
    """Three Shared workers a node, each as large as the pod in the review."""
    model = REVIEW["request"]["object"]
    labels = {**model["metadata"]["labels"], o.PLACEMENT: "Shared"}
    plane.create_all(
        [o.node(f"node-{n}", [o.nic()], {f"example.com/label-{k}": "x" for k in range(15)}) for n in range(start, stop)]
    )
    plane.create_all(
        [
            {
                **model,
                "metadata": o.meta(f"w-{n}", f"team-{n % 10}", labels),
                "spec": {**model["spec"], "nodeName": f"node-{n // 3}"},
            }
            for n in range(start * 3, stop * 3)
        ]
    )


def _sample(rig: Any, nodes: int) -> Sample:
    first = rig.berth(config=CONFIG)  # It writes each node's claim and bandwidth, for the measured replica to load.
    until(lambda: first.metrics()["berth_cache_objects", "claims"] == nodes, "a claim for each node", 900)
    unadvertised = "/api/v1/nodes?labelSelector=!berth.dev/largest-nic&limit=1"
    until(lambda: not rig.plane.call("GET", unadvertised)["items"], "each node to advertise", 900)
    first.kill()
    started = time.perf_counter()
    server = rig.launch(config=CONFIG)
    server.wait_for(lambda: server.probe("/readyz").status == 200, "Berth to sync", 600)
    ready = time.perf_counter() - started
    server.holds(pods=nodes * 3, nodes=nodes, claims=nodes)
    client, lists, worst = Client(rig.certs, server.admission), server.metrics()["berth_relists_total",], 0.0
    client.post("/mutate", REVIEW_BYTES)
    # This change makes it list every pod again, and work out every node afresh.
    server.configure(CONFIG | {"network": {"shape": True, "reservedBandwidth": 1}})
    for _ in range(2000):
        for _ in range(100):
            before = time.perf_counter()
            client.post("/mutate", REVIEW_BYTES)
            worst = max(worst, time.perf_counter() - before)
            time.sleep(0.005)
        if server.metrics()["berth_relists_total",] > lists:
            break
    else:
        raise AssertionError("the relist did not end")
    peak = memory_mib(server.child.pid, "VmHWM")
    server.kill()
    return Sample(ready, peak, worst * 1000)


def measure(folder: Path, certs: Path) -> list[Row]:
    with ControlPlane(folder) as plane, Rig(plane, folder, certs) as rig:
        plane.controllers.kill()
        plane.install_crd(o.crd("Dataset"))
        _add_teams(plane)
        plane.create(o.dataset("imagenet", "ml-training"))
        idle = _sample(rig, 0)
        _grow(plane, 0, 500)
        small = _sample(rig, 500)
        _grow(plane, 500, 5000)
        large = _sample(rig, 5000)
        plane.create_all([o.pod(f"other-{n}", "others", nodeName=f"node-{n // 3}") for n in range(15_000)])
        crowded = _sample(rig, 5000)
    memory, sync = large.peak_mib / small.peak_mib, large.seconds_to_ready / small.seconds_to_ready
    added, stall = crowded.peak_mib - large.peak_mib, max(large.stall_ms, crowded.stall_ms)
    return [
        Row("Memory, idle", f"{idle.peak_mib:.0f} MiB", "under 150", idle.peak_mib < 150),
        Row(
            "Peak memory, 5,000 nodes and 15,000 workers, every feature on, through a relist",
            f"{large.peak_mib:.0f} MiB",
            "under 150",
            large.peak_mib < 150,
            {"mib": large.peak_mib},
        ),
        Row("Added by 15,000 unrelated pods", f"{added:+.1f} MiB", "nothing (within 2 MiB)", added < 2),
        Row(
            "Peak memory, 5,000 nodes ÷ 500",
            f"{memory:.1f} ({small.peak_mib:.0f} MiB at 500)",
            "at most 10",
            memory <= 10,
        ),
        Row(
            "Time to ready, 5,000 nodes ÷ 500",
            f"{sync:.1f} ({large.seconds_to_ready:.0f} s at 5,000)",
            "at most 10",
            sync <= 10,
        ),
        Row("Slowest review during a relist", f"{stall:.0f} ms", "at most 100", stall <= 100),
    ]
