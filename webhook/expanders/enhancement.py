"""Stage: QoS enhancements. The pod's own values, then rules, plug-ins and defaults."""

from collections.abc import Mapping

import orjson

from webhook.cluster.reader import ClusterReader
from webhook.config.model import Config
from webhook.domain import enhancements
from webhook.domain.enhancements import ANNOTATIONS, FAMILIES, Values
from webhook.domain.qos import DEDICATED, SYSTEM
from webhook.expanders.api import EnhancementExpander
from webhook.expanders.mutation import PodMutation
from webhook.expanders.plugins import LoadedPlugin


def _validate(values: object) -> str | None:
    return enhancements.validate(values) if isinstance(values, Mapping) else "it gave no map"


def _as_text(values: Values) -> str:
    return orjson.dumps(values, option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS).decode()


def _is_forbidden(mutation: PodMutation, values: Values) -> bool:
    """Tenants write the labels that rules match, so guards also apply to rules."""
    may_be_top = "oom_priority" in values and not mutation.guards.allows_level(SYSTEM)
    return may_be_top and enhancements.has_top_oom_priority(_as_text(values))


class EnhancementStage:
    name = "qos-enhancements"

    def __init__(self, config: Config, plugins: list[LoadedPlugin]) -> None:
        self._aliases = config.qos.aliases
        self._defaults = config.qos.enhancement_defaults
        self._plugins = [plugin for plugin in plugins if isinstance(plugin.expander, EnhancementExpander)]
        self._keys = frozenset([*ANNOTATIONS.values(), *(key for keys in self._aliases.values() for key in keys)])

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if not mutation.in_scope or mutation.opted_out:
            return
        effective: Values = {}
        has_rules = mutation.rules and any(matched.rule.enhancements for matched in mutation.rules)
        if has_rules or self._plugins or self._defaults or not self._keys.isdisjoint(mutation.annotations):
            effective = self._expand(mutation)
        if mutation.level == DEDICATED and effective.get("numa_binding") != "true":
            mutation.warn(
                f'{DEDICATED} needs numa_binding "true" in {ANNOTATIONS["memory"]}, or Katalyst fails the pod'
            )

    def _expand(self, mutation: PodMutation) -> Values:
        stated = {family: self._stated(mutation, family) for family in FAMILIES}
        result = {family: dict(values) for family, values in stated.items()}
        sources: dict[str, list[str]] = {family: [] for family in FAMILIES}
        own = enhancements.flatten(stated)
        for matched in mutation.rules:
            for family, values in matched.rule.enhancements.items():
                wanted = {name: value for name, value in values.items() if matched.rule.force or name not in own}
                result[family] |= wanted
                sources[family] += [matched.title] * bool(wanted)
        for name in FAMILIES:
            for plugin in self._plugins:
                if (new := plugin.override(mutation, (name, dict(result[name])), _validate)) is not None:
                    result[name] = dict(new)
                    sources[name].append(plugin.title)
            mutation.warnings += enhancements.warnings(mutation.level, name, result[name])
        present = enhancements.flatten(result)
        for family, values in self._defaults.items():
            absent = {name: value for name, value in values.items() if name not in present}
            result[family] |= absent
            sources[family] += ["the defaults"] * bool(absent)
        for name in FAMILIES:
            source = ", ".join(sources[name])
            if result[name] != stated[name] and _is_forbidden(mutation, result[name]):
                mutation.warn(f"{source} would set oom_priority 300, but that is allowed only where {SYSTEM} is")
                del result[name]["oom_priority"]
                result[name] |= {key: value for key, value in stated[name].items() if key == "oom_priority"}
            if result[name] != stated[name]:  # An annotation that needs no change is not reformatted.
                mutation.annotate(ANNOTATIONS[name], _as_text(result[name]), source)
        return enhancements.flatten(result)

    def _stated(self, mutation: PodMutation, family: str) -> Values:
        key = enhancements.source(mutation.annotations, family, self._aliases[family])
        return enhancements.parse(key, mutation.annotations[key]) if key else {}
