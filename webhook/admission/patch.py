"""JSON patches (RFC 6902) between an object and an edited copy that shares its untouched branches."""

from itertools import compress, repeat
from operator import is_not
from typing import Any

from webhook.domain.tree import Json

_ABSENT = repeat(object())


def patch_between(old: Json, new: Json) -> list[Json]:
    operations: list[Json] = []
    _maps(old, new, "", operations)
    return operations


def _maps(old: Json, new: Json, path: str, operations: list[Json]) -> None:
    size = len(old)
    # The keys whose value is not the very object that it was, picked without a loop in Python.
    for key in compress(new, map(is_not, new.values(), map(old.get, new, _ABSENT))):
        member = f"{path}/{_escape(key)}"
        if key in old:
            _values(old[key], new[key], member, operations)
        else:
            size += 1
            operations.append({"op": "add", "path": member, "value": new[key]})
    if size > len(new):
        operations += [{"op": "remove", "path": f"{path}/{_escape(key)}"} for key in old if key not in new]


def _escape(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def _values(old: Any, new: Any, path: str, operations: list[Json]) -> None:
    if isinstance(old, dict) and isinstance(new, dict):
        _maps(old, new, path, operations)
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, item in enumerate(new):
            if index >= len(old):
                operations.append({"op": "add", "path": f"{path}/-", "value": item})
            elif item is not old[index]:
                _values(old[index], item, f"{path}/{index}", operations)
    elif old != new:
        # "add" also replaces a member, and works on the null that some patch libraries take for absence.
        operations.append({"op": "replace" if old is not None else "add", "path": path, "value": new})
