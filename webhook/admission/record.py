"""The annotation berth.dev/applied: what Berth added to a pod, and how to take it off again.

Format 1 is `{"v": 1, "made": n, "first": name, "edits": [[action, slot, key, digest, made, before?], ...]}`.
An edit is undone only while its value still has that digest; otherwise a person has made it theirs.
The record is untrusted. It can name only Berth's slots, so it does nothing that its author could not do directly.
"""

import zlib
from typing import Any, NamedTuple

import orjson

from webhook.domain import keys, shapes
from webhook.domain.affinity import narrowed
from webhook.domain.containers import containers_of
from webhook.domain.errors import BadInput
from webhook.domain.tree import Json, Path, Tree, annotations_of, dig
from webhook.expanders import slots
from webhook.expanders.draft import Draft

FORMAT = 1
MAX_BYTES = 128 * 1024
# What undoing may cost, in bytes looked at. A genuine record needs a small part of it.
_MAX_WORK = 32 * 2**20
_STEP_WORK = 256
_KEYS = {
    "label": (keys.PLACEMENT, keys.INJECT),
    "spec": ("schedulerName",),
    "container": ("image", "imagePullPolicy"),
    "limits": (keys.ROUTE_RESOURCE,),
    "requests": (keys.ROUTE_RESOURCE,),
}


class Stripped(NamedTuple):
    pod: Json
    first_container: str | None = None
    labels: tuple[str, ...] = ()  # Those that Berth had added.
    broken: bool = False


def _canonical(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _digest(canonical: bytes) -> str:
    return zlib.crc32(canonical).to_bytes(4).hex()


def write_record(draft: Draft) -> int:
    """Put the record of the draft's edits on it, and return its size."""
    edits = [[e.action, e.slot, e.key, _digest(_canonical(e.value)), e.made, *e.before] for e in draft.edits]
    record: Json = {"v": FORMAT, "edits": edits}
    if made := draft.open_annotations():
        record["made"] = made
    if draft.main_matters and not draft.is_template:
        record["first"] = draft.subject.first_container or containers_of(draft.pod)[0].get("name", "")
    text = _canonical(record)
    draft.annotations[keys.APPLIED] = text.decode()
    return len(text)


def strip(pod: Json) -> Stripped:
    """The pod without Berth's additions. A record that cannot be read takes nothing off."""
    text = annotations_of(pod).get(keys.APPLIED)
    if text is None:
        return Stripped(pod)
    try:
        return _strip(pod, orjson.loads(text) if len(text) <= MAX_BYTES else None)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError, BadInput):
        return Stripped(pod, broken=True)


def _strip(pod: Json, record: Any) -> Stripped:
    match record:
        case {"v": 1, "edits": list(edits)}:
            made, first = record.get("made", 0), record.get("first")
        case _:
            raise BadInput("not a record")
    if not (isinstance(made, int) and isinstance(first, str | None) and all(map(_well_formed, edits))):
        raise BadInput("not a record")
    undoing = _Undoing(pod)
    undoing.remove_record(made)
    for action, slot, key, digest, made, *before in reversed(edits):
        if path := undoing.locate(slot):
            if action in ("set", "unset"):
                undoing.entry(path, key, digest, before)
            else:
                undoing.item(path, action, key, digest, before)
            undoing.tree.prune(path, made)
    return Stripped(undoing.tree.root, first, tuple(edit[2] for edit in edits if edit[1] == "label"))


def _well_formed(edit: Any) -> bool:
    match edit:
        case ["set" | "unset", str(slot), str(key), str(), int(), *before] if len(before) < 2:
            kind = slot.partition(":")[0]
            # A limit may have been a number, in a file.
            scalar = (str, type(None), int, float) if kind in ("limits", "requests") else (str, type(None))
            known = slot in ("annotation", "nodeSelector") or key in _KEYS.get(kind, ())
            return known and key != keys.APPLIED and all(isinstance(value, scalar) for value in before)
        case ["add", str(slot), None, str(), int()]:
            return slot in slots.LISTS or slot.partition(":")[0] in slots.TERM_LISTS
        case ["widen", "antiRequired" | "antiPreferred", None, str(), 0]:
            return True
        case ["drop", "nodeRequired", int(index), str(), 0, term]:
            shapes.check(shapes.NodeTerm, term)
            return 0 <= index < MAX_BYTES
    return False


class _Undoing:
    def __init__(self, pod: Json) -> None:
        self.tree = Tree(pod)
        self._work = 0

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise BadInput("too much work")

    def _matches(self, value: Any, digest: str) -> bool:
        self._spend(len(canonical := _canonical(value)) + _STEP_WORK)
        return _digest(canonical) == digest

    def locate(self, slot: str) -> Path | None:
        self._spend(len(containers_of(self.tree.root)) * _STEP_WORK)
        return slots.locate(self.tree.root, slot)

    def remove_record(self, made: int) -> None:
        path = slots.MAPS["annotation"]
        del self.tree.open(path)[0][keys.APPLIED]
        self.tree.prune(path, made)

    def entry(self, path: Path, key: str, digest: str, before: list[Any]) -> None:
        if self._matches(dig(self.tree.root, *path, key), digest):
            entries, _ = self.tree.open(path)
            if before:
                entries[key] = before[0]
            else:
                entries.pop(key, None)

    def item(self, path: Path, action: str, place: int, digest: str, before: list[Any]) -> None:
        items = dig(self.tree.root, *path) or []
        for index in reversed(range(len(items))):
            if self._matches(items[index], digest):
                items, _ = self.tree.open(path, list)
                if action == "add":
                    del items[index]
                elif action == "widen":
                    items[index] = narrowed(items[index])
                else:
                    items.insert(place, before[0])
                return
