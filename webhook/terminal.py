"""What a command writes to standard output and standard error."""

import sys

from webhook.domain.errors import printable


def complain(text: str) -> None:
    print(f"berth: {printable(text)}", file=sys.stderr)


def warn(text: str) -> None:
    complain(f"warning: {text}")


def write(text: str) -> None:
    """Write UTF-8 whatever the locale, since the reader is usually another program."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
