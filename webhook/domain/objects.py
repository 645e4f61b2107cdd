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


def includes(have: ReadOnlyJson, want: ReadOnlyJson) -> bool:
    """Whether `have` contains every key of `want`, with the same value."""
    return want.items() <= have.items()


MAX_ANNOTATION_BYTES = 256 * 1024


def annotation_bytes(annotations: Mapping[str, str | None]) -> int:
    """The size that the API server compares with MAX_ANNOTATION_BYTES."""
    return len("".join([*annotations, *filter(None, annotations.values())]).encode(errors="replace"))
