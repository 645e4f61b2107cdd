"""Keeps a dictionary of recent things from growing without limit."""

from typing import Any


def drop_oldest(recent: dict[Any, Any], limit: int) -> None:
    """Call this after adding one key."""
    if len(recent) > limit:
        del recent[next(iter(recent))]
