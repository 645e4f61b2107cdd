"""Reads JSON documents from a stream, and hands over each member of a document's `items` as soon as it is read."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from webhook.files.yaml_reader import TakeItem

_CHUNK = 2**20
_SPACE = re.compile(r"[ \t\r\n]*")
Decode = Callable[[str, int], tuple[Any, int]]  # Gives the value that starts there, and its end.


class JsonStream:
    """Raises json.JSONDecodeError, which does not say where in the file the error is."""

    def __init__(self, source: TextIO, decode: Decode, take_item: TakeItem) -> None:
        self._source, self._decode, self._take_item = source, decode, take_item
        self._text, self._position = "", 0
        self._line, self._counted = 1, 0  # The line at that position in the text.

    def documents(self) -> Iterator[tuple[int, Any]]:
        while first := self._peek():
            line = self._current_line()
            yield line, self._items(line) if first == "[" else self._document(line)

    def _current_line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._position)
        self._counted = self._position
        return self._line

    def _read_more(self) -> bool:
        """At least as much as is held, so that a large value is not decoded again and again."""
        self._current_line()
        rest = self._text[self._position :]
        self._text, self._position, self._counted = rest + self._source.read(max(_CHUNK, len(rest))), 0, 0
        return len(self._text) > len(rest)

    def _peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space
            self._position = space.end()
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _take(self, expected: str) -> str:
        if not (found := self._peek()) or found not in expected:
            raise json.JSONDecodeError(f"expected one of {expected}", "", 0)
        self._position += 1
        return found

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = self._decode(self._text, self._position)
                if end < len(self._text):  # A number at the end of the text may go on.
                    self._position = end
                    return value
            except json.JSONDecodeError:
                pass
            if not self._read_more():
                raise json.JSONDecodeError("the text ends within a value", "", 0)

    def _members(self, brackets: str) -> Iterator[int]:
        """The caller reads one member at each step."""
        self._take(brackets[0])
        index, has_more = 0, self._peek() != brackets[1] or not self._take(brackets[1])
        while has_more:
            yield index
            index, has_more = index + 1, self._take("," + brackets[1]) == ","

    def _items(self, line: int) -> list[Any]:
        members = ((index, self._value()) for index in self._members("[]"))
        return [each for index, each in members if not self._take_item(line, index, each)]

    def _document(self, line: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for _ in self._members("{}"):
            if not isinstance(key := self._value(), str) or key in found:
                raise json.JSONDecodeError("a key is repeated, or is not text", "", 0)
            self._take(":")
            found[key] = self._items(line) if key == "items" and self._peek() == "[" else self._value()
        return found
