"""berth certs generate, and berth scheduler-config"""

import os
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from webhook.cli.options import option, write
from webhook.config.load import Source
from webhook.domain import keys
from webhook.domain.errors import BadInput, quoted
from webhook.files.documents import to_yaml
from webhook.scheduling import scheduler_config as wiring

_FILES = ("ca.crt", "tls.crt", "tls.key", "client.crt", "client.key")


class Route(StrEnum):
    SCHEDULER_NAME = "schedulerName"
    RESOURCE = "resource"


def generate(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="Where to write the five files.")],
    hosts: Annotated[list[str] | None, typer.Option("--host", help="A further name or address. Repeatable.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that are there.")] = False,
) -> None:
    """Make a CA, a server certificate for localhost, and the scheduler's client certificate."""
    from webhook.pki.issue import renew

    try:
        files = renew({}, ["localhost", "127.0.0.1", "::1", *(hosts or ())], datetime.now(UTC))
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
        raise BadInput(f"{error.filename}: {error.strerror}") from None


def scheduler_config(
    source: Source,
    url: Annotated[str, option("--url", "The extender's address, such as https://berth.berth-system.svc:8444.")],
    cert_dir: Annotated[Path, option("--cert-dir", "Where the scheduler finds ca.crt, client.crt and client.key.")],
    kubeconfig: Annotated[Path | None, option("--kubeconfig", "The scheduler's own, if it runs outside a pod.")] = None,
    scheduler_name: Annotated[
        str | None, option("--scheduler-name", "The profile's name. Default: by the route.")
    ] = None,
    route: Annotated[Route | None, option("--route", "Default: placement.route.")] = None,
) -> None:
    """Print a KubeSchedulerConfiguration that calls Berth."""
    placement = source.load().placement
    chosen = route or placement.route
    if chosen == "none":
        raise BadInput("placement.route is none, so no scheduler calls Berth; give --route")
    try:
        usable = urlsplit(url).scheme == "https" and urlsplit(url).hostname and urlsplit(url).port != 0
    except ValueError:
        usable = False
    if not usable:
        raise BadInput(f"--url is {quoted(url)}; allowed: https://HOST:PORT")
    name = scheduler_name or (keys.DEFAULT_SCHEDULER if chosen == "resource" else placement.scheduler_name)
    write(
        to_yaml(wiring.scheduler_config(url, cert_dir.absolute(), chosen, name, kubeconfig and kubeconfig.absolute()))
    )
