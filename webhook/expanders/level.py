"""Stage: the QoS level, from the pod's annotations, its service profile, rules and plug-ins."""

from collections.abc import Iterator

from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain import keys, qos
from webhook.domain.errors import not_one_of
from webhook.expanders.api import LevelExpander
from webhook.expanders.mutation import PodMutation
from webhook.expanders.plugins import LoadedPlugin


def _validate(level: object) -> str | None:
    return None if level in qos.LEVELS else f"it gave the level {not_one_of(str(level), qos.LEVELS)}"


class LevelStage:
    name = "qos-level"

    def __init__(self, config: Config, plugins: list[LoadedPlugin]) -> None:
        self._config = config
        self._levels = config.qos.levels
        self._plugins = [plugin for plugin in plugins if isinstance(plugin.expander, LevelExpander)]

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if not mutation.in_scope:
            return
        annotations, guards = mutation.annotations, mutation.guards
        # A template gets no default from the policy, so that a change of label or policy reaches its next pods.
        default = None if mutation.is_template else guards.default_level
        if matching := self._levels.matching(annotations):
            mutation.refusals += guards.levels(matching)
        mutation.refusals += guards.oom_priority(annotations)
        if mutation.opted_out and not default:
            mutation.level = self._levels.effective(annotations)
            if not matching and not mutation.is_template:
                mutation.refusals += guards.levels([qos.SHARED])
            return
        stated = self._levels.stated(annotations)
        mutation.level = stated or qos.SHARED
        source, forced = "the pod's own annotations" if stated else "", False
        if default and not stated:
            mutation.level, source, forced = default, f"policy {guards.policy_name}", True
            mutation.refusals += guards.levels([default])
        for level, why, force in () if mutation.opted_out else self._proposals(mutation):
            if force or not stated:
                if obstacle := self._obstacle(mutation, level, force):
                    mutation.warn(f"{why} would set {level}, but {obstacle}")
                else:
                    mutation.level, source, forced = level, why, force
        if forced:
            for key in self._levels.conflicts(mutation.level, annotations):
                if key != keys.LEVEL:
                    mutation.remove_annotation(key, f"it conflicts with {source}")
        # The API server would take the default for the pod's own, and refuse it where a guard forbids that.
        may_write_default = guards.policy.levels is None and guards.allows_level(mutation.level)
        if source or (self._config.qos.write_default and may_write_default):
            mutation.annotate(keys.LEVEL, mutation.level, source or "the default level")

    def _proposals(self, mutation: PodMutation) -> Iterator[tuple[str, str, bool]]:
        """Each proposed level, its source, and whether it overrides the pod's own. Plug-ins see the level so far."""
        if mutation.service_level:
            yield mutation.service_level, f"profile {mutation.service or 'global'}", False
        for matched in mutation.rules:
            if matched.rule.level:
                yield matched.rule.level, matched.title, matched.rule.force
        for plugin in self._plugins:
            if level := plugin.override(mutation, (mutation.level,), _validate):
                yield qos.LEVELS[qos.LEVELS.index(level)], plugin.title, True

    def _obstacle(self, mutation: PodMutation, level: str, force: bool) -> str | None:
        # Tenants write the labels that rules match, so guards also apply to rules.
        if not self._config.qos.allows(level, mutation.namespace):
            return "qos.allowedNamespaces forbids that here"
        if not mutation.guards.policy.allows_level(level):
            return f"the policy {mutation.guards.policy_name} forbids that"
        if not force and (conflicting := self._levels.conflicts(level, mutation.annotations)):
            return f"annotation {conflicting[0]} conflicts with that"
        return None
