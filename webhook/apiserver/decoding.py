"""Decodes what the API server sends.

It stores managedFields without checking them, so one pod can put invalid UTF-8, half a surrogate pair or ten thousand
levels of nesting into every listing. That must not make the other objects unreadable.
"""

import gc
import json
import re
from collections.abc import Callable
from typing import Any, Literal, TypedDict, cast

import msgspec
import orjson

from webhook.apiserver.errors import ApiError
from webhook.domain import schemas
from webhook.domain.objects import Json

Decoder = Callable[[bytes | bytearray], Any]

_MAX_DEPTH = 200
_STRINGS_AND_BRACKETS = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')


class _PodEvent(TypedDict):
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: schemas.Pod


class _PodPage(TypedDict):
    metadata: Any
    items: list[schemas.Pod] | None


# These build only the fields that Berth reads, in a third of the time.
POD_EVENT: Decoder = msgspec.json.Decoder(_PodEvent).decode
POD_PAGE: Decoder = msgspec.json.Decoder(_PodPage).decode


def decode(data: bytes | bytearray, decoder: Decoder = orjson.loads) -> Json:
    try:
        return cast(Json, decoder(data))
    except (ValueError, RecursionError):
        try:
            return cast(Json, json.loads(_without_deep_values(data.decode(errors="replace"))))
        except ValueError as error:
            raise ApiError(0, f"the API server's response is not JSON: {error}") from None


def parse_page(data: bytes | bytearray, decoder: Decoder = orjson.loads) -> Json:
    """Parse with the garbage collector off.

    Otherwise large pages trigger full collections. With 15,000 workers, parsing then takes three times as long.
    """
    gc.disable()
    try:
        return decode(data, decoder)
    finally:
        gc.enable()


def _without_deep_values(text: str) -> str:
    """Replace what is nested more deeply than anything that Berth reads with null."""
    kept, start, depth = [], 0, 0
    for token in _STRINGS_AND_BRACKETS.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == _MAX_DEPTH:
                kept.append(text[start : token.start()] + "null")
                start = len(text)
        elif token[0] in ("]", "}"):
            if depth == _MAX_DEPTH:
                start = token.end()
            depth -= 1
    return "".join(kept) + text[start:]
