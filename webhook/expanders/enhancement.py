"""Stage: QoS enhancements. The pod's own values, then rules, plug-ins and defaults."""

from collections.abc import Mapping

import orjson

from webhook.cluster.facts import Facts
from webhook.config.model import Config
from webhook.domain import enhancements
from webhook.domain.enhancements import ANNOTATIONS, FAMILIES, Values
from webhook.domain.qos import DEDICATED
from webhook.expanders.api import EnhancementExpander
from webhook.expanders.draft import Draft
from webhook.expanders.plugins import Loaded


def _fault_in(values: object) -> str | None:
    return enhancements.fault_in(values) if isinstance(values, Mapping) else "it gave no map"


class EnhancementStage:
    name = "qos-enhancements"

    def __init__(self, config: Config, plugins: list[Loaded]) -> None:
        self._aliases = config.qos.aliases
        self._defaults = config.qos.enhancement_defaults
        self._plugins = [plugin for plugin in plugins if isinstance(plugin.expander, EnhancementExpander)]
        self._keys = frozenset([*ANNOTATIONS.values(), *(key for keys in self._aliases.values() for key in keys)])

    def __call__(self, draft: Draft, facts: Facts) -> None:
        if not draft.ours or draft.opted_out:
            return
        effective: Values = {}
        ruled = draft.rules and any(matched.rule.enhancements for matched in draft.rules)
        if ruled or self._plugins or self._defaults or not self._keys.isdisjoint(draft.annotations):
            effective = self._expand(draft)
        if draft.level == DEDICATED and effective.get("numa_binding") != "true":
            draft.warn(f'{DEDICATED} needs numa_binding "true" in {ANNOTATIONS["memory"]}, or Katalyst fails the pod')

    def _expand(self, draft: Draft) -> Values:
        stated = {family: self._stated(draft, family) for family in FAMILIES}
        result = {family: dict(values) for family, values in stated.items()}
        sources: dict[str, list[str]] = {family: [] for family in FAMILIES}
        own = enhancements.flatten(stated)
        for matched in draft.rules:
            for family, values in matched.rule.enhancements.items():
                wanted = {name: value for name, value in values.items() if matched.rule.force or name not in own}
                result[family] |= wanted
                sources[family] += [matched.title] * bool(wanted)
        for name in FAMILIES:
            for plugin in self._plugins:
                if (new := plugin.override(draft, (name, dict(result[name])), _fault_in)) is not None:
                    result[name] = dict(new)
                    sources[name].append(plugin.title)
            draft.warnings += enhancements.doubts(draft.level, name, result[name])
        present = enhancements.flatten(result)
        for family, values in self._defaults.items():
            absent = {name: value for name, value in values.items() if name not in present}
            result[family] |= absent
            sources[family] += ["the defaults"] * bool(absent)
        for name in FAMILIES:
            if result[name] != stated[name]:  # Otherwise the annotation keeps its bytes.
                text = orjson.dumps(result[name], option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS).decode()
                draft.set("annotation", ANNOTATIONS[name], text, ", ".join(sources[name]))
        return enhancements.flatten(result)

    def _stated(self, draft: Draft, family: str) -> Values:
        key = enhancements.source(draft.annotations, family, self._aliases[family])
        return enhancements.parse(key, draft.annotations[key]) if key else {}
