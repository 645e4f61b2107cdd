"""The `qos` section."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self, cast

from pydantic import AfterValidator, Field, field_validator, model_validator

from webhook.config.base import ALL_NAMESPACES, Family, Key, Labels, Level, Namespace, NamespaceOrAll, Section, Uint32
from webhook.domain import enhancements, keys
from webhook.domain.qos import SYSTEM, Levels

MAX_CEL_LENGTH = 4096


def _usable(values: dict[str, str]) -> dict[str, str]:
    if fault := enhancements.validate(values):
        raise ValueError(fault)
    return values


Enhancements = dict[Family, Annotated[dict[str, str], AfterValidator(_usable)]]


class Match(Section):
    namespaces: list[Namespace] | None = Field(None, description="The pod is in one of these namespaces.")
    namespace_labels: Labels = Field({}, description="Its namespace has all of these labels.")
    labels: Labels = Field({}, description="The pod has all of these labels.")
    annotations: dict[Key, str] = Field({}, description="The pod has all of these annotations.")
    priority_classes: list[str] | None = Field(None, description="Its `priorityClassName` is one of these.")
    owner_kinds: list[str] | None = Field(
        None, description="An owner is of one of these kinds. A Deployment's pods belong to a `ReplicaSet`."
    )
    services: list[str] | None = Field(None, description="It belongs to one of these services.")
    dataset_modes: list[Literal["Exclusive", "Shared"]] | None = Field(
        None, description="It is a worker with one of these placements."
    )
    when: str | None = Field(None, max_length=MAX_CEL_LENGTH, description="This CEL expression over `object` is true.")


class Rule(Section):
    name: Annotated[str, Field(max_length=100)] | None = Field(
        None, description="Shown in warnings and by `berth explain`. The default is the rule's number."
    )
    match: Match = Field(default_factory=Match, description="All that is given must hold. Empty matches every pod.")
    when: str | None = Field(None, max_length=MAX_CEL_LENGTH, description="As `match.when`.")
    level: Level | None = Field(None, description="The level to set.")
    enhancements: Enhancements = Field({}, description="Keys to set, by family.")
    class_id: Uint32 | None = Field(None, description="The network class id to set.")
    force: bool = Field(False, description="Also override what the pod states.")


class Plugin(Section):
    name: str = Field(description="An entry point in the group `berth.expanders`, or `module:Class`.")
    options: dict[str, Any] = Field({}, description="Keyword arguments for the class.")
    on_error: Literal["skip", "refuse"] = Field("skip", description="What a failure of the plug-in means for the pod.")


class Qos(Section):
    write_default: bool = Field(True, description="Write `shared_cores` on a pod to which nothing gives a level.")
    level_selectors: dict[Level, dict[Key, str]] = Field(
        {}, description="Further annotations that mean a level, as Katalyst is configured."
    )
    enhancement_aliases: dict[Family, list[Key]] = Field(
        {}, description="Annotations that are read, the first present, if the family's own is absent."
    )
    enhancement_defaults: Enhancements = Field({}, description="Values for keys that are in no family.")
    allowed_namespaces: dict[Level, list[NamespaceOrAll]] = Field(
        {"system_cores": []},
        description='Where each level may be used; `["*"]` is everywhere. A level that is not listed is open to all, '
        "except `system_cores`.",
    )
    class_id_namespaces: list[NamespaceOrAll] = Field(
        [], description='Where a pod may state its own class id; `["*"]` is wherever no policy lists levels.'
    )
    rules: list[Rule] = Field([], description="Applied in order; the last to set a value wins.")
    expanders: list[Plugin] = Field([], description="Plug-ins, run in order after the rules.")

    @field_validator("allowed_namespaces", mode="before")
    @classmethod
    def _system_cores_stays_closed(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {SYSTEM: []} | {level: names for level, names in given.items() if names is not None}

    @model_validator(mode="after")
    def _selectors_are_distinct(self) -> Self:
        pairs = [pair for selector in self.level_selectors.values() for pair in selector.items()]
        for key, value in pairs:
            if key == keys.LEVEL:
                raise ValueError(f"levelSelectors: {key} is always read, and cannot be given another meaning")
            if pairs.count((key, value)) > 1:
                raise ValueError(f"levelSelectors: one value of {key} selects two levels")
        return self

    @cached_property
    def levels(self) -> Levels:
        return Levels({str(level): selector for level, selector in self.level_selectors.items()})

    @cached_property
    def aliases(self) -> dict[str, list[str]]:
        return {family: [] for family in enhancements.FAMILIES} | {
            str(family): aliases for family, aliases in self.enhancement_aliases.items()
        }

    def allows(self, level: str, namespace: str) -> bool:
        allowed = self.allowed_namespaces.get(cast("Level", level))
        return allowed is None or namespace in allowed or ALL_NAMESPACES in allowed or namespace == keys.KUBE_SYSTEM
