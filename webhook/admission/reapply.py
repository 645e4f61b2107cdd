"""Keeps Berth's edits when an object is sent again as its author wrote it."""

from typing import Any, cast

from webhook.admission.record import undo_edits
from webhook.domain import keys, schemas
from webhook.domain.containers import containers_of, init_containers_of
from webhook.domain.json_edits import JsonEditor, Path
from webhook.domain.objects import Json, annotations_of, dig, labels_of
from webhook.expanders.fields import MapField, Parent, WritableField


def restore_pod_edits(stored: schemas.Pod, pod: schemas.Pod) -> schemas.Pod:
    """Where an update only sets a field back to what its author wrote, keep the stored value.

    `kubectl apply` does that to every list that Berth has added to, and to every value that Berth has replaced.
    """
    if annotations_of(pod).get(keys.APPLIED) != annotations_of(stored).get(keys.APPLIED):
        return pod
    as_written, editor = undo_edits(stored), JsonEditor(pod)
    for edit in as_written.edits:
        in_term = edit.field.layout.parent is Parent.NODE_TERM
        field, target = (WritableField.NODE_REQUIRED, None) if in_term else (edit.field, edit.target)
        located = field.locate(cast("Json", stored), target)
        # Removing a gate is meant, and the API server allows no gate to be put back.
        if located is None or located != field.locate(editor.root, target) or field is WritableField.GATE:
            continue
        path = (*located, edit.key) if isinstance(field.layout, MapField) else located
        sent, written, kept = dig(editor.root, *path), dig(as_written.pod, *path), dig(stored, *path)
        if sent is not None and sent != kept and _is_resent(field, sent, written):
            _put(editor, path, kept)
    return cast("schemas.Pod", editor.root)


def _is_resent(field: WritableField, sent: Any, written: Any) -> bool:
    if field is WritableField.TOLERATION:  # The API server has added tolerations of its own, before and after Berth.
        return all(toleration in (written or ()) for toleration in sent)
    return bool(sent == written)


def _put(editor: JsonEditor, path: Path, value: Any) -> None:
    parent, _ = editor.open(path[:-1])
    if value is None:
        parent.pop(path[-1], None)
    else:
        parent[path[-1]] = value


def can_update_in_place(old: schemas.Pod, new: schemas.Pod) -> bool:
    """Whether two templates differ only in what an Advanced StatefulSet can change without recreating its pods."""

    def fixed_part(template: schemas.Pod) -> Any:
        containers = [
            {key: value for key, value in container.items() if key not in ("image", "resources")}
            for container in containers_of(template)
        ]
        return {
            **(template.get("spec") or {}),
            "containers": containers,
            "initContainers": init_containers_of(template),
        }

    return bool(fixed_part(old) == fixed_part(new))


def carry_over(stored: schemas.Pod, old: schemas.Pod, new: schemas.Pod) -> schemas.Pod:
    """The stored template, with the author's change from `old` to `new` and nothing else."""
    editor = JsonEditor(stored)
    _put(editor, ("spec", "containers"), containers_of(new))
    for part, read in (("labels", labels_of), ("annotations", annotations_of)):
        before, after = read(old), read(new)
        for key in before.keys() | after.keys():
            if before.get(key) != after.get(key):
                _put(editor, ("metadata", part, key), after.get(key))
    return cast("schemas.Pod", editor.root)
