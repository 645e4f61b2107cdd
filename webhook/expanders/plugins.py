"""Loads and runs plug-ins. One that fails is skipped or refuses the pod, as its `onError` says."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from webhook.config.qos import Plugin
from webhook.domain.errors import BadInput, Refusal, printable, quoted, suggestion
from webhook.domain.objects import annotations_of, labels_of
from webhook.expanders.api import EnhancementExpander, LevelExpander, PodContext
from webhook.expanders.mutation import PodMutation

GROUP = "berth.expanders"


class LoadedPlugin(NamedTuple):
    title: str
    expander: Any
    refuses: bool

    def override(self, mutation: PodMutation, arguments: tuple[Any, ...], validate: Callable[[Any], str | None]) -> Any:
        """The plug-in's new value, or None if it changes nothing or was skipped."""
        pod = orjson.loads(orjson.dumps(mutation.pod_for_rules))
        context = PodContext(
            pod=pod,
            namespace=mutation.namespace,
            labels=labels_of(pod),
            annotations=annotations_of(pod),
            level=mutation.level,
            service=mutation.service,
            dataset_mode=mutation.placement.value if mutation.placement else None,
        )
        try:
            value, changed = self.expander.override(*arguments, context)
            fault = validate(value) if changed else None
        except (Exception, SystemExit) as error:
            fault = f"it raised {type(error).__name__}: {quoted(str(error))}"
        if fault is None:
            return value if changed else None
        if self.refuses:
            raise Refusal("expander_failed", f"{self.title}: {fault}")
        mutation.warn(f"{self.title} was skipped: {fault}")
        return None


def load_plugin(index: int, plugin: Plugin, *, entry_points_only: bool = False) -> LoadedPlugin:
    """Importing a module runs its code, so use `entry_points_only` for a config that the user did not give."""
    try:
        found = _find(plugin.name, entry_points_only)
        if not isinstance(found, type) or issubclass(found, LevelExpander) == issubclass(found, EnhancementExpander):
            raise TypeError("it must be a subclass of either LevelExpander or EnhancementExpander")
        expander = found(**plugin.options)
    except (Exception, SystemExit) as error:
        raise BadInput(printable(f"qos.expanders[{index}] ({plugin.name}): {error}")) from None
    return LoadedPlugin(f"plug-in {plugin.name}", expander, plugin.on_error == "refuse")


def _find(name: str, entry_points_only: bool) -> Any:
    from importlib.metadata import entry_points

    module, colon, attribute = name.partition(":")
    if colon:
        if entry_points_only:
            raise LookupError("an import path is loaded only from a config that you give with --config")
        parts = module.split(".")
        if parts[0] in sys.stdlib_module_names or "__main__" in parts:  # Some of these run a program when imported.
            raise LookupError("a plug-in cannot be in Python's standard library, or in a module named __main__")
        return getattr(importlib.import_module(module), attribute)
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        raise LookupError(f"no such entry point in {GROUP}{suggestion(name, installed.names)}, and not module:Class")
    return installed[name].load()
