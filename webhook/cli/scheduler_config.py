"""Print a KubeSchedulerConfiguration that calls Berth."""

import argparse
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from webhook.cli.options import Parser, add_config_options, add_option, config_source
from webhook.config.model import SCHEDULER_REMOVED
from webhook.domain import keys
from webhook.domain.errors import BadInput, quoted
from webhook.extender.scheduler_config import SERVICE, name_in_certificate, scheduler_config
from webhook.files.documents import to_yaml
from webhook.terminal import write


def _route(text: str) -> str:
    if text != "resource":
        cause = SCHEDULER_REMOVED if text == "schedulerName" else "allowed: resource"
        raise argparse.ArgumentTypeError(f"{quoted(text)}: {cause}")
    return text


def add_arguments(parser: Parser) -> None:
    add_option(parser, "--url", "The extender's address, such as https://berth.berth-system.svc:8444.", required=True)
    help_text = "Where the scheduler finds ca.crt, client.crt and client.key."
    add_option(parser, "--cert-dir", help_text, type=Path, required=True, metavar="DIR")
    add_option(parser, "--kubeconfig", "The scheduler's own, if it runs outside a pod.", type=Path, metavar="FILE")
    add_option(parser, "--scheduler-name", "The profile's name.", keys.DEFAULT_SCHEDULER, metavar="NAME")
    help_text = f"The name in Berth's certificate. Default: the URL's host, or {SERVICE} if that is a cluster IP."
    add_option(parser, "--server-name", help_text, metavar="NAME")
    add_option(
        parser, "--route", "The route that uses the extender. There is only one.", type=_route, metavar="resource"
    )
    add_config_options(parser)


def run(
    url: str,
    server_name: str | None,
    cert_dir: Path,
    kubeconfig: Path | None,
    scheduler_name: str,
    route: str | None,
    **config: Any,
) -> int:
    settings = config_source(**config).load()
    if settings.placement.route == "none" and not route:
        raise BadInput("placement.route is none, so no scheduler needs to be configured; give --route resource")
    try:
        usable = urlsplit(url).scheme == "https" and urlsplit(url).hostname and urlsplit(url).port != 0
    except ValueError:
        usable = False
    if not usable:
        raise BadInput(f"--url is {quoted(url)}; allowed: https://HOST:PORT")
    server_name, kubeconfig = server_name or name_in_certificate(url, cert_dir), kubeconfig and kubeconfig.absolute()
    write(
        to_yaml(
            scheduler_config(
                url, server_name, cert_dir.absolute(), scheduler_name, kubeconfig, bool(settings.network.advertise)
            )
        )
    )
    return 0
