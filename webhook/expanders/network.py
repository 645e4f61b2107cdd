"""Stage: the class id and bandwidth keys. The other four allocation keys are written at bind."""

from contextlib import suppress

from webhook.cluster.facts import Facts
from webhook.config.model import Config
from webhook.domain import keys
from webhook.domain.containers import bandwidth, bandwidth_asked, containers_of
from webhook.domain.errors import quoted
from webhook.domain.qos import LEVELS, stated_class_id
from webhook.domain.quantity import parse_quantity
from webhook.expanders import guards
from webhook.expanders.draft import Draft


class NetworkStage:
    name = "network"

    def __init__(self, config: Config) -> None:
        self._config = config
        self._network = config.network
        self._class_key = config.network.net_class_annotation_key
        self._classes = {level: (str(config.network.class_id(level)), f"the class of {level}") for level in LEVELS}
        self._result_keys = frozenset(config.network.result_keys)

    def __call__(self, draft: Draft, facts: Facts) -> None:
        if not draft.ours:
            return
        network = self._network
        if self._class_key in draft.annotations:
            draft.refusals += guards.class_id(self._config, draft.namespace, draft.annotations)
        draft.mbps = bandwidth(draft.main)
        results = {}
        if draft.mbps or not draft.opted_out:
            self._name_main_container(draft)
            results[network.class_id_allocation_anno_key] = self._class_id(draft)
        if draft.mbps:
            results[network.bandwidth_allocation_anno_key] = str(draft.mbps), "the main container's request"
        if not self._result_keys.isdisjoint(draft.annotations):
            for key in sorted(self._result_keys.intersection(draft.annotations).difference(results)):
                draft.remove_annotation(key, "an allocation is a result, not input")
        for key, (value, why) in results.items():
            draft.set("annotation", key, value, why)
        if draft.mbps and network.shape:
            self._shape(draft)

    def _name_main_container(self, draft: Draft) -> None:
        containers, main = containers_of(draft.pod), draft.main
        if main is None:
            if containers:
                name = quoted(draft.annotations.get(keys.MAIN_CONTAINER))
                draft.warn(f"{keys.MAIN_CONTAINER} is {name}, but no container is; no bandwidth is allocated")
            return
        name = main.get("name", "")
        for other in containers + containers_of(draft.pod, "initContainers"):
            if other is not main and bandwidth_asked(other) is not None and other.get("name", "") != name:
                draft.warn(f"container {quoted(other.get('name'))} asks for bandwidth, but only {quoted(name)} gets it")
        draft.main_matters = draft.main_matters or draft.mbps > 0
        if name and (draft.main_matters or containers[0].get("name") != name):
            draft.set("annotation", keys.MAIN_CONTAINER, name, "Katalyst would take whichever container is first")

    def _class_id(self, draft: Draft) -> tuple[str, str]:
        key = self._class_key
        stated = stated_class_id(draft.annotations, key)
        for matched in reversed(draft.rules):
            class_id = matched.rule.class_id
            if class_id is not None and (matched.rule.force or stated is None):
                if class_id != stated:
                    draft.set("annotation", key, str(class_id), matched.title)  # Where Katalyst reads it.
                return str(class_id), matched.title
        if stated is not None:
            return str(stated), "the pod's own class id"
        return self._classes[draft.level]

    def _shape(self, draft: Draft) -> None:
        for key in keys.SHAPING:
            with suppress(ValueError):
                if 0 < parse_quantity(draft.annotations.get(key)) <= draft.mbps * 10**6:
                    continue  # The pod may limit itself further.
            draft.set("annotation", key, f"{draft.mbps}M", "for the CNI plug-in to enforce")
