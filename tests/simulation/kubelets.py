"""A world in which NICs and configs change under running pods, and each node's kubelet may restart at any step."""

import json

from tests.harness import objects
from tests.harness.checker import failed_by_a_starting_kubelet, node_of
from tests.harness.offline import config_of
from tests.simulation.bindings import BothCallers
from tests.simulation.world import NODES, Broken, finish
from webhook.admission.chain import Chain
from webhook.admission.mutate import mutate_pod
from webhook.cluster.reader import ClusterReader

LABEL = "berth.dev/largest-nic"


def _nics(*speeds, **more):
    return json.dumps([objects.nic(f"eth{n}", speed, **more) for n, speed in enumerate(speeds)])


INVENTORIES = [_nics(10, 10), _nics(5, 10), _nics(5, 5, 10), _nics(5, 5), _nics(10), _nics(5), _nics(20)]
INVENTORIES += [_nics(5, -1), _nics(10, enabled=False), "[{", None]


def _config(rate=1, route="binding", **network):
    rates = {"egressCapacityRate": rate, "ingressCapacityRate": rate}
    return config_of({"placement": {"route": route}, "network": {"advertise": True, **rates, **network}})


CONFIGS = [_config(), _config(0.6), _config(reservedBandwidth=3), _config(route="resource")]
NOT_ADVERTISING, CHAIN = _config(advertise=False), Chain(CONFIGS[0])


def _reconfigure(replica, config):
    list(replica.cache.reconfigure(config).__await__())  # It pauses only to let requests through.


class ChangingNics(BothCallers):
    """The schedulers ignore figures and labels, as ones with stale caches would."""

    config, demands, saw_a_kept_label = CONFIGS[0], [(None, mbps) for mbps in (3, 4, 6, 8, 9)], False

    def __init__(self, seed):
        super().__init__(seed)
        self.nodes = self.client.nodes
        for node in NODES.values():
            self.client.save_node(node)
        self.advertise_all()

    def more_actions(self):
        unused = dict.fromkeys([self.toggle_node, self.delete_lease, self.bypass, self.edit], 0)
        changes = {self.change_nics: 4, self.change_config: 1, self.stop_advertising: 0.2}
        return unused | changes | {self.advertise: 14, self.hear: 20, self.create: 6, self.delete: 2}

    def create(self):
        """The pod gets today's affinity, or the one that stored pods may have."""
        name, (_, mbps) = f"pod-{self.random.randrange(6)}", self.random.choice(self.demands)
        if ("default", name) not in self.client.pods:
            pod, self.births = objects.pod(name, mbps=mbps), self.births + 1
            if self.random.random() < 0.5:
                pod = mutate_pod(CHAIN, ClusterReader(self.random.choice(self.replicas).cache), pod, "default").result
            else:
                pod["spec"]["affinity"] = objects.stored_nic_affinity(mbps)
            pod["metadata"]["uid"] = f"uid-{self.births}"
            self.client.save_pod(pod)

    def change_nics(self):
        name, text = self.random.choice("aab"), self.random.choice(INVENTORIES)
        metadata = {"resourceVersion": "", "annotations": {"berth.dev/nics": text}}
        finish(self.client.patch_node(name, {"metadata": metadata}))

    def change_config(self):
        _reconfigure(self.random.choice(self.replicas), self.random.choice(CONFIGS))

    def stop_advertising(self):
        """As the documented removal does too. Replicas that disagree on this are outside the protocol."""
        for config in (NOT_ADVERTISING, self.config):
            self._quiet()
            for replica in self.replicas:
                _reconfigure(replica, config)
            self.advertise_all()

    def advertise(self, replica=None, node=None):
        replica = replica or self.random.choice(self.replicas)
        replica.begin(replica.advertiser.reconcile(node or self.random.choice("aab")))

    def advertise_all(self):
        for node in [*NODES] * 2:
            self._hear_all()
            self.advertise(self.replicas[0], node)
            self._quiet()
        self._hear_all()

    def _hear_all(self):
        for replica in self.replicas:
            for kind in replica.feeds:
                replica.hear(kind)

    def _announce(self, kind, obj, deleted):
        for replica in self.replicas:
            replica.feeds[kind].append((obj, deleted))
        name = obj["metadata"]["name"] if obj["kind"] == "Node" else obj["kind"] == "Pod" and node_of(obj)
        if node := self.client.nodes.get(name):
            self.saw_a_kept_label |= node["metadata"]["labels"].get(LABEL, "0").lstrip("0") not in (
                "",
                node["metadata"]["labels"].get(LABEL),
            )
            if reason := failed_by_a_starting_kubelet(node, self.client.pods.values()):
                raise Broken(f"the kubelet of {name} would fail a pod with {reason}")

    def settle(self):
        """Once the pods have left, each node says what it has."""
        self._quiet()
        self.binds = sum(map(bool, map(node_of, self.client.pods.values())))
        for _, name in list(self.client.pods):
            self.client.delete_pod("default", name)
        for replica in self.replicas:
            _reconfigure(replica, self.config)
        for name in NODES:
            metadata = {"resourceVersion": "", "annotations": {"berth.dev/nics": _nics(4, 7)}}
            finish(self.client.patch_node(name, {"metadata": metadata}))
        self._calm()
        self.advertise_all()
        for name, node in self.nodes.items():
            if (node["metadata"]["labels"][LABEL], node["status"]["allocatable"][objects.BANDWIDTH]) != ("7", "11"):
                raise Broken(f"{name} is stranded with an old label or figure")
