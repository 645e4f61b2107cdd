"""`make sandbox`: a control plane with Berth and made-up nodes, until Ctrl-C."""

import json
import shutil
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from tests.harness import objects
from tests.harness.berth import generate_certs
from tests.harness.plane import ControlPlane, address
from tests.harness.processes import ROOT, until
from tests.harness.programs import program
from tests.harness.rig import Rig, is_mutating
from tests.harness.site import NAMESPACE, admission_of_the_chart

CONFIG = {"placement": {"route": "binding"}}
LABELS = {"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "server"}
CONFIG_MAP = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": objects.meta("berth", NAMESPACE, LABELS),
    "data": {"config.yaml": json.dumps(CONFIG)},
}
TOUR = (
    "berth audit",
    "berth repair",
    "berth repair --apply",
    "berth plan -f examples/workers.yaml",
    "kubectl apply -f examples/workers.yaml",
    "berth status",
)


def fill(plane):
    """Two pools, and two Exclusive workers on one node."""
    taints = {"spec": {"taints": [{"key": "cache", "effect": "NoSchedule"}]}}
    for pool, count in (("cache", 4), ("general", 3)):
        nodes = [objects.node(f"{pool}-{n}", [objects.nic()], {"pool": pool}) for n in range(count)]
        plane.create_all([node | taints for node in nodes] if pool == "cache" else nodes)
    spec = {"nodeSelector": {"pool": "cache"}, "tolerations": [{"key": "cache"}], "terminationGracePeriodSeconds": 0}
    for namespace, name in (("search", "index"), ("analytics", "logs")):
        plane.create(objects.statefulset(objects.worker(f"{name}-worker", namespace, dataset=name, **spec)))
        pod = until(partial(plane.get, objects.pod(f"{name}-worker-0", namespace)))
        plane.call("POST", f"{address(pod)}/binding", objects.binding(pod, "cache-0"))


def main():
    folder = Path(sys.argv[1] if sys.argv[1:] else ROOT) / ".sandbox"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ControlPlane(folder) as plane, Rig(plane, folder, generate_certs(folder / "certs")) as rig:
        plane.install_crd(objects.crd("Dataset"))
        plane.create(objects.dataset("imagenet", "ml"))
        fill(plane)
        server = rig.berth(config=CONFIG)
        plane.tool(
            "kubectl",
            "create",
            "-f",
            "-",
            stdin="\n".join(map(json.dumps, [*admission_of_the_chart(server, {"config": CONFIG}), CONFIG_MAP])),
        )
        until(lambda: is_mutating(plane))
        plane.scheduler()
        (folder / "kubectl").symlink_to(program("kubectl"))
        print(
            "Ready: Berth on the route binding, 4 nodes in the pool cache and 3 in general. Two Exclusive workers\n"
            "that are older than Berth share a node. In another terminal:\n\n"
            f"  export KUBECONFIG={plane.kubeconfig} PATH={folder}:{Path(sys.executable).parent}:$PATH\n"
            + "".join(f"  {command}\n" for command in TOUR)
            + "\nOr follow docs/tutorial.md. Pods are bound, but never start. Ctrl-C stops everything.",
            flush=True,
        )
        with suppress(KeyboardInterrupt):
            signal.pause()


if __name__ == "__main__":
    main()
