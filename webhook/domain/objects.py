"""Reading Kubernetes objects as plain JSON."""

from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]
# Accepts plain JSON and the TypedDicts of schemas.py alike.
ReadOnlyJson = Mapping[str, Any]


def dig(node: Any, *path: str | int) -> Any:
    """The value at `path`, or None if any step is missing or of another type."""
    try:
        for step in path:
            node = node[step]
    except (LookupError, TypeError):
        return None
    return node


def labels_of(obj: ReadOnlyJson) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("labels") or {}


def annotations_of(obj: ReadOnlyJson) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("annotations") or {}


def pod_uid(meta: ReadOnlyJson) -> str:
    """A pod in a hand-written snapshot may have no UID."""
    return meta.get("uid") or f"{meta.get('namespace') or 'default'}/{meta.get('name') or ''}"


def is_finished(obj: ReadOnlyJson) -> bool:
    return dig(obj, "status", "phase") in ("Succeeded", "Failed")


def is_ready(obj: ReadOnlyJson) -> bool:
    conditions = dig(obj, "status", "conditions") or ()
    return any(item.get("type") == "Ready" and item.get("status") == "True" for item in conditions)


def scheduler_message(obj: ReadOnlyJson) -> str:
    """The message of the pod's PodScheduled condition."""
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return next((item.get("message") or "" for item in conditions if item.get("type") == "PodScheduled"), "")


def has_failed_before(obj: ReadOnlyJson) -> bool:
    """Whether a scheduler has tried the pod. The condition of a pod that had a scheduling gate does not mean that."""
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return any(
        item.get("type") == "PodScheduled" and item.get("message") and item.get("reason") != "SchedulingGated"
        for item in conditions
    )


def binding_has_failed(obj: ReadOnlyJson) -> bool:
    """Whether the scheduler's last attempt found a node, but could not bind the pod or its volumes there."""
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return any((item.get("type"), item.get("reason")) == ("PodScheduled", "SchedulerError") for item in conditions)


def includes(have: ReadOnlyJson, want: ReadOnlyJson) -> bool:
    """Whether `have` contains every key of `want`, with the same value."""
    return want.items() <= have.items()


MAX_ANNOTATION_BYTES = 256 * 1024


def annotation_bytes(annotations: Mapping[str, str | None]) -> int:
    """The size that the API server compares with MAX_ANNOTATION_BYTES."""
    return len("".join([*annotations, *filter(None, annotations.values())]).encode(errors="replace"))


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def controller_of(obj: ReadOnlyJson) -> Json | None:
    """The owner reference of the object's controller."""
    return next((each for each in dig(obj, "metadata", "ownerReferences") or () if each.get("controller")), None)
