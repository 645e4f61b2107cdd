"""Builds plain JSON values from YAML events, within limits on depth and alias expansion."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from webhook.domain.errors import quoted
from webhook.files.scalars import resolve

MAX_DEPTH = 100
MAX_ALIASED = 10_000_000
_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("int", "float", "bool", "null")}
_TEXT = {"!", _TAG + "str", _TAG + "timestamp"}
_COMMON_CAUSES = (
    (r"^ *\t", "a tab is in the indentation; indent with spaces, not tabs"),
    (r"^```", "a Markdown fence (```) is in the file; remove it"),
    (r"(^ *|:)\xa0", "a no-break space (U+00A0) stands where a plain space belongs"),
    (r"^\ufeff", "a byte-order mark is in the middle of the file, as when files are joined; pass them separately"),
    (r"^\s*//", "// does not start a comment in JSON or YAML"),
)


class SyntaxFault(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _common_cause(text: str, line: int) -> str | None:
    """A mistake that editors and web pages often cause, if there is one in the lines just before an error."""
    near = "\n".join(text.split("\n", line)[max(line - 3, 0) : line])
    return next((cause for pattern, cause in _COMMON_CAUSES if re.search(pattern, near, re.MULTILINE)), None)


class YamlReader:
    """A repeated key is passed to `warn`, and its last value is used, as in kubectl. Without `warn` it is an error."""

    def __init__(self, text: str, warn: Callable[[str], None] | None) -> None:
        self._text = text
        self._warn = warn
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        # Size is roughly in characters of output. Only what aliases add counts towards the limit.
        self._size = self._aliased = self._deepest = 0

    def documents(self) -> Iterator[tuple[int, Any]]:
        try:
            self._next = yaml.CSafeLoader(self._text).get_event
            while not isinstance(event := self._next(), yaml.StreamEndEvent):
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors.clear()
                    first = self._next()
                    yield _line(first), self._value(first, 0)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            since = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            raise SyntaxFault(line, f"{_common_cause(self._text, line) or error.problem}{since}") from None
        except yaml.reader.ReaderError as error:
            line = self._text.encode()[: error.position].count(b"\n") + 1
            raise SyntaxFault(line, str(error.reason)) from None

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        self._descend(event, depth)
        size, deepest = self._size, self._deepest
        self._deepest = depth
        self._size += 8
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                value.append(self._value(item, depth + 1))
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return value

    def _descend(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise SyntaxFault(_line(event), f"nested deeper than {MAX_DEPTH} levels")

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise SyntaxFault(_line(event), f"alias {quoted(event.anchor)} has no finished anchor before it")
        value, size, height = self._anchors[event.anchor]
        self._descend(event, depth + height)
        self._deepest = max(self._deepest, depth + height)
        self._size += size
        self._aliased += size
        if self._aliased > MAX_ALIASED:
            raise SyntaxFault(_line(event), f"aliases expand to more than {MAX_ALIASED:,} characters")
        return value

    def _scalar(self, event: Any) -> object:
        if event.tag in _TEXT or (event.tag is None and event.style):
            return event.value
        if event.tag is not None and event.tag not in _TYPED:
            raise SyntaxFault(_line(event), f"tag {quoted(event.tag)} is not supported")
        value = resolve(event.value)
        if isinstance(value, float) and not math.isfinite(value):
            raise SyntaxFault(_line(event), f"{event.value} has no form in JSON; put it in quotes")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        written: set[str] = set()
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._value(event, depth + 1)
            value = self._value(self._next(), depth + 1)
            if key == "<<" and not getattr(event, "style", None):
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise SyntaxFault(_line(event), "<< takes a map, or a list of maps")
                    result.update(merged)
                continue
            if key is None or isinstance(key, dict | list):
                raise SyntaxFault(_line(event), "a key must be text; is this a template that was not rendered?")
            key = key if isinstance(key, str) else str(key).lower()
            if key in written:
                self._repeated(event, key, depth)
            written.add(key)
            result[key] = value
        return result

    def _repeated(self, event: Any, key: str, depth: int) -> None:
        fault = SyntaxFault(_line(event), f"key {quoted(key)} is repeated{'; is a --- missing?' * (depth == 0)}")
        if self._warn is None or depth == 0:
            raise fault
        self._warn(f"{fault}; the last one counts")
