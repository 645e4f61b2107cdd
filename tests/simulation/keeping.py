"""A backlog beside a hold of 8 cores on a node of 16, with a replacement that is gated, nominated and let go."""

from tests.harness import objects
from tests.harness.checker import node_of
from tests.simulation.world import Broken, World, finish
from webhook.domain.claims import Claim, lease_name, to_lease
from webhook.domain.datasets import Placement
from webhook.domain.departures import Departure
from webhook.domain.fit import Occupant
from webhook.returning.holds import Holds

GATE = [{"name": "berth.dev/wait-for-node"}]


class Keeping(World):
    wall = 1000.0

    def __init__(self, seed):
        super().__init__(seed)
        self.client.statefulsets["default", "w"] = {"spec": {"replicas": 1}}
        self.nodes = {"a": objects.node("a", cpu="16")}
        self.client.save_node(self.nodes["a"])
        left = Departure("default", "w-0", "old", "apps/v1", 0, Placement.EXCLUSIVE, 0, "", self.wall, self.wall + 60)
        claim = Claim("a", "", "", departures=(left._replace(requests=(("cpu", 8000),)),))
        finish(self.client.create_lease(to_lease("a", (), claim)))
        self._all_hear()
        actions = {
            self.step: 40, self.ask_bind: 12, self.hear: 6, self.create: 5, self.delete: 2, self.crash: 0.7, self.lose: 2,
            self.arrive: 1.5, self.replace: 0.5, self.reconcile: 4, self.delete_lease: 0.3,
        }  # fmt: skip
        self.actions, self.weights = list(actions), list(actions.values())

    def replica_class(self, world):
        replica, skew = World.replica_class(world), self.random.uniform(-3, 3)
        replica.clock.wall = lambda: self.wall + skew
        replica.cache.index(Holds).refresh(replica.cache.claims)  # Its clock was not set while it listed them.
        return replica

    def _all_hear(self):
        for replica in self.replicas:
            for kind in reversed(replica.feeds):
                replica.hear(kind)

    def _jobs(self, bound):
        return [
            pod for pod in self.client.pods.values() if "job" in pod["metadata"]["name"] and bool(node_of(pod)) == bound
        ]

    def _cores(self):
        return sum(int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]) for pod in self._jobs(True))

    def _announce(self, kind, obj, deleted):
        super()._announce(kind, obj, deleted)
        if self._cores() > 8:
            raise Broken("the worker's room is taken")

    def create(self, cpu=None):
        self.births += 1
        pod = objects.with_cpu(objects.pod(f"job-{self.births}"), cpu or self.random.choice("1246"))
        return self.client.save_pod({**pod, "metadata": pod["metadata"] | {"uid": f"uid-{self.births}"}})

    def delete(self):
        if running := self._jobs(True):
            self.client.delete_pod("default", self.random.choice(running)["metadata"]["name"])

    def replace(self):
        if ("default", "w-0") not in self.client.pods:
            self.client.save_pod(objects.owned(objects.with_cpu(objects.worker("w-0", schedulingGates=GATE), "8")))

    def ask_bind(self, pod=None, node=None):
        """As a scheduler that knows of no nomination, and has every Binding in flight at once."""

        async def bind(replica, meta):
            await replica.binder.leave_kept_room("default", meta["name"], meta["uid"], "a")
            await replica.store.client.bind(
                Occupant(meta["uid"], "", "default", meta["name"], None, 0, ""), "a", {}, {}
            )

        if waiting := [pod] if pod else self._jobs(False):
            replica = self.random.choice(self.replicas)
            replica.begin(bind(replica, self.random.choice(waiting)["metadata"]))

    def reconcile(self, replica=None):
        replica = replica or self.random.choice(self.replicas)
        replica.clock.time += self.random.choice([0.1, 1])
        for uid in list(replica.cache.pending):
            replica.begin(replica.returns.waits.reconcile(uid))

    def delete_lease(self):
        """With no Binding in flight, and with a replica that knows the hold surviving until it has written it again."""
        self._quiet()
        self._all_hear()
        finish(self.client.delete_lease(lease_name("a"), "", ""))
        self._all_hear()
        self.replicas[0].begin(self.replicas[0].returns.recorder.end_holds())
        self._quiet()
        self._all_hear()

    def settle(self):
        """The worker is let go with its node nominated, and the backlog gets every other core."""
        self.replace()
        self._quiet()
        self.wall += 30
        for _ in range(6):
            self._all_hear()
            for replica in self.replicas:
                replica.clock.time += 1
                self.reconcile(replica)
                self._quiet()
        worker = self.client.pods["default", "w-0"]
        if worker["spec"]["schedulingGates"] or worker["status"]["nominatedNodeName"] != "a":
            raise Broken("the worker is stranded")
        for _ in range(10):
            self.ask_bind(self.create("1"))
            self._quiet()
        if self._cores() < 8:
            raise Broken("a node with room takes no pod")
        self.binds = len(self._jobs(True))
