"""JSON patches (RFC 6902) between an object and an edited copy that shares its untouched branches."""

from typing import Any

from webhook.domain.tree import Json


def patch_between(old: Json, new: Json) -> list[Json]:
    operations: list[Json] = []
    _maps(old, new, "", operations)
    return operations


def _maps(old: Json, new: Json, path: str, operations: list[Json]) -> None:
    size = len(old)
    for key, value in new.items():
        if key not in old:
            size += 1
            operations.append({"op": "add", "path": f"{path}/{_escape(key)}", "value": value})
        elif value is not old[key]:
            _values(old[key], value, f"{path}/{_escape(key)}", operations)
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
