"""Drives the real claim code through seeded interleavings, with crashes, lost replies and lagging caches.

Each call to the client stops its coroutine twice: before it takes effect, and before its answer arrives.
"""

import random
from collections import deque
from contextlib import nullcontext, suppress

from tests.harness import objects
from tests.harness.checker import Layout, node_of
from tests.harness.offline import ManualClock, config_of
from webhook.apiserver import kinds
from webhook.apiserver.errors import ApiError
from webhook.apiserver.memory import InMemoryClient
from webhook.binding.outcomes import Unbindable
from webhook.binding.steps import Binder
from webhook.claims.collector import ClaimCollector
from webhook.claims.store import ClaimStore, DoesNotFit
from webhook.cluster.cache import ClusterCache
from webhook.domain.claims import lease_name, read_claim, to_lease
from webhook.domain.errors import BerthError
from webhook.domain.fit import Occupant
from webhook.extender.bind import BindRequest, bind
from webhook.returning.holds import with_holds
from webhook.returning.tracker import ReturnTracker

CONFIG = config_of({"network": {"egressCapacityRate": 1, "ingressCapacityRate": 1}})
NICS = {"a": {"eth0": 10, "eth1": 10}, "b": {"eth0": 10}}
NODES = {
    name: objects.node(name, [objects.nic(nic, speed) for nic, speed in nics.items()]) for name, nics in NICS.items()
}


class Broken(Exception):
    """A guarantee does not hold."""


class Stop:
    def __init__(self, call=None):
        self.call = call

    def __await__(self):
        return (yield self)


def finish(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value


class Wire:
    """The client, as one replica reaches it."""

    def __init__(self, world, cache):
        self._world, self._cache = world, cache

    def __getattr__(self, method):
        async def call(*arguments):
            def perform():
                return finish(self._world.perform(self._cache, method, *arguments))

            answer = await Stop(perform)
            await Stop()
            if isinstance(answer, ApiError):
                raise answer
            return answer

        return call


class UnlockedStore(ClaimStore):
    def lock(self, node):
        return nullcontext()


class SimulatedCache(ClusterCache):
    """Replicas share their readings of objects, which would otherwise take a third of the run."""

    async def catch_up(self):
        """Its feeds are never paused, only late."""

    def read_pod(self, obj):
        version = obj["metadata"]["resourceVersion"]
        if version not in self.readings:
            self.readings[version] = super().read_pod(obj)
        return self.readings[version]

    def to_record(self, kind, obj):
        if kind is kinds.POD:
            return super().to_record(kind, obj)
        if id(obj) not in self.readings:
            self.readings[id(obj)] = super().to_record(kind, obj), obj  # Keeping the object keeps its id unique.
        return self.readings[id(obj)][0]

    def inventory(self, name):
        node = self.nodes.get(name)
        if (key := (id(node), id(self.config))) not in self.readings:
            self.readings[key] = super().inventory(name), node, self.config
        return self.readings[key][0]


class Replica:
    def __init__(self, world):
        self.clock = ManualClock()
        self.cache = with_holds(SimulatedCache(world.config, self.clock))
        self.cache.readings = world.readings
        self.cache.mark_synced(*kinds.WATCHED)
        self.store = world.store_class(self.cache, Wire(world, self.cache))
        self.collector = ClaimCollector(self.store)
        self.returns = ReturnTracker(self.store, None)
        self.binder = Binder(self.store, self.returns)
        self.tasks = {}  # Each coroutine, with where it stands and what it is to be told.
        self.feeds = {kind: deque() for kind in (kinds.POD, kinds.LEASE, kinds.NODE)}
        for kind, present in (
            (kinds.POD, world.client.pods),
            (kinds.LEASE, world.client.leases),
            (kinds.NODE, world.nodes),
        ):
            for obj in present.values():
                self.cache.apply_event(kind, obj, False)

    def hear(self, kind, most=None):
        feed = self.feeds[kind]
        for _ in range(min(len(feed), most or len(feed))):
            self.cache.apply_event(kind, *feed.popleft())

    def begin(self, coroutine):
        self.tasks[coroutine] = None, None
        self.advance(coroutine)

    def reconcile(self, node):
        """As a worker of the collector's queue would."""
        self.collector.queue.discard(node)
        self.begin(self.collector.reconcile(node))

    def advance(self, coroutine, answer=None):
        stop, pending = self.tasks.pop(coroutine)
        if stop and stop.call:
            pending = answer or attempt(stop.call)
        with suppress(StopIteration, DoesNotFit, Unbindable, BerthError):
            self.tasks[coroutine] = coroutine.send(pending), None


def attempt(call):
    try:
        return call()
    except ApiError as error:
        return error


class World:
    """Override `perform` or `store_class` to take a rule out."""

    store_class, replica_class, config = UnlockedStore, Replica, CONFIG
    demands = (("Exclusive", 0), ("Exclusive", 4), ("Shared", 0), ("Shared", 6), (None, 6), (None, 4))

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.replicas, self.in_transit, self.nodes = [], [], dict(NODES)
        self.client = InMemoryClient(self._announce)
        self.births = self.binds = 0
        self.readings = {}
        self.replicas = [self.replica_class(self) for _ in range(self.random.choice([2, 3]))]
        # Each run has a character of its own: some have no crashes, some hardly any news.
        actions = {
            self.step: 40, self.ask_bind: 9, self.hear: 8, self.reconcile: 5, self.create: 4, self.delete: 1.5,
            self.edit: 1.5, self.complete: 0.5, self.crash: 0.7, self.lose: 2, self.arrive: 1.5,
            self.toggle_node: 0.5, self.delete_lease: 1, self.bypass: 0.5,
        }  # fmt: skip
        actions |= self.more_actions()
        self.actions = list(actions)
        self.weights = [weight * self.random.choice([0.15, 1, 1, 3]) for weight in actions.values()]

    def more_actions(self):
        return {}

    def perform(self, cache, method, *arguments):
        return getattr(self.client, method)(*arguments)

    def _announce(self, kind, obj, deleted):
        for replica in self.replicas:
            replica.feeds[kind].append((obj, deleted))
        if kind is kinds.POD and not deleted and node_of(obj) and (broken := self.layout().violations()):
            raise Broken(broken[0])

    def layout(self):
        return Layout(self.client.pods.values(), NICS)

    def run(self, steps=250):
        for _ in range(3):
            self.create()
        for action in self.random.choices(self.actions, self.weights, k=steps):
            action()
        self.settle()
        return self

    def _pod(self, waiting=False):
        pods = self.layout().waiting if waiting else list(self.client.pods.values())
        return self.random.choice(pods) if pods else None

    def _task(self):
        tasks = [(replica, task) for replica in self.replicas for task in replica.tasks]
        # Old tasks are sometimes left far behind, as under SIGSTOP.
        return self.random.choice(tasks[-2:] if self.random.random() < 0.5 else tasks) if tasks else (None, None)

    def create(self):
        name = f"pod-{self.random.randrange(6)}"
        if ("default", name) not in self.client.pods:
            mode, mbps = self.random.choice(self.demands)
            pod = objects.worker(name, mode=mode, mbps=mbps) if mode else objects.pod(name, mbps=mbps)
            self.births += 1
            pod["metadata"]["uid"] = f"uid-{self.births}"
            self.client.save_pod(pod)

    def delete(self):
        if pod := self._pod():
            self.client.delete_pod("default", pod["metadata"]["name"])

    def complete(self):
        if (pod := self._pod()) and node_of(pod):
            self.client.save_pod({**pod, "status": {"phase": "Succeeded"}})

    def edit(self):
        if pod := self._pod(waiting=True):
            mode = self.random.choice(["Exclusive", "Shared"])
            labels = {**pod["metadata"].get("labels", {}), objects.PLACEMENT: mode}
            self.client.save_pod({**pod, "metadata": {**pod["metadata"], "labels": labels}})

    def ask_bind(self, pod=None, node=None):
        if pod := pod or self._pod(waiting=self.random.random() < 0.9):
            replica, meta = self.random.choice(self.replicas), pod["metadata"]
            request = BindRequest("default", meta["name"], meta["uid"], node or self.random.choice("aab"))
            replica.begin(self.bind(replica, request))

    def bind(self, replica, request):
        return bind(replica.binder, request, replica.cache.pods.get(request.uid))

    def step(self):
        replica, task = self._task()
        if task:
            replica.advance(task)

    def hear(self):
        self.random.choice(self.replicas).hear(
            self.random.choice(list(self.replicas[0].feeds)), self.random.choice([1, 2, 9])
        )

    def reconcile(self):
        replica = self.random.choice(self.replicas)
        replica.clock.time += self.random.choice([0.1, 3, 100])
        replica.reconcile(self.random.choice("ab"))

    def lose(self):
        """The caller hears nothing. Its request is dropped, has taken effect, or takes effect later."""
        replica, task = self._task()
        if task and (call := replica.tasks[task][0].call):
            self.random.choice([lambda _: None, attempt, self.in_transit.append])(call)
            replica.advance(task, ApiError(0, "lost"))

    def arrive(self):
        if self.in_transit:
            attempt(self.in_transit.pop(self.random.randrange(len(self.in_transit))))

    def crash(self):
        dead = self.replicas.pop(self.random.randrange(len(self.replicas)))
        for task, (stop, _) in dead.tasks.items():
            self.in_transit += filter(None, [stop.call])
            task.close()
        self.replicas.append(self.replica_class(self))

    def toggle_node(self):
        name = self.random.choice("ab")
        deleted = self.nodes.pop(name, None) is not None
        if not deleted:
            self.nodes[name] = NODES[name]
        self._announce(kinds.NODE, NODES[name], deleted)

    def _quiet(self):
        for replica in self.replicas:
            while replica.tasks:
                replica.advance(next(iter(replica.tasks)))
        while self.in_transit:
            self.arrive()

    def delete_lease(self):
        """As far as the protocol covers it: no bind is in flight, and each replica has seen that there was a Lease."""
        node = self.random.choice("ab")
        self._quiet()
        lease = self.client.leases.get(lease_name(node))
        if lease and all(node in replica.cache.claims for replica in self.replicas):
            meta = lease["metadata"]
            finish(self.client.delete_lease(meta["name"], meta["uid"], meta["resourceVersion"]))

    def bypass(self):
        """A worker is put on a node without Berth, where it fits, and every watch shows it before the next bind."""
        self._quiet()
        node, pod = self.random.choice("ab"), self._pod(waiting=True)
        if pod and "resources" not in pod["spec"]["containers"][0] and self.layout().fits(pod, node):
            self.client.save_pod({**pod, "spec": {**pod["spec"], "nodeName": node}})
            for replica in self.replicas:
                replica.hear(kinds.POD)

    def _calm(self):
        for _ in range(4):
            self._quiet()
            for replica in self.replicas:
                for kind in replica.feeds:
                    replica.hear(kind)
                replica.clock.time += 10
                for node in list(replica.collector.queue.waiting):
                    replica.reconcile(node)
        self._quiet()

    def settle(self):
        """With the faults over, no claim may outlive its use, and what fits must be bound."""
        for name in NODES.keys() - self.nodes.keys():
            self._announce(kinds.NODE, self.nodes.setdefault(name, NODES[name]), False)
        self._calm()
        running = [pod for pod in self.client.pods.values() if node_of(pod) and "status" not in pod]
        self.binds = len(running)
        for node in NODES:
            lease = self.client.leases.get(lease_name(node))
            here = {pod["metadata"]["uid"] for pod in running if node_of(pod) == node}
            if lease and any(entry.uid not in here for entry in read_claim(node, lease).entries):
                raise Broken(f"{node} is stranded")
        for pod in running:
            self.client.delete_pod("default", pod["metadata"]["name"])
        self._calm()
        if pod := self._pod(waiting=True):
            self.ask_bind(pod, "b")
            self._quiet()
            if not node_of(self.client.pods["default", pod["metadata"]["name"]]):
                raise Broken("an empty node takes no pod")


class Retiring(World):
    """Starts where chance seldom leads: a node is back, and the deletion of its empty Lease is still on its way."""

    def __init__(self, seed):
        super().__init__(seed)
        finish(self.client.create_lease(to_lease("a", (), None)))
        self._announce(kinds.NODE, NODES["a"], True)
        replica = self.replicas[0]
        for kind in replica.feeds:
            replica.hear(kind)
        for _ in range(2):
            replica.clock.time += 100
            replica.reconcile("a")
        ((task, (stop, _)),) = replica.tasks.items()
        self.in_transit.append(stop.call)
        replica.advance(task, ApiError(0, "lost"))
        self._announce(kinds.NODE, NODES["a"], False)


class NeverWell(World):
    """One call in eight fails, even while the claims are put right. A long job must keep what it has done."""

    def perform(self, cache, method, *arguments):
        if self.random.random() < 1 / 8:
            raise ApiError(self.random.choice([429, 500]), "unwell")
        return super().perform(cache, method, *arguments)

    def run(self, steps=0):
        gone = [Occupant(f"gone-{n}", "1", "default", f"gone-{n}", None, 1, "eth0") for n in range(40)]
        finish(self.client.create_lease(to_lease("b", gone, None)))
        self.create()
        for _ in range(3):
            self._calm()
        (pod,) = self.client.pods.values()
        for _ in range(3):
            self.ask_bind(pod, "b")
            self._quiet()
        if len(read_claim("b", self.client.leases[lease_name("b")]).entries) > 1:
            raise Broken("b is stranded")
        if not node_of(self.client.pods["default", pod["metadata"]["name"]]):
            raise Broken("an empty node takes no pod")
        self.binds = 1
        return self
