"""berth serve"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from webhook.cli.options import Kubeconfig, Objects, one_cluster, option
from webhook.config.load import Source


class LogLevel(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def _port(flag: str, help_text: str) -> Any:
    return option(flag, help_text, min=0, max=65535, metavar="PORT")


def serve(
    source: Source,
    address: Annotated[str | None, option("--address", "Where to listen. Default: every address.")] = None,
    admission_port: Annotated[int, _port("--admission-port", "HTTPS: /mutate.")] = 8443,
    extender_port: Annotated[int, _port("--extender-port", "HTTPS with a client certificate: the extender.")] = 8444,
    metrics_port: Annotated[int, _port("--metrics-port", "HTTP: probes, /metrics and /status.")] = 8080,
    namespace: Annotated[
        str | None,
        option("--namespace", "Where claims are kept: the same for every replica. Default: the pod's, or default."),
    ] = None,
    cert_dir: Annotated[Path | None, option("--cert-dir", "Holds ca.crt, tls.crt and tls.key.", metavar="DIR")] = None,
    cert_secret: Annotated[
        str, option("--cert-secret", "Without --cert-dir: the Secret for Berth's own CA.")
    ] = "berth-tls",
    service: Annotated[str, option("--service", "The Service for which Berth's own certificate is made.")] = "berth",
    webhook_configuration: Annotated[
        str | None,
        option("--webhook-configuration", "The MutatingWebhookConfiguration whose caBundle to keep right."),
    ] = None,
    client_name: Annotated[str | None, option("--client-name", "The common name that the extender demands.")] = None,
    scheduler_pods: Annotated[
        str | None, option("--scheduler-pods", "Label selector of scheduler pods to evict after the CA changes.")
    ] = None,
    scheduler_version: Annotated[
        str | None, option("--scheduler-version", "The scheduler's version, to compare with the cluster's.")
    ] = None,
    drain_seconds: Annotated[float, option("--drain-seconds", "How long to keep serving after SIGTERM.", min=0)] = 5,
    log_level: Annotated[LogLevel, option("--log-level", "The least that is logged.")] = LogLevel.INFO,
    kubeconfig: Kubeconfig = None,
    objects: Objects = None,
) -> None:
    """Run the webhook and the scheduler extender."""
    import uvloop

    from webhook.cluster.credentials import own_namespace
    from webhook.server import run
    from webhook.server.logs import configure_logs
    from webhook.server.options import Options

    one_cluster(kubeconfig, objects)
    configure_logs(log_level.value)
    options = Options(
        source=source,
        address=address,
        admission_port=admission_port,
        extender_port=extender_port,
        metrics_port=metrics_port,
        namespace=namespace or own_namespace(),
        kubeconfig=kubeconfig,
        objects=objects or [],
        cert_dir=cert_dir,
        cert_secret=cert_secret,
        service=service,
        webhook_configuration=webhook_configuration,
        client_name=client_name,
        scheduler_pods=scheduler_pods,
        scheduler_version=scheduler_version,
        drain_seconds=drain_seconds,
    )
    uvloop.run(run.serve(options))
