"""The defaults beside the last release with its recommended values, in turns on one control plane."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import yaml

from benchmarks import bindings, tenants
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

Json = dict[str, Any]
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


class _Side(NamedTuple):
    command: Any
    chart: Path
    values: Json

    def with_config(self, config: Json) -> Json:
        return self.values | {"config": self.values.get("config", {}) | config}


def _side(is_old: bool) -> _Side:
    if not is_old:
        return _Side(BERTH, CHART, {})
    release = last_release()
    chart = release.source / "charts" / "berth"
    return _Side(release.command, chart, yaml.safe_load((chart / "values-recommended.yaml").read_text()))


def _served(config: Json) -> str:
    """A namespace whose workers Berth admits."""
    return "labelled" if config.get("requirePolicy") else "default"


def _binds(rig: Any, pods: list[Json], more_config: Json, is_old: bool) -> float:
    side, config = _side(is_old), (AS_TODAY if is_old else BINDING) | more_config
    rate = bind_rate(rig, pods, True, [], config, _served(config), side.command, side.chart)
    for node in rig.plane.items("/api/v1/nodes"):
        if node["metadata"].get("annotations"):  # The next turn would otherwise remove these marks.
            rig.plane.patch(o.node(node["metadata"]["name"]), {"metadata": {"annotations": None}})
    return rate


@contextmanager
def _installed(rig: Any, more_config: Json, is_old: bool) -> Iterator[None]:
    side, plane = _side(is_old), rig.plane
    values = side.with_config(more_config)
    server = rig.berth(config=values["config"], command=side.command)
    with admitted_as_by_the_chart(plane, server, values, _served(more_config), side.chart):
        until(lambda: policies_apply(plane), "the policies to apply")
        yield
    until(lambda: not policies_apply(plane), "the policies to go")
    server.kill()


def _bind_rows(rig: Any) -> list[Row]:
    def row(work: str, pods: list[Json], turns: int = 5, more_config: Json | None = None) -> Row:
        return _row(work, _ratios(turns, partial(_binds, rig, pods, more_config or {})), False)

    rig.nodes(NODES)
    ordinary = [o.pod(f"p-{n}", f"team-{n % 10}") for n in range(PODS)]
    rows = [
        row("Binds of workers a second", workers_for(BINDING)),
        row("Binds of ordinary pods a second", ordinary),
        row("The same in namespaces with no policy, with `requirePolicy`", ordinary, 5, tenants.POLICIES),
    ]
    rig.plane.call("DELETE", "/api/v1/nodes")
    rig.plane.controllers.kill()  # The workers below have no StatefulSet, so they would be deleted.
    nodes, jobs = rig.nodes(_NODES_WITH_WORKERS), [o.with_cpu(pod, "1") for pod in ordinary]
    rows += [
        row("Binds of ordinary pods a second, with a worker on each node", jobs + [_worker_on(n, 30) for n in nodes]),
        row(
            "The same for pods that had waited, and workers with no grace period",
            [job | _WAITED for job in jobs] + [_worker_on(node, 0) for node in nodes],
            13,
        ),
    ]
    rig.plane.call("DELETE", "/api/v1/nodes")
    return rows


def _cpu_rows(rig: Any) -> list[Row]:
    plane = rig.plane

    def row(work: str, cost: Callable[[], float], more_config: Json) -> Row:
        def run(is_old: bool) -> float:
            with _installed(rig, more_config, is_old):
                return cost()

        return _row(f"API server CPU {work}", _ratios(9, run), True)

    plane.namespace("others")
    plane.create({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "berth"}})
    rows = [
        row("to create an ordinary pod", partial(creation_ms, plane), {}),
        row("to create a pod in a namespace with no policy", partial(creation_ms, plane), tenants.POLICIES),
    ]
    with _installed(rig, {}, is_old=False):
        bindings.add_waiting_workers(plane)
    return [*rows, row("for an ordinary Binding beside waiting pods", partial(bindings.cpu_ms, plane, "waiting"), {})]


def measure(folder: Path, certs: Path) -> list[Row]:
    with ControlPlane(folder) as plane, Rig(plane, folder, certs) as rig:
        tenants.add_labelled_namespace(plane)
        return [*_bind_rows(rig), *_cpu_rows(rig)]
