"""How each command's time and the server's start grow with a busy cluster, and what a JSON snapshot of it costs."""

import json
import time
from pathlib import Path
from typing import Any

from benchmarks.common import Row
from benchmarks.snapshot import cost
from tests.harness import objects as o
from tests.harness.berth import BERTH, berth
from tests.harness.offline import mutated
from tests.harness.plane import ControlPlane, collection
from tests.harness.rig import LEASES, Rig

SMALL, LARGE, PODS_EACH = 300, 3000, 20
_TEAM, _CONFIG = "cache", {"placement": {"waitForNodeSeconds": 3600}}
Json = dict[str, Any]


def _claim(node: str, departed: list[str]) -> Json:
    times = {"left": time.time(), "until": time.time() + 3600}
    holds = [{"namespace": _TEAM, "name": n, "uid": n, "owner": "apps/v1", "mode": "Shared"} | times for n in departed]
    notes = {"claims": {"v": 1, "pods": []}, "departed": {"v": 1, "pods": holds}}
    annotations = {f"berth.dev/{key}": json.dumps(value) for key, value in notes.items()}
    metadata = o.meta(f"berth-node-{node}", "berth-system", {"berth.dev/claims": "true"}, annotations)
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}


def _cluster(nodes: int) -> list[Json]:
    """Two workers for each node, in one namespace. Those of each tenth node have left it, and their successors wait."""
    worker = mutated(o.with_cpu(o.worker("w", _TEAM, "Shared", mbps=1000, labels={"app": "w"}), "2"))
    found = [o.statefulset(o.with_cpu(o.worker("w", _TEAM, "Shared", mbps=1000), "2"), 2 * nodes)]
    for number in range(nodes):
        node, is_draining, names = f"node-{number}", number % 10 == 0, [f"w-{2 * number + k}" for k in (0, 1)]
        found.append(o.node(node, [o.nic()], {"pool": "cache"}) | {"spec": {"unschedulable": is_draining}})
        found += [_claim(node, names)] * is_draining
        for name in names:
            gates = [{"name": "berth.dev/wait-for-node"}] * (name == names[0])
            where = {"schedulingGates": gates} if is_draining else {"nodeName": node}
            found.append(worker | {"metadata": worker["metadata"] | {"name": name}, "spec": worker["spec"] | where})
        for k in range(PODS_EACH - 2):
            found.append(o.with_cpu(o.pod(f"app{k}-{number}", f"team-{k}", {"app": f"app{k}"}, nodeName=node), "1"))
    for pod in (each for each in found if each["kind"] == "Pod"):
        (owner,) = o.owned(pod, "StatefulSet" if pod["metadata"]["namespace"] == _TEAM else "ReplicaSet")["metadata"][
            "ownerReferences"
        ]
        owner["uid"] = owner["name"]
    return found


def _commands(folder: Path, nodes: int) -> dict[str, list[object]]:
    manifest = folder / "new.json"
    manifest.write_text(json.dumps(o.statefulset(o.worker("new", "team-0", "Shared", mbps=5000), nodes // 10)))
    return {
        "status": ["status"],
        "audit": ["audit"],
        "explain": ["explain", f"{_TEAM}/w-0"],
        "plan -f": ["plan", "-f", manifest],
        "plan --without": ["plan", *(f"--without=node-{n}" for n in range(1, nodes, 10))],
        "repair": ["repair"],
        "cleanup": ["cleanup"],
        "impact": ["impact"],
        "check": ["check", manifest],
        "autoscaler-config": ["autoscaler-config", "-l", "pool=cache"],
    }


def _seconds(folder: Path, certs: Path, nodes: int) -> dict[str, float]:
    """It also leaves a snapshot in the folder."""
    folder.mkdir()
    (config := folder / "config.json").write_text(json.dumps(_CONFIG))
    seconds = {}
    with ControlPlane(folder) as plane, Rig(plane, folder, certs) as rig:
        for name in (_TEAM, "berth-system", *(f"team-{k}" for k in range(PODS_EACH))):
            plane.namespace(name)
        plane.controllers.kill()
        plane.create_all(_cluster(nodes))
        for number in range(0, nodes, 10):
            plane.patch(o.pod(f"w-{2 * number}", _TEAM), {"status": {"nominatedNodeName": f"node-{number}"}}, "/status")
        cap = plane.create(o.quota({"pods": str(2 * nodes - nodes // 10)}, _TEAM, scopes=["CrossNamespacePodAffinity"]))
        for name, arguments in _commands(folder, nodes).items():
            flags = [f"--kubeconfig={plane.kubeconfig}"] + [f"--config={config}"] * (name != "cleanup")
            started = time.perf_counter()
            done = berth(*arguments, *flags, env={"PYTHONHASHSEED": "0"})
            seconds[f"`berth {name}`"] = time.perf_counter() - started
            assert done.returncode < 2, done.stderr
        started, server = time.perf_counter(), rig.launch(config=_CONFIG)
        server.wait_for(lambda: server.probe("/readyz").status == 200, "Berth to sync", 600)
        seconds["The server's start"] = time.perf_counter() - started
        assert server.metrics()["berth_nodes_kept",] >= nodes // 20
        server.kill()
        kinds = {"Node": "/api/v1/nodes", "Pod": "/api/v1/pods", "ResourceQuota": collection(cap), "Lease": LEASES}
        with (folder / "snapshot.json").open("w") as file:
            json.dump({"apiVersion": "v1", "items": _as_kubectl_lists(plane, kinds), "kind": "List"}, file, indent=4)
    return seconds


def _as_kubectl_lists(plane: Any, paths: dict[str, str]) -> list[Json]:
    items = []
    for kind, path in paths.items():
        for item in plane.items(path):
            item["metadata"].pop("managedFields", None)
            items.append({"apiVersion": "coordination.k8s.io/v1" if kind == "Lease" else "v1", "kind": kind} | item)
    return items


def measure(folder: Path, certs: Path) -> list[Row]:
    small, large = (_seconds(folder / str(nodes), certs, nodes) for nodes in (SMALL, LARGE))
    rows = [
        Row(
            f"{name}, {LARGE:,} nodes and {LARGE * PODS_EACH:,} pods ÷ a tenth of that",
            f"{large[name] / small[name]:.1f} ({large[name]:.0f} s)",
            "at most 12",
            large[name] <= 12 * small[name],
        )
        for name in large
    ]
    snapshot = folder / str(LARGE) / "snapshot.json"
    size, (_, peak) = (
        snapshot.stat().st_size / 2**20,
        cost(*BERTH, "audit", "--objects", snapshot),
    )
    work = "`berth audit` on a JSON snapshot of that cluster: peak memory ÷ the file"
    return [*rows, Row(work, f"{peak / size:.2f} ({peak:.0f} MiB for {size:.0f})", "at most 2", peak <= 2 * size)]
