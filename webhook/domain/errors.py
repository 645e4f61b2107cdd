"""Berth's errors, and how a user's text is shown in their messages."""

import difflib
import json
from collections.abc import Iterable

_QUOTE_LIMIT = 80


class BerthError(Exception):
    """An expected failure. Its message is shown to the user, without a traceback."""


class BadInput(BerthError):
    """A file, flag or request that cannot be understood."""


class HostError(BerthError):
    """The operating system refused something, such as listening on a port or entering a network namespace."""


class CertificateError(BerthError):
    """Certificates or keys are missing or unusable."""


class Refusal(Exception):
    """A well-formed object that Berth will not admit. `code` comes from a small fixed set."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code


def quoted(value: object) -> str:
    """A user's value as one short line, with control characters escaped."""
    text = json.dumps(value, default=str)
    return text if len(text) <= _QUOTE_LIMIT else text[:_QUOTE_LIMIT] + "..."


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def suggestion(word: str, options: Iterable[str]) -> str:
    """The text " (did you mean X?)" for the closest option, or an empty string if none is close."""
    by_lower = {option.lower(): option for option in options}
    close = difflib.get_close_matches(word[:_QUOTE_LIMIT].strip().lower(), by_lower, n=1)
    return f" (did you mean {by_lower[close[0]]}?)" if close else ""


def not_one_of(value: str, options: Iterable[str]) -> str:
    allowed = list(options)
    return f"{quoted(value)}{suggestion(value, allowed)}; allowed: {', '.join(allowed)}"
