"""The defaults beside the last release with its recommended values, in turns on one control plane."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import yaml

from benchmarks.common import AS_TODAY, Row
from benchmarks.scheduling import BINDING, NODES, PODS, bind_rate, workers_for
from benchmarks.unrelated import creation_ms
from tests.harness import objects as o
from tests.harness.berth import BERTH
from tests.harness.offline import mutated
from tests.harness.plane import ControlPlane
from tests.harness.processes import until
from tests.harness.release import last_release
from tests.harness.rig import Rig
from tests.harness.site import CHART, admitted_as_by_the_chart, policies_apply

_NODES_WITH_WORKERS = 100
_WAITED = {
    "status": {
        "conditions": [
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes are available"}
        ]
    }
}


def _worker_on(node: str, grace: int) -> dict[str, Any]:
    pod = o.owned(mutated(o.with_cpu(o.worker(f"w-{node}", "team-0", terminationGracePeriodSeconds=grace), "8")))
    pod["metadata"]["ownerReferences"][0]["uid"] = "absent"
    return {**pod, "spec": pod["spec"] | {"nodeName": node}}


def _ratios(turns: int, run: Callable[[bool], float]) -> list[float]:
    """`run` takes whether to use the last release. Which goes first alternates."""
    pairs = ({is_old: run(is_old) for is_old in (turn % 2 == 0, turn % 2 == 1)} for turn in range(turns))
    return sorted(pair[False] / pair[True] for pair in pairs)


def _row(work: str, ratios: list[float], is_a_cost: bool) -> Row:
    ratio = median(ratios)
    figure = f"{ratio:.2f}; the turns gave {ratios[0]:.2f} to {ratios[-1]:.2f}"
    target, met = ("at most 1.05", ratio <= 1.05) if is_a_cost else ("at least 0.95", ratio >= 0.95)
    return Row(f"{work} ÷ the last release's", figure, target, met)


def measure(folder: Path, certs: Path) -> list[Row]:
    release = last_release()
    old_chart = release.source / "charts" / "berth"
    recommended = yaml.safe_load((old_chart / "values-recommended.yaml").read_text())
    with ControlPlane(folder) as plane, Rig(plane, folder, certs) as rig:

        def binds(pods: list[Any], is_old: bool) -> float:
            config, command, chart = (AS_TODAY, release.command, old_chart) if is_old else (BINDING, BERTH, CHART)
            rate = bind_rate(rig, pods, True, [], config, command=command, chart=chart)
            for node in plane.items("/api/v1/nodes"):
                if node["metadata"].get("annotations"):  # The next turn would otherwise remove these marks.
                    plane.patch(o.node(node["metadata"]["name"]), {"metadata": {"annotations": None}})
            return rate

        def creation(is_old: bool) -> float:
            values, chart = (recommended, old_chart) if is_old else ({}, CHART)
            with admitted_as_by_the_chart(plane, server, values, chart=chart):
                until(lambda: policies_apply(plane), "the policies to apply")
                spent = creation_ms(plane)
            until(lambda: not policies_apply(plane), "the policies to go")
            return spent

        rig.nodes(NODES)
        workers, ordinary = workers_for(BINDING), [o.pod(f"p-{n}", f"team-{n % 10}") for n in range(PODS)]
        rows = [
            _row("Binds of workers a second", _ratios(5, partial(binds, workers)), False),
            _row("Binds of ordinary pods a second", _ratios(5, partial(binds, ordinary)), False),
        ]
        plane.call("DELETE", "/api/v1/nodes")
        plane.controllers.kill()  # The workers below have no StatefulSet, so they would be deleted.
        nodes, jobs = rig.nodes(_NODES_WITH_WORKERS), [o.with_cpu(pod, "1") for pod in ordinary]
        for work, pods, grace in (
            ("Binds of ordinary pods a second, with a worker on each node", jobs, 30),
            ("The same for pods that had waited, and workers with no grace period", [j | _WAITED for j in jobs], 0),
        ):
            with_workers = pods + [_worker_on(node, grace) for node in nodes]
            rows.append(_row(work, _ratios(5 if grace else 13, partial(binds, with_workers)), False))
        plane.call("DELETE", "/api/v1/nodes")
        plane.namespace("others")
        plane.create({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "berth"}})
        server = rig.berth()
        return [*rows, _row("API server CPU to create an ordinary pod", _ratios(9, creation), True)]
