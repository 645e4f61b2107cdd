"""The one place that turns a file into documents, and documents back into text."""

import json
import math
import re
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import yaml

from webhook.domain.errors import BadInput, printable, quoted
from webhook.domain.objects import Json, ReadOnlyJson
from webhook.files.scalars import resolve, whole
from webhook.files.yaml_reader import MAX_DEPTH, SyntaxFault, YamlReader

Warn = Callable[[str], None]

_SEPARATOR = re.compile(r"^---[ \t]*(?:#.*)?\n", re.MULTILINE)
_MARKER = re.compile(r"^(---|\.\.\.|%|\ufeff)", re.MULTILINE)
# `kubectl cluster-info dump` prints these between its JSON documents.
_LOGS_START = re.compile(r"^==== START logs for (.+ ====)\r?$", re.MULTILINE)
_SPACE = re.compile(r"[ \t\r\n]*")


class Document(NamedTuple):
    where: str
    value: Any
    text: str | None = None  # As it was written, comments included, for a whole YAML document.
    line: int = 0  # Where the file's document starts.
    path: tuple[str | int, ...] = ()  # Within that document, for an item of a List.


def display_name(path: str) -> str:
    return "standard input" if path == "-" else printable(path)


def read_bytes(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise BadInput(f"{display_name(path)}: {error.strerror}") from None


def parse(data: bytes, name: str, warn: Warn | None = None) -> list[Document]:
    """The documents in a file, without the empty ones."""
    try:
        # kubectl reads by lines, so a last line with no line break gets one. That shows in a block scalar.
        text = _decode(data).removesuffix("\n") + "\n"
        text = _without_logs(text)
        found = _parse_text(text, warn and (lambda text: warn(f"{name}: {text}")))
    except SyntaxFault as fault:
        raise BadInput(f"{name}: {fault}") from None
    sources = {} if _looks_like_json(text) else _sources(text, [line for line, _ in found])
    return [
        Document(f"{name}: line {line}", value, sources.get(line), line) for line, value in found if value is not None
    ]


def _without_logs(text: str) -> str:
    """Their line breaks stay. It stops at the first log that has no end, and so reads the text once."""
    parts, position = [], 0
    while (start := _LOGS_START.search(text, position)) and (
        found := text.find(end := f"==== END logs for {start[1]}", start.end())
    ) >= 0:
        parts += [text[position : start.start()], "\n" * text.count("\n", start.start(), found)]
        position = found + len(end)
    return "".join([*parts, text[position:]])


def _sources(text: str, first_lines: list[int]) -> dict[int, str]:
    """Each document's own text, by the line on which its content starts."""
    sources, line = {}, 1
    for part in _SEPARATOR.split(text.replace("\r\n", "\n")):
        end = line + part.count("\n")
        starts = first_lines[bisect_left(first_lines, line) : bisect_left(first_lines, end)]
        if len(starts) == 1 and not _MARKER.search(part):
            sources[starts[0]] = part
        line = end + 1
    return sources


def _looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def _decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise SyntaxFault(line, f"not valid {error.encoding.upper()}; save the file as UTF-8") from None


def _parse_text(text: str, warn: Warn | None) -> list[tuple[int, Any]]:
    if not _looks_like_json(text):
        return list(YamlReader(text, warn).documents())
    try:
        return list(_json_documents(text, warn))
    except json.JSONDecodeError as error:  # YAML in flow style also starts with a bracket, and kubectl reads it.
        try:
            return list(YamlReader(text, warn).documents())
        except SyntaxFault:
            raise SyntaxFault(error.lineno, f"not valid JSON: {error.msg}") from None


def json_decoder(line: Callable[[], int], warn: Warn | None) -> Callable[[str, int], tuple[Any, int]]:
    """Like `raw_decode`, with Berth's limits. `line` gives that of the document, for a fault."""

    def build(pairs: list[tuple[str, Any]]) -> Json:
        if len(result := dict(pairs)) < len(pairs):
            for key in (key for key, count in Counter(key for key, _ in pairs).items() if count > 1):
                fault = SyntaxFault(line(), f"key {quoted(key)} is repeated in the document that starts here")
                if warn is None:
                    raise fault
                warn(f"{fault}; the last one counts")
        return result

    def number(digits: str) -> float:
        if not math.isfinite(float(digits)):
            raise SyntaxFault(line(), f"{quoted(digits)} is not a number that JSON can hold")
        value = resolve(digits)
        return value if isinstance(value, int) else whole(float(digits))

    decoder = json.JSONDecoder(object_pairs_hook=build, parse_float=number, parse_int=number, parse_constant=number)

    def decode(text: str, start: int) -> tuple[Any, int]:
        try:
            value, end = decoder.raw_decode(text, start)
            _check_depth(value)
            orjson.dumps(value)
        except RecursionError:
            raise SyntaxFault(line(), f"nested deeper than {MAX_DEPTH} levels") from None
        except orjson.JSONEncodeError:
            raise SyntaxFault(line(), "a \\u escape stands for half a character (an unpaired surrogate)") from None
        return value, end

    return decode


def _json_documents(text: str, warn: Warn | None) -> Iterator[tuple[int, Any]]:
    line, start, end = 1, 0, 0
    decode = json_decoder(lambda: line, warn)
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        value, end = decode(text, start)
        yield line, value


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        lists = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        if not (level := [child for children in lists for child in children]):
            return
    raise RecursionError


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        # PyYAML would leave "y" and "1e3" bare, and kubectl would read a boolean and a number.
        style = "|" if "\n" in text else None if isinstance(resolve(text), str) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(*values: Any) -> str:
    return str(yaml.dump_all(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**6))


def one_or_list(objects: Sequence[ReadOnlyJson]) -> ReadOnlyJson:
    return objects[0] if len(objects) == 1 else {"apiVersion": "v1", "kind": "List", "items": objects}


def to_json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()
