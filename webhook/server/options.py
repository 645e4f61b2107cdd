"""How `berth serve` was started."""

from pathlib import Path
from typing import NamedTuple

from webhook.config.load import Source


class Options(NamedTuple):
    source: Source
    fallback_config: str | None
    address: str | None
    admission_port: int
    extender_port: int
    metrics_port: int
    namespace: str
    kubeconfig: str | None
    context: str | None
    objects: list[str]
    cert_dir: Path | None
    cert_secret: str
    service: str
    webhook_configuration: str | None
    client_name: str | None
    drain_seconds: float
