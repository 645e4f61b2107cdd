"""A pod on its way through the chain: the result so far, and who changed what, and why."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

from webhook.domain import keys
from webhook.domain.affinity import widened
from webhook.domain.datasets import Mode
from webhook.domain.errors import Refusal
from webhook.domain.qos import SHARED
from webhook.domain.tree import Json, Path, Tree, annotations_of, dig, labels_of
from webhook.expanders import slots

Action = Literal["set", "unset", "add", "widen", "drop"]


class Subject(NamedTuple):
    """A pod or a pod template, with Berth's earlier additions taken off."""

    pod: Json
    namespace: str
    labels: dict[str, str]  # As they arrived: a selector may use one that Berth added, so none goes away.
    owners: list[Json]
    workload: Json | None = None  # The StatefulSet, for a template.
    first_container: str | None = None  # The one that was first when Berth last saw this pod.


@dataclass(slots=True)
class Edit:
    action: Action
    slot: str
    key: str | int | None
    value: Any
    made: int  # As Tree.open counts it.
    before: tuple[Any, ...]  # Empty, or what was there.
    stage: str
    why: str


class Draft:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.namespace = subject.namespace
        self.is_template = subject.workload is not None
        self._tree = Tree(subject.pod)
        self.pod = self._tree.root
        # Shortcuts into the pod, which edits keep current.
        self.labels = labels_of(self.pod)
        self.annotations = annotations_of(self.pod)
        self._open_annotations = False
        self.edits: list[Edit] = []
        self.warnings: list[str] = []
        self.refusals: list[Refusal] = []
        self.stage = ""
        # What the stages learn, for those that follow:
        self.inject = subject.labels.get(keys.INJECT)
        if self.inject is None and subject.workload:
            self.inject = labels_of(subject.workload).get(keys.INJECT)
        self.opted_out = self.inject == "false"
        self.ours = False
        self.service: str | None = None
        self.service_level: str | None = None
        self.main: Json | None = None
        self.main_matters = False
        self.mode: Mode | None = None
        self.level = SHARED
        self.rules: list[Any] = []
        self.mbps = 0

    @property
    def spec(self) -> Json:
        return self.pod.get("spec") or {}

    def items(self, slot: str) -> list[Json]:
        node: Any = self.pod
        for step in slots.LISTS[slot]:
            if not (node := node.get(step)):
                return []
        return cast("list[Json]", node)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def set(self, slot: str, key: str, value: str, why: str) -> None:
        if slot == "annotation":
            if self.annotations.get(key) == value:
                return
            made, entries = self.open_annotations(), self.annotations
        else:
            path = self._path(slot)
            if dig(self.pod, *path, key) == value:
                return
            entries, made = self._tree.open(path)
            if slot == "label":
                self.labels = entries
        before = (entries[key],) if key in entries else ()
        entries[key] = value
        self.edits.append(Edit("set", slot, key, value, made, before, self.stage, why))

    def remove_annotation(self, key: str, why: str) -> None:
        self.open_annotations()
        self.edits.append(Edit("unset", "annotation", key, None, 0, (self.annotations.pop(key),), self.stage, why))

    def add(self, slot: str, item: Json, why: str) -> None:
        items, made = self._tree.open(self._path(slot), list)
        items.append(item)
        self.edits.append(Edit("add", slot, None, item, made, (), self.stage, why))

    def add_once(self, slot: str, item: Json, why: str) -> None:
        if item not in self.items(slot):
            self.add(slot, item, why)

    def widen(self, slot: str, term: Json, why: str) -> None:
        terms, _ = self._tree.open(self._path(slot), list)
        terms[terms.index(term)] = wide = widened(term)
        self.edits.append(Edit("widen", slot, None, wide, 0, (), self.stage, why))

    def drop(self, slot: str, index: int, twin: Json, why: str) -> None:
        """Remove an item that `twin` makes redundant."""
        items, _ = self._tree.open(self._path(slot), list)
        self.edits.append(Edit("drop", slot, index, twin, 0, (items.pop(index),), self.stage, why))

    def open_annotations(self) -> int:
        """Make `annotations` writable. Returns how many levels that made."""
        if self._open_annotations:
            return 0
        self._open_annotations = True
        self.annotations, made = self._tree.open(slots.MAPS["annotation"])
        return made

    def _path(self, slot: str) -> Path:
        path = slots.FIXED.get(slot) or slots.locate(self.pod, slot)
        assert path is not None, slot
        return path
