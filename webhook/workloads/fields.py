"""Typed reading of a manifest's fields. Each function raises BadInput, naming the field."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import Field

from webhook.domain import schemas
from webhook.domain.errors import BadInput, quoted
from webhook.domain.json_edits import Path
from webhook.domain.objects import Json
from webhook.domain.quantity import parse_quantity

T = TypeVar("T")
_Count = Annotated[int, Field(ge=0, lt=2**31)]


def read(obj: Json, path: Path, schema: Any, default: T) -> T:
    value: Any = obj
    for depth, step in enumerate(path):
        if isinstance(step, str):
            value = schemas.parse(dict[str, Any], value, schemas.field_name(path[:depth])).get(step)
        else:
            value = value[step]
        if value is None:
            return default
    checked: T = schemas.parse(schema, value, schemas.field_name(path))
    return checked


def count(obj: Json, *path: str | int, default: T) -> int | T:
    return read(obj, path, _Count, default)


def text(obj: Json, *path: str | int) -> str:
    return read(obj, path, str, "")


def flag(obj: Json, *path: str | int) -> bool:
    return read(obj, path, bool, False)


def section(obj: Json, *path: str | int) -> Json:
    return read(obj, path, dict[str, Any], {})


def strings(obj: Json, *path: str | int) -> dict[str, str]:
    return read(obj, path, schemas.Strings, {})


def maps(obj: Json, *path: str | int) -> list[Json]:
    return read(obj, path, list[dict[str, Any]], [])


def paths(obj: Json, *path: str | int) -> list[Path]:
    """The path of each item of a list."""
    return [(*path, index) for index in range(len(maps(obj, *path)))]


def count_or_percent(obj: Json, *path: str | int, default: int | str) -> int | str:
    value = read(obj, path, object, default)
    if (type(value) is int and value >= 0) or (isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}%", value)):
        return value
    raise BadInput(f"{schemas.field_name(path)}: must be a number or a percentage, not {quoted(value)}")


def amount(value: object, path: Path) -> int:
    """A quantity in whole units. One that is left out is 0."""
    try:
        return parse_quantity(0 if value is None else value)
    except ValueError as error:
        raise BadInput(f"{schemas.field_name(path)}: {error}") from None
