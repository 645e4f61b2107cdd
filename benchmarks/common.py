"""What the benchmarks share."""

import http.client
import json
import os
import socket
import ssl
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tests.harness.berth import BERTH
from tests.harness.processes import Process, free_port

HERE = Path(__file__).parent
REVIEW = json.loads((HERE / "review-worker.json").read_text())
REVIEW_BYTES = json.dumps(REVIEW, separators=(",", ":")).encode()
RUNS = 3
# The config that makes the last release do what the defaults do now.
AS_TODAY = {
    "placement": {"route": "binding"},
    "qos": {"allowedNamespaces": {"system_cores": []}, "classIdNamespaces": []},
}

_CORES = sorted(os.sched_getaffinity(0))
ON_SERVER_CORE = ("taskset", "-c", str(_CORES[0]))
ON_CLIENT_CORE = ("taskset", "-c", str(_CORES[-1]))
PINNED_BERTH = (*ON_SERVER_CORE, *BERTH)


class Row(NamedTuple):
    """`met` is None where there is no target."""

    work: str
    figure: str
    target: str = ""
    met: bool | None = None
    values: Mapping[str, float] = {}  # For the README's headline figures.


class Client:
    """One HTTPS connection that does as little as it can."""

    def __init__(self, certs: Path, port: int) -> None:
        tls = ssl.create_default_context(cafile=certs / "ca.crt")
        tls.load_cert_chain(certs / "client.crt", certs / "client.key")
        self._connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=60)

    def post(self, path: str, body: bytes) -> bytes:
        self._connection.request("POST", path, body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        data = response.read()
        assert response.status == 200, data
        return data


@contextmanager
def rival(folder: Path, port: int, *command: object) -> Iterator[int]:
    def listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = Process([*ON_SERVER_CORE, *command], folder / f"rival-{port}.log")
    try:
        process.wait_for(listening, "its port")
        yield port
    finally:
        process.kill()


def python_rival(folder: Path, certs: Path, module: str, *arguments: str) -> Any:
    port = free_port()
    return rival(folder, port, sys.executable, "-m", f"benchmarks.rivals.{module}", certs, port, *arguments)


@contextmanager
def on_client_core() -> Iterator[None]:
    os.sched_setaffinity(0, _CORES[-1:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, _CORES)


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    """VmHWM is the most that the process has ever held."""
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024
