"""A StatefulSet of workers on a real control plane, and the ways in which its pods are recreated."""

import json

import pytest

from tests.harness import objects as o
from tests.harness.checker import annotation, node_of, reason_of
from tests.harness.plane import address
from tests.harness.processes import until
from tests.harness.site import add_volume_webhook

AT_ONCE = {"terminationGracePeriodSeconds": 0}


class Pool:
    """Nodes, Berth, a scheduler, and one StatefulSet of workers. The tests play the kubelet."""

    def __init__(self, rig, route):
        self.rig, self.plane, self.route = rig, rig.plane, route
        self._storage_class = None

    def start(
        self, nodes, replicas=8, mode="Exclusive", mbps=None, ordered=False, proxy=None, local=False, **placement
    ):
        rig, plane = self.rig, self.plane
        names = rig.nodes(nodes, nics=[o.nic()] if mbps else None, labels={"pool": "cache"})
        kubeconfig = proxy.kubeconfig if proxy else None
        self.server = rig.berth(kubeconfig=kubeconfig, config={"placement": {"route": self.route, **placement}})
        self.scheduler = rig.enforce(self.server, self.route)
        workers = o.statefulset(o.worker("w", mode=mode, mbps=mbps, **AT_ONCE), replicas)
        workers["spec"]["podManagementPolicy"] = "OrderedReady" if ordered else "Parallel"
        if local:
            self.add_local_volumes(names)
            o.with_local_volume(workers)
        self.set = plane.create(workers)
        self.home = self.settled(replicas)
        return self

    def add_local_volumes(self, nodes):
        """The first call also adds the storage class, and the chart's volume webhook."""
        if not self._storage_class:
            self._storage_class = self.plane.create(o.LOCAL_CLASS)
            add_volume_webhook(self.plane, self.server)
        self.plane.create_all(o.local_volumes(nodes))

    def pods(self):
        return self.plane.items("/api/v1/namespaces/default/pods")

    def settled(self, count, replacing=()):
        """Make bound pods ready until there are so many, none of them old. Returns their nodes by name."""
        old = {pod["metadata"]["uid"] for pod in replacing}

        def done():
            pods = self.pods()
            for pod in pods:
                if node_of(pod) and pod["status"]["phase"] != "Running" and pod["metadata"]["uid"] not in old:
                    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                    self.plane.open("PATCH", address(pod) + "/status", {"status": ready})
            running = [pod for pod in pods if pod["status"]["phase"] == "Running" and pod["metadata"]["uid"] not in old]
            return len(running) == len(pods) == count

        until(done, lambda: [(pod["metadata"]["name"], reason_of(pod)) for pod in self.pods()], 120)
        return {pod["metadata"]["name"]: node_of(pod) for pod in self.pods()}

    def roll(self):
        old = self.pods()
        self.plane.tool("kubectl", "rollout", "restart", "statefulset/w")
        return self.settled(len(old), old)

    def delete_all(self):
        old = self.pods()
        for pod in old:
            self.plane.delete(pod)
        return self.settled(len(old), old)

    def scale(self, replicas):
        self.plane.patch(self.set, {"spec": {"replicas": replicas}})
        return self.settled(replicas)

    def leave_without_a_replacement(self):
        self.rig.block_new_pods()
        self.plane.delete(o.pod("w-0"))
        until(lambda: self.kept() == 1)

    def kept(self):
        return self.server.metrics()["berth_nodes_kept",]

    def departures(self, node):
        return json.loads(annotation(self.rig.lease(node), "berth.dev/departed") or '{"pods": []}')["pods"]

    def count(self, result):
        return self.server.metrics()["berth_workers_recreated_total", result]

    def bindings(self, outcome):
        return self.server.metrics()["berth_requests_total", outcome, "binding"]


def on_route(route):
    """For a test with the fixture `pool`, where the route makes no difference."""
    return pytest.mark.parametrize("pool", [route], indirect=True)
