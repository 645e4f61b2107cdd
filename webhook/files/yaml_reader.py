"""Builds plain JSON values from YAML events, within limits on depth and alias expansion."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Protocol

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

TakeItem = Callable[[int, int, Any], bool]


class SyntaxFault(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _common_cause(text: str, line: int) -> str | None:
    """A mistake that editors and web pages often cause, if there is one in the lines just before an error."""
    near = "\n".join(text.split("\n", line)[max(line - 3, 0) : line])
    return next((cause for pattern, cause in _COMMON_CAUSES if re.search(pattern, near, re.MULTILINE)), None)


class Stream(Protocol):
    def read(self, size: int) -> str: ...


class YamlReader:
    """A repeated key is passed to `warn`, and its last value is used, as in kubectl. Without `warn` it is an error."""

    def __init__(
        self, source: str | Stream, warn: Callable[[str], None] | None, take_item: TakeItem | None = None
    ) -> None:
        """`take_item` gets each member of a document's `items`, with the document's line and the member's index, as
        soon as that is read. If it returns True, the member is left out of the document."""
        self._source, self._warn, self._take_item = source, warn, take_item
        self._text = source if isinstance(source, str) else ""
        self._document_line = 0
        self._anchors: dict[str, Any] = {}
        # Size is roughly in characters of output. Only what aliases add counts towards the limit.
        self._aliased = 0

    def documents(self) -> Iterator[tuple[int, Any]]:
        try:
            self._next = yaml.CSafeLoader(self._source).get_event  # type: ignore[arg-type]
            while not isinstance(event := self._next(), yaml.StreamEndEvent):
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors.clear()
                    first = self._next()
                    self._document_line = _line(first)
                    yield self._document_line, self._value(first, 0)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            since = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            raise SyntaxFault(line, f"{_common_cause(self._text, line) or error.problem}{since}") from None
        except yaml.reader.ReaderError as error:
            line = self._text.encode()[: error.position].count(b"\n") + 1
            raise SyntaxFault(line, str(error.reason)) from None

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if depth > MAX_DEPTH:
            self._too_deep(event)
        value: Any
        if kind is yaml.ScalarEvent:
            value = self._scalar(event)
        elif kind is yaml.SequenceStartEvent:
            value = list(self._members(depth + 1))
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _members(self, depth: int) -> Iterator[Any]:
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            yield self._value(event, depth)

    @staticmethod
    def _measure(value: Any) -> tuple[int, int]:
        """The value's size, and its height."""
        size, height, level = 0, -1, [value]
        while level:
            size += sum(8 + (len(each) if isinstance(each, str) else 0) for each in level)
            height += 1
            nested = (each for each in level if isinstance(each, dict | list))
            level = [part for each in nested for part in ((*each, *each.values()) if isinstance(each, dict) else each)]
        return size, height

    def _too_deep(self, event: Any) -> None:
        raise SyntaxFault(_line(event), f"nested deeper than {MAX_DEPTH} levels")

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise SyntaxFault(_line(event), f"alias {quoted(event.anchor)} has no finished anchor before it")
        size, height = self._measure(value := self._anchors[event.anchor])
        if depth + height > MAX_DEPTH:
            self._too_deep(event)
        self._aliased += size
        if self._aliased > MAX_ALIASED:
            raise SyntaxFault(_line(event), f"aliases expand to more than {MAX_ALIASED:,} characters")
        return value

    def _scalar(self, event: Any) -> object:
        tag = event.tag
        if event.style if tag is None else tag in _TEXT:
            return event.value
        if tag is not None and tag not in _TYPED:
            raise SyntaxFault(_line(event), f"tag {quoted(tag)} is not supported")
        value = resolve(event.value)
        if type(value) is float and not math.isfinite(value):
            raise SyntaxFault(_line(event), f"{event.value} has no form in JSON; put it in quotes")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        written: set[str] = set()
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, start = self._value(event, depth + 1), self._next()
            if depth or key != "items" or not self._take_item or type(start) is not yaml.SequenceStartEvent:
                value = self._value(start, depth + 1)
            else:
                members = enumerate(self._members(2))
                value = [each for index, each in members if not self._take_item(self._document_line, index, each)]
            if key == "<<" and not getattr(event, "style", None):
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise SyntaxFault(_line(event), "<< takes a map, or a list of maps")
                    result.update(merged)
                continue
            if type(key) is not str:
                if key is None or isinstance(key, dict | list):
                    raise SyntaxFault(_line(event), "a key must be text; is this a template that was not rendered?")
                key = str(key).lower()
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
