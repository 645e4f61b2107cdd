"""Generate a CA, a server certificate for localhost and the scheduler's client certificate, for development."""

import os
from datetime import UTC, datetime
from pathlib import Path

from webhook.cli.options import Parser
from webhook.domain.errors import BadInput, HostError
from webhook.pki.issue import renew

_FILES = ("ca.crt", "tls.crt", "tls.key", "client.crt", "client.key")


def add_arguments(parser: Parser) -> None:
    parser.add_argument("action", choices=["generate"])
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="Where to write the five files.")
    parser.add_argument(
        "--host", dest="hosts", action="append", default=[], help="Another name or address. Repeatable."
    )
    parser.add_argument("--force", action="store_true", help="Replace files that exist.")


def run(action: str, out: Path, hosts: list[str], force: bool) -> int:
    try:
        files = renew({}, ["localhost", "127.0.0.1", "::1", *hosts], datetime.now(UTC))
    except ValueError as error:
        raise BadInput(f"--host: {error}") from None
    try:
        if not force and (present := [name for name in _FILES if (out / name).exists()]):
            raise BadInput(f"{out / present[0]} exists; give --force to replace it")
        out.mkdir(parents=True, exist_ok=True)
        for name in _FILES:
            (out / name).unlink(missing_ok=True)
            mode = 0o600 if name.endswith(".key") else 0o644
            with open(os.open(out / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(files[name])
    except OSError as error:
        raise HostError(f"{error.filename}: {error.strerror}") from None
    return 0
