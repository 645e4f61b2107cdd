"""A cluster that was filled before Berth came, for `berth repair --apply`."""

import json
import os

from tests.harness import objects as o
from tests.harness.berth import BERTH, berth
from tests.harness.checker import READY, Layout, node_of
from tests.harness.plane import address
from tests.harness.processes import Process, until
from tests.harness.release import release_at


class Crowded:
    def __init__(self, rig, route="binding"):
        self.rig, self.plane, self.route = rig, rig.plane, route
        self.command = release_at(commit).command if (commit := os.environ.get("TEST_RELEASE")) else BERTH

    def fill(self, nodes, *workloads):
        """`nodes` is a number, or each node's zone. Each workload is a kind, a pod, and each replica's node."""
        zones = "z" * nodes if isinstance(nodes, int) else nodes
        self.plane.create_all([o.node(f"node-{n}", [o.nic()], {"zone": zone}) for n, zone in enumerate(zones)])
        self.nics = {f"node-{n}": {"eth0": 9000} for n in range(len(zones))}
        for workload in workloads:
            self.add(*workload)
        self.uids = self.current_uids()
        return self

    def add(self, kind, pod, places):
        pod["spec"]["terminationGracePeriodSeconds"] = 0
        workload = o.statefulset(pod, len(places)) if kind != "Deployment" else o.workload(kind, pod, len(places))
        if kind == "OrderedReady":
            workload["spec"]["podManagementPolicy"] = kind
        self.plane.create(workload)
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods?labelSelector=app={pod['metadata']['name']}"
        until(lambda: kind == "OrderedReady" or len(self.plane.items(path)) == len(places))
        for place in places:
            self.run_on(
                until(lambda: next((each for each in self.plane.items(path) if not node_of(each)), None)), place
            )

    def run_on(self, pod, place):
        binding = o.binding(pod, f"node-{place}", annotations={o.Q + "nic_name": "eth0"})
        self.plane.call("POST", f"{address(pod)}/binding", binding)
        self.plane.patch(pod, READY, "/status")

    def make_unready(self, pod):
        self.plane.patch(pod, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "/status")

    def limit(self, quota):
        quota = self.plane.create(quota)
        self.rig.callback(self.plane.open, "DELETE", address(quota))
        until(lambda: self.plane.get(quota)["status"].get("used"))

    def install(self):
        self.server = self.rig.berth(config={"placement": {"route": self.route}})
        self.scheduler = self.rig.enforce(self.server, self.route)
        until(
            lambda: (
                self.route != "binding"
                or all(self.rig.figure(name) is not None or self.is_oversold(name) for name in self.nics)
            )
        )
        self.uids = self.current_uids()
        return self

    def is_oversold(self, node):
        return f"{node} eth0 is oversold" in Layout(self.plane.pods(), self.nics).violations()

    def current_uids(self):
        return {pod["metadata"]["uid"] for pod in self.plane.pods()}

    def flags(self):
        return "--kubeconfig", self.plane.kubeconfig, "-o", "json"

    def ask(self, command, *flags, status):
        done = berth(command, *self.flags(), *flags, command=self.command)
        assert status in (None, done.returncode), done.stderr + done.stdout
        self.progress, self.status = done.stderr, done.returncode
        return json.loads(done.stdout)

    def repair(self, *flags, status):
        return self.ask("repair", *flags, status=status)

    def start_repair(self, name="repair"):
        process = Process([*self.command, "repair", "--apply", *self.flags()], self.rig.dir / f"{name}.log")
        self.rig.callback(process.kill)
        return process

    def tainted(self):
        return [node["metadata"]["name"] for node in self.plane.items("/api/v1/nodes") if node["spec"].get("taints")]

    def assert_clean(self):
        layout = Layout(self.plane.pods(), self.nics)
        assert not layout.violations() and not layout.waiting
        assert "berth.dev/repair" not in json.dumps(
            [node["metadata"] | {"managedFields": None} | node["spec"] for node in self.plane.items("/api/v1/nodes")]
        )
