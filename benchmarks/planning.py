"""`plan` and `repair` on large clusters, from a loaded cluster to the result."""

import random
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common import Row
from tests.harness import objects as o
from tests.harness.offline import admitted, mutated, report_of
from webhook.repair.planner import plan_repair
from webhook.reports.plan import nodes_named, plan_report

NODES, WORKERS, POOLS = 5000, 15_000, 5
_LARGE = "5,000 nodes with 15,000 workers"
Json = dict[str, Any]


def _worker(dataset: int, mode: str, mbps: int) -> Json:
    pool = {"pool": f"p{dataset % POOLS}"}
    spec = {"nodeSelector": pool, "tolerations": [{"key": "cache", "operator": "Exists"}]}
    pod = o.worker(f"d{dataset}", f"team-{dataset % 100}", mode, f"d{dataset}", mbps=mbps, **spec)
    return dict(o.with_cpu(pod, str(2 + dataset % 3)))


def _cluster(usable: int) -> list[Json]:
    """Datasets of ten workers, one in ten of them Exclusive, put at random on the first `usable` nodes."""
    dice, taints = random.Random(1), {"spec": {"taints": [{"key": "cache", "effect": "NoSchedule"}]}}
    objects = [o.node(f"n{n}", [o.nic()], {"pool": f"p{n % POOLS}"}) | taints for n in range(NODES)]
    for dataset in range(WORKERS // 10):
        mode, mbps = "Exclusive" if dataset // POOLS % 10 == 0 else "Shared", dice.choice([0, 0, 1000, 3000])
        pod = mutated(_worker(dataset, mode, mbps))
        for replica in range(10):
            node = f"n{dice.randrange(usable // POOLS) * POOLS + dataset % POOLS}"
            metadata = pod["metadata"] | {"name": f"d{dataset}-{replica}"}
            objects.append(o.owned({**pod, "metadata": metadata, "spec": pod["spec"] | {"nodeName": node}}))
    return objects


def _older_than_berth(nodes: int) -> list[Json]:
    """Nodes with two NICs and 17 bandwidth pods each, none of which has a NIC. About half are oversold."""
    dice, objects = random.Random(2), [o.node(f"n{n}", o.TWO_NICS) for n in range(nodes)]
    for number in range(17 * nodes):
        pod = o.pod(f"d{number // 10}-{number}", mbps=dice.randrange(100, 2000), nodeName=f"n{number % nodes}")
        objects.append(o.owned(pod, "ReplicaSet"))
    return objects


def _row(work: str, objects: list[Json], run: Callable[[Any], str], where: str = _LARGE, limit: int = 10) -> Row:
    report, started = report_of(objects), time.perf_counter()
    said = run(report)
    seconds = time.perf_counter() - started
    return Row(f"{work}, on {where}", f"{seconds:.1f} s ({said})", f"within {limit}", seconds <= limit)


def _plan(report: Any, manifests: list[Json], without: list[str]) -> str:
    given = [admitted(report, manifest) for manifest in manifests]
    totals: Counter[str] = Counter()
    for workload in plan_report(report, given, nodes_named(report.model, without))["workloads"]:
        totals.update({key: workload[key] for key in ("replicas", "placeable", "moreNodes")})
    return f"{totals['placeable']:,} of {totals['replicas']:,} fit; {totals['moreNodes']:,} more nodes"


def _repair(report: Any) -> str:
    repair = plan_repair(report.model)
    return f"{len(repair.moves):,} moves, {len(repair.stuck):,} stuck"


def measure(folder: Path, certs: Path) -> list[Row]:
    roomy, full = _cluster(3500), _cluster(NODES)
    new = [o.statefulset(_worker(10_000 + n, "Shared" if n % 2 else "Exclusive", 2000), 500) for n in range(10)]
    return [
        _row("`berth plan`, ten new datasets", roomy, lambda report: _plan(report, new, [])),
        _row(
            "`berth plan --without` 500 nodes", roomy, lambda report: _plan(report, [], [f"n{n}" for n in range(500)])
        ),
        _row("`berth repair`, 1,500 nodes empty", roomy, _repair),
        _row("`berth repair`, hardly a node empty", full, _repair),
        _row(
            "`berth repair`", _older_than_berth(100), _repair, "100 nodes of two NICs with 1,700 pods older than Berth"
        ),
        _row("`berth repair`", _older_than_berth(1000), _repair, "1,000 such nodes with 17,000 such pods", limit=100),
    ]
