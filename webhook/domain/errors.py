"""The two ways in which Berth says no, and how users' text appears in a message."""

import difflib
import json
from collections.abc import Iterable

_QUOTE_LIMIT = 80


class BadInput(Exception):
    """A file, flag or request that cannot be understood."""


class Refusal(Exception):
    """A well-formed object that Berth will not admit. `code` comes from a small fixed set."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


def quoted(value: object) -> str:
    """Show a user's value on one line, cut short, with no character that a terminal would obey."""
    text = json.dumps(value, default=str)
    return text if len(text) <= _QUOTE_LIMIT else text[:_QUOTE_LIMIT] + "..."


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def suggestion(word: str, options: Iterable[str]) -> str:
    """A clause that offers the nearest right spelling, or nothing."""
    by_lower = {option.lower(): option for option in options}
    close = difflib.get_close_matches(word[:_QUOTE_LIMIT].strip().lower(), by_lower, n=1)
    return f" (did you mean {by_lower[close[0]]}?)" if close else ""


def not_one_of(value: str, options: Iterable[str]) -> str:
    allowed = list(options)
    return f"{quoted(value)}{suggestion(value, allowed)}; allowed: {', '.join(allowed)}"
