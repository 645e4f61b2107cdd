"""Loads plug-ins, and runs them so that a faulty one harms as little as the config asks."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from webhook.config.qos import Plugin
from webhook.domain.errors import BadInput, Refusal, printable, quoted, suggestion
from webhook.domain.tree import annotations_of, labels_of
from webhook.expanders.api import EnhancementExpander, LevelExpander, PodContext
from webhook.expanders.draft import Draft

GROUP = "berth.expanders"


class Loaded(NamedTuple):
    title: str
    expander: Any
    refuses: bool

    def override(self, draft: Draft, arguments: tuple[Any, ...], fault_in: Callable[[Any], str | None]) -> Any:
        """The plug-in's valid new value, or None."""
        pod = orjson.loads(orjson.dumps(draft.pod))
        context = PodContext(
            pod=pod,
            namespace=draft.namespace,
            labels=labels_of(pod),
            annotations=annotations_of(pod),
            level=draft.level,
            service=draft.service,
            dataset_mode=draft.mode.value if draft.mode else None,
        )
        try:
            value, changed = self.expander.override(*arguments, context)
            fault = fault_in(value) if changed else None
        except (Exception, SystemExit) as error:
            fault = f"it raised {type(error).__name__}: {quoted(str(error))}"
        if fault is None:
            return value if changed else None
        if self.refuses:
            raise Refusal("expander_failed", f"{self.title}: {fault}")
        draft.warn(f"{self.title} was skipped: {fault}")
        return None


def load_plugins(plugins: list[Plugin]) -> list[Loaded]:
    return [_load(index, plugin) for index, plugin in enumerate(plugins)]


def _load(index: int, plugin: Plugin) -> Loaded:
    try:
        expander = _find(plugin.name)(**plugin.options)
        if isinstance(expander, LevelExpander) == isinstance(expander, EnhancementExpander):
            raise TypeError("it must be either a LevelExpander or an EnhancementExpander")
    except (Exception, SystemExit) as error:
        raise BadInput(printable(f"qos.expanders[{index}] ({plugin.name}): {error}")) from None
    return Loaded(f"plug-in {plugin.name}", expander, plugin.on_error == "refuse")


def _find(name: str) -> Any:
    from importlib.metadata import entry_points

    module, colon, attribute = name.partition(":")
    if colon:
        return getattr(importlib.import_module(module), attribute)
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        raise LookupError(f"no such entry point in {GROUP}{suggestion(name, installed.names)}, and not module:Class")
    return installed[name].load()
