"""The annotation berth.dev/applied, which records Berth's edits to a pod so that they can be undone.

Format 1 is `{"v": 1, "made": n, "first": name, "edits": [[action, field, key, digest, made, before?], ...]}`, where
`made` is a number of created parents. On a template it also has `"template": true`.
An edit is undone only if the value still has that digest, so a value that
someone has changed since is kept.

The record is untrusted input. It can name only Berth's writable fields, so a forged one can do nothing that the pod's
author could not do directly.
"""

import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import orjson

from webhook.domain import keys, schemas
from webhook.domain.affinity import narrowed
from webhook.domain.errors import BadInput
from webhook.domain.json_edits import JsonEditor, Path
from webhook.domain.objects import Json, annotations_of, dig
from webhook.expanders.fields import BY_STORED_NAME, ListField, MapField, Parent, WritableField, stored_name
from webhook.expanders.mutation import Action, PodMutation

FORMAT = 1
MAX_BYTES = 128 * 1024
# The limit on the work of undoing, in bytes examined. A genuine record needs a small part of it.
_MAX_WORK = 32 * 2**20
_STEP_WORK = 256
_DROPPABLE: dict[WritableField, type] = {
    WritableField.NODE_REQUIRED: schemas.NodeTerm,
    WritableField.NODE_PREFERRED: schemas.NodePreference,
    WritableField.MATCH_EXPRESSIONS: schemas.Expression,
}


class Undone(NamedTuple):
    pod: schemas.Pod
    first_container: str | None = None
    added_labels: tuple[str, ...] = ()
    broken: bool = False  # The record could not be read, so nothing was undone.
    edits: Sequence["StoredEdit"] = ()


class StoredEdit(NamedTuple):
    action: Action
    field: WritableField
    target: str | None
    key: Any
    digest: str
    created_parents: int
    before: list[Any]


_canonical = partial(orjson.dumps, option=orjson.OPT_SORT_KEYS)


def _digest(canonical: bytes) -> str:
    return zlib.crc32(canonical).to_bytes(4).hex()


def digest_of(value: object) -> str:
    return _digest(_canonical(value))


def write_record(mutation: PodMutation) -> int:
    """Annotate the pod with the record of its edits, and return the record's size."""
    edits = [
        (e.action, stored_name(e.field, e.target), e.key, _digest(_canonical(e.value)), e.created_parents, *e.before)
        for e in mutation.edits
    ]
    record: Json = {"v": FORMAT, "edits": edits}
    if created_parents := mutation.open_annotations():
        record["made"] = created_parents
    if mutation.depends_on_main and not mutation.is_template:
        record["first"] = mutation.subject.first_container or dig(mutation.spec, "containers", 0, "name") or ""
    if mutation.is_template:
        record["template"] = True
    text = _canonical(record)
    mutation.annotations[keys.APPLIED] = text.decode()
    return len(text)


def undo_edits(pod: schemas.Pod) -> Undone:
    """The pod without Berth's edits and without the record."""
    text = annotations_of(pod).get(keys.APPLIED)
    if text is None:
        return Undone(pod)
    try:
        return _undo(pod, orjson.loads(text) if len(text) <= MAX_BYTES else None)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError, BadInput):
        return Undone(pod, broken=True)


def _undo(pod: schemas.Pod, record: Any) -> Undone:
    match record:
        case {"v": 1, "edits": list(items)}:
            created_parents, first = record.get("made", 0), record.get("first")
        case _:
            raise BadInput("not a record")
    if not (isinstance(created_parents, int) and isinstance(first, str | None)):
        raise BadInput("not a record")
    edits = [_read_edit(item) for item in items]
    undoer = _Undoer(pod)
    undoer.remove_record(created_parents)
    for edit in reversed(edits):
        undoer.undo(edit)
    labels = tuple(edit.key for edit in edits if edit.field is WritableField.LABEL)
    return Undone(cast("schemas.Pod", undoer.editor.root), first, labels, edits=edits)


def _read_edit(item: Any) -> StoredEdit:
    match item:
        case [str(action), str(name), key, str(digest), int(created_parents), *before]:
            field_name, colon, target = name.partition(":")
            field = BY_STORED_NAME.get(field_name)
            if field and bool(colon) != (field.layout.parent is Parent.POD) and _is_allowed(action, field, key, before):
                return StoredEdit(
                    Action(action), field, target if colon else None, key, digest, created_parents, before
                )
    raise BadInput("not an edit that Berth makes")


def _is_allowed(action: str, field: WritableField, key: Any, before: list[Any]) -> bool:
    match action, field.layout, key, before:
        case Action.SET | Action.UNSET, MapField(values=types), str(), [] | [_]:
            return field.allows_key(key) and all(value is None or isinstance(value, types) for value in before)
        case Action.ADD, ListField(), None, []:
            return True
        case Action.WIDEN, ListField(), None, []:
            return field in (WritableField.ANTI_REQUIRED, WritableField.ANTI_PREFERRED)
        case Action.DROP, ListField(), int(index), [item] if field in _DROPPABLE:
            schemas.parse(_DROPPABLE[field], item)
            return 0 <= index < MAX_BYTES
    return False


class _Undoer:
    def __init__(self, pod: schemas.Pod) -> None:
        self.editor = JsonEditor(pod)
        self._work = 0

    def remove_record(self, created_parents: int) -> None:
        path = WritableField.ANNOTATION.layout.path
        del self.editor.open(path)[0][keys.APPLIED]
        self.editor.remove_empty_parents(path, created_parents)

    def undo(self, edit: StoredEdit) -> None:
        self._spend(len(dig(self.editor.root, "spec", "containers") or ()) * _STEP_WORK)
        if path := edit.field.locate(self.editor.root, edit.target):
            if isinstance(edit.field.layout, MapField):
                self._undo_in_map(path, edit)
            else:
                self._undo_in_list(path, edit)
            self.editor.remove_empty_parents(path, edit.created_parents)

    def _undo_in_map(self, path: Path, edit: StoredEdit) -> None:
        if self._has_digest(dig(self.editor.root, *path, edit.key), edit.digest):
            entries, _ = self.editor.open(path)
            if edit.before:
                entries[edit.key] = edit.before[0]
            else:
                entries.pop(edit.key, None)

    def _undo_in_list(self, path: Path, edit: StoredEdit) -> None:
        items = dig(self.editor.root, *path)
        for index in reversed(range(len(items))) if isinstance(items, list) else ():
            if self._has_digest(items[index], edit.digest):
                items, _ = self.editor.open(path, list)
                if edit.action is Action.ADD:
                    del items[index]
                elif edit.action is Action.WIDEN:
                    items[index] = narrowed(items[index])
                else:
                    items.insert(edit.key, edit.before[0])
                return

    def _has_digest(self, value: Any, digest: str) -> bool:
        self._spend(len(canonical := _canonical(value)) + _STEP_WORK)
        return _digest(canonical) == digest

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise BadInput("too much work")
