"""A pod on its way through the chain: its current state, and the edits that each stage made, with their reasons."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, cast

from webhook.config.qos import Rule
from webhook.domain import keys, schemas
from webhook.domain.affinity import widened
from webhook.domain.datasets import Placement
from webhook.domain.defaults import with_defaults
from webhook.domain.errors import Refusal
from webhook.domain.json_edits import JsonEditor, Path
from webhook.domain.objects import Json, ReadOnlyJson, annotations_of, dig, labels_of
from webhook.domain.qos import SHARED
from webhook.expanders.fields import WritableField
from webhook.expanders.guards import Guards


class Action(StrEnum):
    """The values are stored in berth.dev/applied."""

    SET = "set"  # A key in a map.
    UNSET = "unset"
    ADD = "add"  # An item in a list.
    DROP = "drop"
    WIDEN = "widen"  # Make an anti-affinity term cover all namespaces.


class Subject(NamedTuple):
    """The chain's input: a pod or a pod template, with Berth's earlier edits undone."""

    pod: schemas.Pod
    namespace: str
    labels: dict[str, str]  # As they arrived. Berth never removes a label that it added, since a selector may use it.
    owners: list[schemas.Owner]
    workload: schemas.Workload | None = None  # For a template: its StatefulSet.
    first_container: str | None = None  # The container that was first when Berth last mutated this pod.
    copied_terms: list[Json] | None = None  # The required node terms that it had from a template that Berth mutated.
    from_manifest: bool = False  # The API server has not filled in its defaults.


class MatchedRule(NamedTuple):
    title: str
    rule: Rule


@dataclass(slots=True)
class Edit:
    action: Action
    field: WritableField
    target: str | None  # The container or node term, for a field that is inside one.
    key: str | int | None
    value: Any
    created_parents: int  # See JsonEditor.open.
    before: tuple[Any, ...]  # The previous value, or empty if there was none.
    stage: str
    why: str


class PodMutation:
    guards: Guards  # The chain sets it before the first stage.

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.namespace = subject.namespace
        self.is_template = subject.workload is not None
        self._editor = JsonEditor(subject.pod)
        self.pod = cast("schemas.Pod", self._editor.root)
        self.labels = labels_of(self.pod)
        self.annotations = annotations_of(self.pod)
        self._annotations_are_open = False
        self.edits: list[Edit] = []
        self.warnings: list[str] = []
        self.refusals: list[Refusal] = []
        self.stage = ""
        self.inject = subject.labels.get(keys.INJECT)
        if self.inject is None and subject.workload:
            self.inject = labels_of(subject.workload).get(keys.INJECT)
        self.opted_out = self.inject == "false"
        # Set by one stage, for the later ones to read:
        self.service: str | None = None
        self.service_level: str | None = None
        self.main: schemas.Container | None = None
        self.depends_on_main = False  # An edit would be wrong if another container were later taken for the main one.
        self.placement: Placement | None = None
        self.dataset_has_changed = False  # Its node affinity no longer gives `copied_terms`.
        self.in_scope = False
        self.rules: list[MatchedRule] = []
        self.level = SHARED
        self.mbps = 0

    @property
    def spec(self) -> schemas.PodSpec:
        return self.pod.get("spec") or {}

    @property
    def pod_for_rules(self) -> ReadOnlyJson:
        """What conditions and plug-ins read. It is the same for a manifest as for the pod in a cluster."""
        return with_defaults(self.pod) if self.subject.from_manifest else self.pod

    def items(self, field: WritableField) -> list[Json]:
        node: Any = self.pod
        for step in field.layout.path:
            if not (node := node.get(step)):
                return []
        return cast("list[Json]", node)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def set(self, field: WritableField, key: str, value: str, why: str, target: str | None = None) -> None:
        """For an annotation, use `annotate`."""
        assert field.allows_key(key), f"{field} does not list the key {key}, so the edit could not be undone"
        path = self._locate(field, target)
        if dig(self.pod, *path, key) != value:
            entries, created = self._editor.open(path)
            before = (entries[key],) if key in entries else ()
            entries[key] = value
            self.edits.append(Edit(Action.SET, field, target, key, value, created, before, self.stage, why))
            self.labels = labels_of(self.pod)

    def annotate(self, key: str, value: str, why: str) -> None:
        if self.annotations.get(key) != value:
            created = self.open_annotations()
            before = (self.annotations[key],) if key in self.annotations else ()
            self.annotations[key] = value
            self.edits.append(
                Edit(Action.SET, WritableField.ANNOTATION, None, key, value, created, before, self.stage, why)
            )

    def remove_annotation(self, key: str, why: str) -> None:
        self.open_annotations()
        before = (self.annotations.pop(key),)
        self.edits.append(Edit(Action.UNSET, WritableField.ANNOTATION, None, key, None, 0, before, self.stage, why))

    def add(self, field: WritableField, item: Json, why: str, target: str | None = None) -> None:
        items, created = self._editor.open(self._locate(field, target), list)
        items.append(item)
        self.edits.append(Edit(Action.ADD, field, target, None, item, created, (), self.stage, why))

    def add_once(self, field: WritableField, item: Json, why: str) -> None:
        if item not in self.items(field):
            self.add(field, item, why)

    def widen(self, field: WritableField, term: Json, why: str) -> None:
        terms, _ = self._editor.open(self._locate(field), list)
        terms[terms.index(term)] = wide = widened(term)
        self.edits.append(Edit(Action.WIDEN, field, None, None, wide, 0, (), self.stage, why))

    def drop(self, field: WritableField, index: int, duplicate_of: Json, why: str, target: str | None = None) -> None:
        """Remove an item that another one makes redundant."""
        items, _ = self._editor.open(self._locate(field, target), list)
        before = (items.pop(index),)
        self.edits.append(Edit(Action.DROP, field, target, index, duplicate_of, 0, before, self.stage, why))

    def open_annotations(self) -> int:
        """Make `annotations` writable, and return the number of parents that this created."""
        if self._annotations_are_open:
            return 0
        self._annotations_are_open = True
        self.annotations, created = self._editor.open(WritableField.ANNOTATION.layout.path)
        return created

    def _locate(self, field: WritableField, target: str | None = None) -> Path:
        path = field.layout.path if target is None else field.locate(self._editor.root, target)
        assert path is not None, target
        return path
