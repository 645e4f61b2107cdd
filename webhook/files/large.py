"""Reads files that may be far larger than what is kept of them, such as the snapshot of a large cluster."""

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from webhook.domain.objects import Json
from webhook.files.documents import Document, Warn, display_name, json_decoder
from webhook.files.json_stream import JsonStream
from webhook.files.objects import objects_in
from webhook.files.yaml_reader import SyntaxFault, YamlReader

LARGE_BYTES = 2**20


def pack(obj: Json) -> bytes:
    """The object in a small part of the memory that its dictionaries take."""
    return zlib.compress(orjson.dumps(obj), 1)


def unpack(data: bytes) -> Json:
    obj: Json = orjson.loads(zlib.decompress(data))
    return obj


def is_large(path: str) -> bool:
    file = Path(path)
    return file.is_file() and file.stat().st_size > LARGE_BYTES


def stream_objects(path: str, warn: Warn, take: Callable[[Document], None]) -> bool:
    """Call `take` with each object as soon as it is read, without holding the file's text or a whole List.

    Returns False at a syntax error. Only `read_objects`, which has the text, can say what caused that.
    """
    name = display_name(path)

    def take_item(line: int, index: int, item: Any) -> bool:
        if has_kind := isinstance(item, dict) and "kind" in item:  # Otherwise it takes its kind from the List's.
            for found in objects_in(Document(f"{name}: line {line}, item {index + 1}", item)):
                take(found)
        return has_kind

    with suppress(SyntaxFault, json.JSONDecodeError, UnicodeError, OSError):
        with open(path, "rb") as start:
            encoding = json.detect_encoding(start.read(4))
        with open(path, encoding=encoding) as text:
            is_json = text.read(1024).lstrip().startswith(("{", "["))
            text.seek(0)
            reader = (
                JsonStream(text, json_decoder(lambda: 0, None), take_item)
                if is_json
                else YamlReader(text, lambda fault: warn(f"{name}: {fault}"), take_item)
            )
            for line, value in reader.documents():
                for found in objects_in(Document(f"{name}: line {line}", value), warn) if value is not None else ():
                    take(found)
        return True
    return False
