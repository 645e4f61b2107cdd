"""The edits that a pod got when it was created, and how they differ from those that it would get now."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from webhook.admission.record import StoredEdit, digest_of, undo_edits
from webhook.domain import keys, nic_labels, schemas
from webhook.domain.objects import Json, dig
from webhook.expanders.fields import BY_STORED_NAME, MapField, WritableField, stored_name
from webhook.expanders.mutation import Action, Edit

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


def _depends_on_the_nodes(edit: Edit) -> bool:
    """Whether the edit follows from the holds and NICs of the moment, and not from the config."""
    if edit.field is WritableField.GATE:
        return True
    preference = dig(edit.value, "preference") or {}
    if preference.get("matchFields") or dig(preference, "matchExpressions", 0, "key") in (keys.HOSTNAME, keys.KEPT):
        return True
    expressions = dig(edit.value, "matchExpressions") or [edit.value]
    return any(dig(each, "key") in nic_labels.KEYS for each in expressions)


def new_edits(pod: schemas.Pod, edits: Sequence[Edit]) -> list[Edit]:
    """Those of `edits` that the pod did not get."""
    had = {(each.field, each.target, each.key, each.digest) for each in undo_edits(pod).edits}
    return [
        edit
        for edit in edits
        if not _depends_on_the_nodes(edit) and (edit.field, edit.target, edit.key, digest_of(edit.value)) not in had
    ]


def edits_no_longer_made(pod: schemas.Pod, edits: Sequence[Edit], why: str) -> list[Edit]:
    def place(edit: Edit) -> tuple[object, ...]:
        return edit.field, edit.target, edit.key if edit.action in (Action.SET, Action.UNSET) else digest_of(edit.value)

    made = set(map(place, edits))
    return [edit for edit in recorded_edits(pod, why) if place(edit) not in made and not _depends_on_the_nodes(edit)]


def _brief(value: Any) -> str:
    """An affinity term in a few words; anything else as it is."""
    match value:
        case {"key": key, "operator": operator} if "effect" not in value and "value" not in value:
            return " ".join([key, operator, ",".join(value.get("values") or ())]).strip()
        case {"weight": weight}:
            return f"{_brief(value.get('preference') or value.get('podAffinityTerm'))} (weight {weight})"
        case {"name": str(name)}:
            return name
        case {"labelSelector": selector}:
            return _brief(selector) + ", in any namespace" * ("namespaceSelector" in value)
        case {"matchExpressions": _} | {"matchFields": _}:
            return " and ".join(_brief(item) for part in value.values() for item in part)
    return value if isinstance(value, str) else json.dumps(value)


def describe_change(change: Json) -> str:
    field = BY_STORED_NAME[change["field"].partition(":")[0]]
    if isinstance(field.layout, MapField):
        return f"{field} {change['key']} " + (f"= {change['value']}" if change["action"] == Action.SET else "removed")
    verb = {Action.ADD: "", Action.WIDEN: " widened", Action.DROP: " dropped"}[change["action"]]
    return f"{field.layout.title or field}{verb}: {_brief(change['value'])}"
