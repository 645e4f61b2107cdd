"""Workers of one StatefulSet, with holds, and clocks that disagree."""

from tests.simulation.bindings import BothCallers
from tests.simulation.world import finish
from webhook.domain.claims import to_lease
from webhook.domain.datasets import Placement
from webhook.domain.departures import Departure, write_departures
from webhook.returning.holds import Holds


class Holding(BothCallers):
    wall, saw_a_hold = 1000.0, False

    def __init__(self, seed):
        super().__init__(seed)
        self.client.statefulsets["default", "pod"] = {"spec": {"replicas": 6}}
        mode, mbps = self.random.choice([(Placement.EXCLUSIVE, 0), (Placement.SHARED, 6)])
        left = Departure("default", "pod-0", "old", "apps/v1", 0, mode, mbps, "eth0", self.wall, self.wall + 60)
        lease = to_lease("a", (), None)
        lease["metadata"]["annotations"]["berth.dev/departed"] = write_departures([left])
        finish(self.client.create_lease(lease))

    def replica_class(self, world):
        replica, skew = BothCallers.replica_class(world), self.random.uniform(-20, 20)
        replica.clock.wall = lambda: self.wall + skew
        return replica

    def more_actions(self):
        return super().more_actions() | {self.end_holds: 3, self.scale: 1, self.restart_pod: 0.7}

    def create(self):
        before = set(self.client.pods)
        super().create()
        for key in self.client.pods.keys() - before:
            pod = self.client.pods[key]
            pod = {**pod, "spec": pod["spec"] | {"priority": self.random.choice([0, 0, 0, 1])}}
            owners = [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "pod"}]
            self.client.save_pod({**pod, "metadata": pod["metadata"] | {"ownerReferences": owners}})

    def ask_bind(self, pod=None, node=None):
        """Each replica may send a worker back once, so the final check asks until one is asked twice."""
        for _ in range(len(self.replicas) if pod else 0):
            super().ask_bind(pod, node)
            self._quiet()
        super().ask_bind(pod, node)

    def restart_pod(self):
        if running := [pod for pod in self.client.pods.values() if pod["spec"].get("nodeName")]:
            self.client.delete_pod("default", self.random.choice(running)["metadata"]["name"])
            self.create()

    def end_holds(self):
        replica = self.random.choice(self.replicas)
        self.saw_a_hold |= bool(replica.cache.index(Holds).by_node)
        self.wall += self.random.choice([1, 1, 30])
        replica.begin(replica.returns.recorder.end_holds())

    def scale(self):
        self.client.statefulsets["default", "pod"] = {"spec": {"replicas": self.random.choice([0, 3, 6, 6])}}

    def _calm(self):
        super()._calm()
        self.wall += 200
        for replica in self.replicas:
            for kind in replica.feeds:
                replica.hear(kind)
            replica.cache.index(Holds).refresh(replica.cache.index(Holds).by_node)
