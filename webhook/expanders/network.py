"""Stage: the class id and bandwidth keys. The other four allocation keys are written at bind."""

from contextlib import suppress

from webhook.cluster.reader import ClusterReader
from webhook.cluster.shapes import NodeShapes
from webhook.config.model import Config
from webhook.domain import keys
from webhook.domain.containers import bandwidth, bandwidth_quantity, containers_of, init_containers_of, pod_bandwidth
from webhook.domain.errors import quoted
from webhook.domain.fit import NO_BANDWIDTH
from webhook.domain.qos import LEVELS, stated_class_id
from webhook.domain.quantity import parse_quantity
from webhook.expanders.mutation import PodMutation

_IMPLAUSIBLE_MBPS = 10**6


class NetworkStage:
    name = "network"

    def __init__(self, config: Config) -> None:
        self._network = config.network
        self._class_key = config.network.net_class_annotation_key
        self._classes = {level: (str(config.network.class_id(level)), f"the class of {level}") for level in LEVELS}
        self._result_keys = sorted(config.network.result_keys)

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if not mutation.in_scope:
            return
        network = self._network
        if self._class_key in mutation.annotations:
            mutation.refusals += mutation.guards.class_id(mutation.annotations)
        mutation.mbps = pod_bandwidth(mutation.pod)
        results = {}
        if mutation.mbps or not mutation.opted_out or mutation.guards.policy.levels:
            self._name_main_container(mutation)
            results[network.class_id_allocation_anno_key] = self._class_id(mutation)
        if mutation.mbps and (main_mbps := bandwidth(mutation.main)):
            results[network.bandwidth_allocation_anno_key] = str(main_mbps), "the main container's request"
        for key in self._result_keys:
            if key in mutation.annotations and key not in results:
                mutation.remove_annotation(key, "only Berth writes the allocation keys")
        for key, (value, why) in results.items():
            mutation.annotate(key, value, why)
        if mutation.mbps >= _IMPLAUSIBLE_MBPS:
            mutation.warn(f"{keys.BANDWIDTH} is in Mbps, and no NIC has {mutation.mbps:,}; for 1 Gbps write 1k, not 1G")
        if (
            mutation.mbps
            and reader.cache.nodes
            and not (reader.cache.index(NodeShapes).most_mbps or network.inventories)
        ):
            mutation.warn(f"the pod will stay Pending, since {NO_BANDWIDTH}")
        if mutation.mbps and network.shape:
            self._shape(mutation)

    def _name_main_container(self, mutation: PodMutation) -> None:
        containers, main = containers_of(mutation.pod), mutation.main
        if main is None:
            if containers:
                name = quoted(mutation.annotations.get(keys.MAIN_CONTAINER))
                mutation.warn(
                    f"{keys.MAIN_CONTAINER} is {name}, but no container has that name; Katalyst allocates nothing"
                )
            return
        name = main.get("name", "")
        for other in containers + init_containers_of(mutation.pod):
            if other is not main and bandwidth_quantity(other) is not None and other.get("name", "") != name:
                asks = f"container {quoted(other.get('name'))} asks for bandwidth"
                mutation.warn(f"{asks}; it counts, but Katalyst allocates only to {quoted(name)}")
        mutation.depends_on_main = mutation.depends_on_main or mutation.mbps > 0
        if name and (mutation.depends_on_main or containers[0].get("name") != name):
            mutation.annotate(keys.MAIN_CONTAINER, name, "Katalyst would take whichever container is first")

    def _class_id(self, mutation: PodMutation) -> tuple[str, str]:
        key = self._class_key
        stated = stated_class_id(mutation.annotations, key)
        for matched in reversed(mutation.rules):
            class_id = matched.rule.class_id
            if class_id is not None and (matched.rule.force or stated is None):
                if class_id != stated:
                    mutation.annotate(key, str(class_id), matched.title)  # Where Katalyst reads it.
                return str(class_id), matched.title
        if stated is not None:
            return str(stated), "the pod's own class id"
        return self._classes[mutation.level]

    def _shape(self, mutation: PodMutation) -> None:
        if mutation.spec.get("hostNetwork"):
            mutation.warn(
                "network.shape has no effect on a hostNetwork pod unless agent.enforce is on, because no CNI plug-in "
                "handles its traffic"
            )
        present = {key: unit for key, unit in keys.CNI_SHAPING.items() if key in mutation.annotations}
        for key, unit in (dict.fromkeys(keys.SHAPING, 1) | present).items():
            with suppress(ValueError):
                if 0 < parse_quantity(mutation.annotations.get(key)) * unit <= mutation.mbps * 10**6:
                    continue  # The pod may limit itself further.
            if key in present:
                mutation.warn(f"annotation {key} was lowered to the pod's request, {mutation.mbps} Mbps")
            mutation.annotate(key, f"{mutation.mbps}{'M' * (unit == 1)}", "for the CNI plug-in to enforce")
