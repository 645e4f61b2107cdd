"""The edits that a pod got when it was created, and how they differ from those that it would get now."""

from collections.abc import Iterator, Sequence

from webhook.admission.record import StoredEdit, digest_of, undo_edits
from webhook.domain import schemas
from webhook.domain.objects import Json, dig
from webhook.expanders.fields import MapField, stored_name
from webhook.expanders.mutation import Action, Edit
from webhook.expanders.returning import ReturningStage

RECORDED = "recorded"


def change_json(edit: Edit) -> Json:
    field = stored_name(edit.field, edit.target)
    return {
        "stage": edit.stage,
        "why": edit.why,
        "action": edit.action,
        "field": field,
        "key": edit.key,
        "value": edit.value,
    }


def _still_in_place(pod: schemas.Pod, stored: StoredEdit, why: str) -> Iterator[Edit]:
    """The record has only a digest of each value, so look for the value in the pod."""
    container = dig(pod, *stored.field.locate(dict(pod), stored.target) or [""])
    values = [dig(container, stored.key)] if isinstance(stored.field.layout, MapField) else container or []
    for value in values:
        if digest_of(value) == stored.digest:
            yield Edit(stored.action, stored.field, stored.target, stored.key, value, 0, (), RECORDED, why)
            return


def recorded_edits(pod: schemas.Pod, why: str) -> list[Edit]:
    return [edit for stored in undo_edits(pod).edits for edit in _still_in_place(pod, stored, why)]


def new_edits(pod: schemas.Pod, edits: Sequence[Edit]) -> list[Edit]:
    """Those of `edits` that the pod did not get. A preference for a previous node is different each time."""
    had = {(each.field, each.target, each.key, each.digest) for each in undo_edits(pod).edits}
    return [
        edit
        for edit in edits
        if edit.stage != ReturningStage.name and (edit.field, edit.target, edit.key, digest_of(edit.value)) not in had
    ]


def edits_no_longer_made(pod: schemas.Pod, edits: Sequence[Edit], why: str) -> list[Edit]:
    def place(edit: Edit) -> tuple[object, ...]:
        return edit.field, edit.target, edit.key if edit.action in (Action.SET, Action.UNSET) else digest_of(edit.value)

    made = set(map(place, edits))
    return [
        edit
        for edit in recorded_edits(pod, why)
        if place(edit) not in made and not dig(edit.value, "preference", "matchFields")
    ]
