"""Worlds in which schedulers also post Bindings themselves, and in which Berth advertises bandwidth."""

from collections import Counter

from tests.harness import objects
from tests.harness.checker import mbps_of, node_of
from tests.harness.objects import BANDWIDTH
from tests.harness.offline import config_of
from tests.simulation.world import NICS, NODES, Broken, Replica, World, attempt, finish
from webhook.advertising.advertiser import Advertiser
from webhook.apiserver import kinds
from webhook.binding.binding_webhook import BindingRequest, BindingWebhook
from webhook.claims.store import DoesNotFit
from webhook.domain.claims import lease_name, read_claim
from webhook.domain.fit import Occupant
from webhook.extender.bind import BindRequest, bind


class WebhookReplica(Replica):
    def __init__(self, world):
        super().__init__(world)
        self.advertiser = Advertiser(self.store)
        self.webhook = BindingWebhook(self.binder)


class BothCallers(World):
    """Each bind goes through the extender or the Binding webhook, at random."""

    replica_class, calm = WebhookReplica, False

    def bind(self, replica, request):
        return super().bind(replica, request) if self.random.random() < 0.4 else self._post(replica, request)

    async def _post(self, replica, asked):
        """What the API server does with a Binding. It may never store it, as when a later webhook denies it."""
        binding = {"metadata": {"name": asked.name, "uid": asked.uid}, "target": {"name": asked.node}}
        request = BindingRequest(binding, asked.namespace, asked.name, asked.uid, "", asked.node, False, False)
        pod = await replica.webhook.find_pod(request)
        try:
            meta = (await replica.webhook.decide(request, pod)).result["metadata"]
        except DoesNotFit:
            replica.advertiser.note_denied(pod, asked.node)
            raise
        if self.calm or self.random.random() < 0.85:
            target = Occupant(meta["uid"], meta.get("resourceVersion", ""), asked.namespace, asked.name, None, 0, "")
            await replica.store.client.bind(target, asked.node, meta.get("annotations", {}), meta.get("labels", {}))

    def settle(self):
        self.calm = True
        super().settle()


class Advertising(BothCallers):
    """The schedulers ignore the figures, as ones with stale caches would."""

    config = config_of(
        {"placement": {"route": "binding"}, "network": {"egressCapacityRate": 1, "ingressCapacityRate": 1}}
    )
    demands = ((None, 6), (None, 6), (None, 4), (None, 3), (None, 7))

    def __init__(self, seed):
        super().__init__(seed)
        self.nodes = self.client.nodes
        for node in NODES.values():
            self.client.save_node(node)

    def more_actions(self):
        return {self.advertise: 14, self.hear: 20, self.delete: 3}

    def advertise(self, replica=None, node=None):
        replica = replica or self.random.choice(self.replicas)
        finish(replica.advertiser.review_requests())
        replica.begin(replica.advertiser.reconcile(node or self.random.choice("aaab")))

    def figure(self, node):
        return int(self.nodes.get(node, {}).get("status", {}).get("allocatable", {}).get(BANDWIDTH, -1))

    def _announce(self, kind, obj, deleted):
        super()._announce(kind, obj, deleted)
        requested = Counter()
        for pod in self.client.pods.values():
            requested[node_of(pod)] += mbps_of(pod) * ("status" not in pod)
        for node in NODES:
            if 0 <= self.figure(node) < requested[node]:
                raise Broken(f"{node} advertises less than its pods request")

    def toggle_node(self):
        name = self.random.choice("ab")
        if name in self.nodes:
            self._announce(kinds.NODE, self.nodes.pop(name), True)
        else:
            self.client.save_node(NODES[name])

    def delete_lease(self):
        self._quiet()
        if "berth.dev/ceiling" not in str(self.client.leases):
            super().delete_lease()

    def settle(self):
        for name in NODES.keys() - self.nodes.keys():
            self.client.save_node(NODES[name])
        super().settle()
        for pod in list(self.client.pods.values()):
            self.client.delete_pod("default", pod["metadata"]["name"])
        for _ in range(3):
            self._calm()
            for node in NODES:
                self.advertise(self.replicas[0], node)
        self._quiet()
        for node, nics in NICS.items():
            lease = self.client.leases.get(lease_name(node))
            limit = lease and read_claim(node, lease).limit
            if {self.figure(node), limit.mbps if limit else self.figure(node)} != {sum(nics.values())}:
                raise Broken(f"{node} is stranded with a low figure")


class PausedWhileLowering(Advertising):
    """Starts where chance seldom leads: a replica is paused just before it lowers a figure, until the end of the run."""

    def __init__(self, seed):
        super().__init__(seed)
        replica = self.replicas[0]
        for name in ("first", "second", "denied"):
            pod = self.client.save_pod(objects.pod(name, mbps=6))
            replica.begin(bind(replica.binder, BindRequest("default", name, pod["metadata"]["uid"], "a"), None))
            self._quiet()
        for kind in replica.feeds:
            replica.hear(kind)
        self.advertise(replica, "a")
        (task,) = replica.tasks
        for _ in range(2):  # Through the write of the limit, and its response.
            replica.advance(task)
        self._paused_write = replica.tasks.pop(task)[0].call
        task.close()

    def settle(self):
        attempt(self._paused_write)
        super().settle()
