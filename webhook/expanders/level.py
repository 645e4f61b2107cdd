"""Stage: the QoS level. It also settles whether a pod is ours, since a matching rule makes it so."""

from collections.abc import Iterator

from webhook.cluster.facts import Facts
from webhook.config.model import Config
from webhook.domain import keys, qos
from webhook.domain.containers import bandwidth_asked, containers_of
from webhook.domain.errors import not_one_of
from webhook.expanders import guards
from webhook.expanders.api import LevelExpander
from webhook.expanders.draft import Draft
from webhook.expanders.plugins import Loaded
from webhook.expanders.rules import Rules


def katalyst_keys(config: Config) -> frozenset[str]:
    """Annotations that mean something to Katalyst here, though they may lack its prefix."""
    aliases = (alias for family in config.qos.aliases.values() for alias in family)
    network = config.network
    return frozenset([*config.qos.levels.keys, *aliases, network.net_class_annotation_key, *network.result_keys])


def _fault_in(level: object) -> str | None:
    return None if level in qos.LEVELS else f"it gave the level {not_one_of(str(level), qos.LEVELS)}"


class LevelStage:
    name = "qos-level"

    def __init__(self, config: Config, plugins: list[Loaded]) -> None:
        self._config = config
        self._levels = config.qos.levels
        self._keys = katalyst_keys(config)
        self._has_rules, self._write_default = bool(config.qos.rules), config.qos.write_default
        self._rules = Rules(config.qos.rules)
        self._plugins = [plugin for plugin in plugins if isinstance(plugin.expander, LevelExpander)]

    def __call__(self, draft: Draft, facts: Facts) -> None:
        annotations = draft.annotations
        if claimed := self._levels.claimed(annotations):
            draft.refusals += guards.levels(self._config, draft.namespace, claimed)
        if self._has_rules and not draft.opted_out:
            draft.rules = self._rules.matching(draft, facts)
        draft.ours = draft.ours or bool(draft.rules) or self._asks_for_us(draft, facts)
        if not draft.ours:
            return
        if draft.opted_out:
            draft.level = self._levels.effective(annotations)
            return
        stated = self._levels.stated(annotations)
        draft.level = stated or qos.SHARED
        source, forced = "the pod's own annotations" if stated else "", False
        for level, why, force in self._proposals(draft):
            if force or not stated:
                if obstacle := self._obstacle(draft, level, force):
                    draft.warn(f"{why} would set {level}, but {obstacle}")
                else:
                    draft.level, source, forced = level, why, force
        if forced:
            for key in self._levels.obstacles(draft.level, annotations):
                if key != keys.LEVEL:
                    draft.remove_annotation(key, f"it conflicts with {source}")
        if source or self._write_default:
            draft.set("annotation", keys.LEVEL, draft.level, source or "the default level")

    def _asks_for_us(self, draft: Draft, facts: Facts) -> bool:
        containers = containers_of(draft.pod) + containers_of(draft.pod, "initContainers")
        return (
            draft.inject == "true"
            or any(key in self._keys or key.partition("/")[0].endswith(keys.KATALYST[:-1]) for key in draft.annotations)
            or any(bandwidth_asked(container) is not None for container in containers)
            or facts.namespace_labels(draft.namespace).get(keys.INJECT) == "true"
        )

    def _proposals(self, draft: Draft) -> Iterator[tuple[str, str, bool]]:
        """Each level on offer, its source, and whether it overrides the pod. Plug-ins see the level so far."""
        if draft.service_level:
            yield draft.service_level, f"profile {draft.service or 'global'}", False
        for matched in draft.rules:
            if matched.rule.level:
                yield matched.rule.level, matched.title, matched.rule.force
        for plugin in self._plugins:
            if level := plugin.override(draft, (draft.level,), _fault_in):
                yield qos.LEVELS[qos.LEVELS.index(level)], plugin.title, True

    def _obstacle(self, draft: Draft, level: str, force: bool) -> str | None:
        # Tenants write the labels that rules match, so a guard binds rules too.
        if not self._config.qos.allows(level, draft.namespace):
            return "qos.allowedNamespaces forbids that here"
        if not force and (conflicting := self._levels.obstacles(level, draft.annotations)):
            return f"annotation {conflicting[0]} conflicts with that"
        return None
