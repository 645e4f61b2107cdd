"""Workers of 8 cores on nodes of 16, behind two replicas, beside a backlog that wants every free core."""

import itertools
from types import SimpleNamespace

from tests.harness import objects as o
from tests.harness.berth import BERTH
from tests.harness.checker import node_of, reason_of
from tests.harness.network import Balancer
from tests.harness.pool import AT_ONCE, Pool
from tests.harness.processes import until

BACKLOG = "batch"


class BusyPool(Pool):
    def __init__(self, rig):
        super().__init__(rig, "binding")
        self._numbers, self.backlog_uids = itertools.count(), set()

    def start(self, nodes, command=BERTH, worker=None, replicas=2, kubeconfig=None, **placement):
        rig, plane = self.rig, self.plane
        rig.nodes(nodes, cpu="16")
        self.servers = rig.replicas(replicas, config={"placement": placement}, command=command, kubeconfig=kubeconfig)
        self.server = self.servers[0]
        port = rig.enter_context(Balancer(lambda: [("127.0.0.1", each.admission) for each in self.servers])).port
        self.scheduler = rig.enforce(SimpleNamespace(url=lambda path: f"https://127.0.0.1:{port}{path}"), "binding")
        self.set = plane.create(o.statefulset(o.with_cpu(o.worker("w", **AT_ONCE | (worker or {})), "8"), nodes))
        self.home = self.settled(nodes)
        return self

    def add_backlog(self, count, cpu="2", **spec):
        pods = [o.with_cpu(o.pod(f"job-{next(self._numbers)}", BACKLOG, **AT_ONCE | spec), cpu) for _ in range(count)]
        created = self.plane.create_all(pods)
        self.backlog_uids |= {pod["metadata"]["uid"] for pod in created}
        return created

    def backlog(self):
        return self.plane.items(f"/api/v1/namespaces/{BACKLOG}/pods")

    def running(self):
        return [pod for pod in self.backlog() if node_of(pod)]

    def fills(self, count):
        until(lambda: len(self.running()) == count, lambda: f"{count} of the backlog to run, not {len(self.running())}")
        # The rest is a standing backlog once the scheduler has tried it, and Berth has seen that.
        until(lambda: all(node_of(pod) or reason_of(pod) for pod in self.backlog()))
        marker = self.plane.create(o.pod(f"marker-{next(self._numbers)}", "probes", mbps=1, schedulerName="absent"))
        until(lambda: all(each.metrics()["berth_pods_waiting",] for each in self.servers))
        self.plane.delete(marker)

    def finish(self, pods):
        for pod in pods:
            self.backlog_uids.remove(pod["metadata"]["uid"])
            self.plane.delete({**pod, "apiVersion": "v1", "kind": "Pod"})

    def none_was_evicted(self):
        return {pod["metadata"]["uid"] for pod in self.backlog()} == self.backlog_uids

    def cordon(self, node, cordoned=True):
        self.plane.patch(o.node(node), {"spec": {"unschedulable": cordoned}})

    def drain(self, name):
        """Returns the old pod, once its replacement waits."""
        old, node = self.plane.get(o.pod(name)), self.home[name]
        self.cordon(node)
        self.finish(evicted := [pod for pod in self.running() if node_of(pod) == node])
        self.plane.delete(old)
        self.add_backlog(len(evicted))
        until(lambda: (new := self.plane.get(old)) and new["metadata"]["uid"] != old["metadata"]["uid"])
        return old

    def restart_scheduler(self):
        """Returns once it has tried a new pod, and so has listed all."""
        self.scheduler.kill()
        probe = self.plane.create(o.with_cpu(o.pod("probe", "probes"), "100"))
        self.scheduler.start()
        self.plane.delete(self.rig.refused(probe, "nodes are available"))

    def denials(self):
        return sum(each.metrics().get(("berth_requests_total", "kept", "binding"), 0) for each in self.servers)
