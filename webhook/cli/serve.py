"""Run the webhook and the scheduler extender."""

from pathlib import Path
from typing import Any

import uvloop

from webhook.apiserver.credentials import own_namespace
from webhook.cli import options
from webhook.cli.options import add_option, in_range
from webhook.server.logs import configure_logs
from webhook.server.options import Options
from webhook.server.run import serve


def add_arguments(parser: options.Parser) -> None:
    port: dict[str, Any] = {"type": in_range(int, 0, 65535), "metavar": "PORT"}
    add_option(parser, "--address", "Where to listen. Default: every address.")
    add_option(parser, "--admission-port", "HTTPS, for the webhook.", 8443, **port)
    add_option(parser, "--extender-port", "HTTPS with a client certificate, for the extender.", 8444, **port)
    add_option(parser, "--metrics-port", "HTTP, for probes, /metrics and /status.", 8080, **port)
    add_option(parser, "--namespace", "Where claims are kept; the same for every replica. Default: the pod's own.")
    add_option(parser, "--cert-dir", "Holds ca.crt, tls.crt and tls.key.", type=Path, metavar="DIR")
    add_option(parser, "--cert-secret", "Without --cert-dir: the Secret for Berth's own CA.", "berth-tls")
    add_option(parser, "--service", "The Service for which Berth issues its own certificate.", "berth")
    add_option(parser, "--webhook-configuration", "The MutatingWebhookConfiguration whose caBundle Berth maintains.")
    add_option(parser, "--client-name", "The common name that the extender requires of a client certificate.")
    add_option(parser, "--drain-seconds", "How long to keep serving after SIGTERM.", 5, type=in_range(float, 0))
    add_option(parser, "--log-level", "The lowest level to log.", "info", **options.one_of("info", "warning", "error"))
    help_text = "A config, as text, to start with if the file is bad. If this one is bad, the server does not start."
    add_option(parser, "--fallback-config", help_text, metavar="TEXT")
    options.add_cluster_options(parser)
    options.add_config_options(parser)


def run(log_level: str, namespace: str | None, **arguments: Any) -> int:
    own = {name: arguments.pop(name) for name in Options._fields if name in arguments}
    settings = Options(source=options.config_source(**arguments), namespace=namespace or own_namespace(), **own)
    options.check_one_cluster(settings.kubeconfig, settings.context, settings.objects)
    configure_logs(log_level)
    uvloop.run(serve(settings))
    return 0
