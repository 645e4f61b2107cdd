"""What Berth costs the pods of a namespace with no policy, when `requirePolicy` is on."""

from pathlib import Path
from typing import Any

from benchmarks.common import Row
from benchmarks.scheduling import BINDING, NODES, PODS, bind_rate, side_by_side
from benchmarks.unrelated import creation_cost
from tests.harness import objects as o
from tests.harness.plane import ControlPlane
from tests.harness.rig import Rig

POLICIES = {"requirePolicy": True, "policies": {"open": {}}}
CONFIG = BINDING | POLICIES


def add_labelled_namespace(plane: Any) -> None:
    plane.namespace("labelled")
    plane.call("PATCH", "/api/v1/namespaces/labelled", {"metadata": {"labels": {"berth.dev/policy": "open"}}})


def measure(folder: Path, certs: Path) -> list[Row]:
    with ControlPlane(folder) as plane, Rig(plane, folder, certs) as rig:
        add_labelled_namespace(plane)
        plane.namespace("others")
        rig.nodes(NODES)
        pods = [o.pod(f"p-{n}", f"team-{n % 10}") for n in range(PODS)]
        work = "600 pods of namespaces with no policy, with `requirePolicy`"
        bound = side_by_side("unlabelled", work, 0.95, lambda on: bind_rate(rig, pods, on, [], CONFIG, "labelled"))
        plane.call("DELETE", "/api/v1/nodes")
        plane.controllers.kill()
        return [bound, creation_cost(rig, "API server CPU to create such a pod", 1.1, CONFIG, "labelled")]
