"""A world whose scheduler always prefers node a, which is kept, and binds a local volume before each pod."""

from tests.harness import objects
from tests.harness.checker import node_of
from tests.simulation.holds import Holding
from tests.simulation.world import NODES, Broken
from webhook.apiserver import kinds
from webhook.apiserver.errors import ApiError
from webhook.binding.outcomes import Unbindable
from webhook.binding.steering import Nominator
from webhook.binding.volume_webhook import VolumeWebhook
from webhook.claims.store import DoesNotFit
from webhook.extender.bind import BindRequest
from webhook.returning.holds import Holds


class Steering(Holding):
    """Safety is checked under faults. At the end the faults stop, the hold does not, and each pod that fits is placed."""

    def __init__(self, seed):
        super().__init__(seed)
        self.pinned, self.steered = {}, 0
        room = {"allocatable": {"pods": "9", objects.BANDWIDTH: "99"}}
        self.client.nodes |= {name: {**node, "status": room} for name, node in NODES.items()}
        for volume in objects.local_volumes(NODES, 1):
            self.client.objects[kinds.VOLUME, None, volume["metadata"]["name"]] = volume

    def replica_class(self, world):
        replica = super().replica_class(world)
        replica.nominator = Nominator(replica.cache, replica.store.client)
        replica.volumes = VolumeWebhook(replica.binder)
        for pod in replica.cache.pods.values():  # A real replica lists the pods only now.
            replica.nominator._on_update(pod)
        return replica

    def more_actions(self):
        unused = dict.fromkeys([self.toggle_node, self.bypass, self.scale, self.end_holds], 0)
        return super().more_actions() | unused | {self.steer: 6, self.tie: 2}

    def create(self):
        before = set(self.client.pods)
        super().create()
        for key in self.client.pods.keys() - before:
            pod = self.client.pods[key]
            if key[1] == "pod-0":  # The worker for which node a is kept never comes.
                self.client.delete_pod(*key)
                continue
            labels = pod["metadata"].get("labels", {}) | {"berth.dev/claim": "pending"}
            volumes = [{"persistentVolumeClaim": {"claimName": pod["metadata"]["uid"]}}] * (self.random.random() < 0.5)
            self.client.save_pod(
                {**pod, "metadata": pod["metadata"] | {"labels": labels}, "spec": pod["spec"] | {"volumes": volumes}}
            )

    def ask_bind(self, pod=None, node=None):
        if pod := pod or self._pod(waiting=True):
            meta, nominated = pod["metadata"], pod.get("status", {}).get("nominatedNodeName")
            target = self.pinned.get(meta["uid"]) or nominated or "a"
            self.steered += nominated == target == "b"
            replica = self.random.choice(self.replicas)
            replica.begin(self._attempt(replica, pod, BindRequest("default", meta["name"], meta["uid"], target)))

    async def _attempt(self, replica, pod, request):
        try:
            if pod["spec"]["volumes"] and request.uid not in self.pinned:
                await replica.volumes.decide(replica.cache.read_pod(pod), [request.node])
                self.pinned[request.uid] = request.node
                volume = {"spec": {"volumeName": f"{request.node}-0"}}
                self.client.objects[kinds.PVC, "default", request.uid] = volume
            await self._post(replica, request)
        except (DoesNotFit, Unbindable, ApiError) as error:
            now = self.client.pods.get(("default", request.name))
            if now and not node_of(now):
                message = str(error) if isinstance(error, ApiError) else f"berth: {error}"
                failed = {"type": "PodScheduled", "reason": "SchedulerError", "message": message}
                self.client.save_pod({**now, "status": {"conditions": [failed]}})

    def steer(self, replica=None, pod=None):
        if pod := pod or self._pod(waiting=True):
            replica = replica or self.random.choice(self.replicas)
            replica.begin(replica.nominator.reconcile(pod["metadata"]["uid"]))

    def tie(self):
        if pod := self._pod(waiting=True):
            replica = self.random.choice(self.replicas)
            replica.begin(replica.returns.ties.reconcile("{namespace}/{name}".format(**pod["metadata"])))

    def _catch_up(self):
        self._quiet()
        for replica in self.replicas:
            for kind in replica.feeds:
                replica.hear(kind)

    def settle(self):
        self.calm, replica = True, self.replicas[0]
        for _ in range(6):
            self._catch_up()
            replica.clock.time += 400
            for node in NODES:
                replica.reconcile(node)
            for pod in self.layout().waiting:
                self._catch_up()
                replica.begin(replica.returns.nominate_due_pods())
                self.steer(replica, pod)
                self._catch_up()
                self.ask_bind(self.client.pods["default", pod["metadata"]["name"]])
        self._catch_up()
        layout = self.layout()
        self.binds = sum(map(bool, map(node_of, self.client.pods.values())))
        for pod in layout.waiting:
            for node in NODES.keys() - replica.cache.index(Holds).by_node.keys():
                if layout.fits(pod, node) and self.pinned.get(pod["metadata"]["uid"], node) == node:
                    raise Broken(f"{pod['metadata']['name']} is stranded, though {node} has room")
