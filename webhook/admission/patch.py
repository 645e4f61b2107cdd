"""JSON patches (RFC 6902) between an object and an edited copy that shares its untouched branches."""

from typing import Any

from webhook.domain.tree import Json


def patch_between(old: Json, new: Json, prefix: str = "") -> list[Json]:
    operations: list[Json] = []
    _maps(old, new, prefix, operations)
    return operations


def _step(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def _maps(old: Json, new: Json, path: str, operations: list[Json]) -> None:
    added = 0
    for key, value in new.items():
        if key not in old:
            added += 1
            operations.append({"op": "add", "path": _step(path, key), "value": value})
        elif value is not old[key]:
            _values(old[key], value, _step(path, key), operations)
    if len(old) + added > len(new):
        operations += [{"op": "remove", "path": _step(path, key)} for key in old if key not in new]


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
