"""The API server's address, and Berth's credentials for it."""

import asyncio
import importlib
import os
import ssl
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from webhook.domain.errors import BadInput, printable

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Access(NamedTuple):
    server: str
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    server_name: str | None = None
    proxy: str | None = None
    context: str = ""  # From a kubeconfig.
    namespace: str = ""


def own_namespace() -> str:
    file = SERVICE_ACCOUNT / "namespace"
    return file.read_text().strip() if file.exists() else "default"


@lru_cache(maxsize=2)
def _context(ca: str | None, cert: str | None, key: str | None, verify: bool, _contents: bytes) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca)
    # Many clusters' CAs lack extensions that Python 3.13 demands and kubectl does not.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts an intermediate CA that it is given.
    if cert:
        context.load_cert_chain(cert, key)
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _tls(ca: str | None, cert: str | None = None, key: str | None = None, verify: bool = True) -> ssl.SSLContext:
    """Returns the same context until the files change, because a new context would close the pooled connections."""
    return _context(ca, cert, key, verify, b"".join(Path(file).read_bytes() for file in (ca, cert) if file))


class Credentials:
    """From the kubeconfig given, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""

    def __init__(self, kubeconfig: str | None, context: str | None = None) -> None:
        self._context = context
        self._path = kubeconfig or os.environ.get("KUBECONFIG")
        if not self._path and (context or not os.environ.get("KUBERNETES_SERVICE_HOST")):
            self._path = str(Path.home() / ".kube" / "config")
        self._kubeconfig: Any = None

    async def load(self) -> Access:
        """Read the credentials again on each call, because tokens are rotated while Berth runs."""
        try:
            return await self._from_kubeconfig(self._path) if self._path else self._from_service_account()
        except Exception as error:  # The library raises many types of exception for a malformed file.
            raise BadInput(
                printable(
                    f"{self._path or SERVICE_ACCOUNT}: no usable credentials: {str(error) or type(error).__name__}"
                )
            ) from None

    def _from_service_account(self) -> Access:
        # Read here and not by the kubernetes package, whose import costs a second and tens of MiB.
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
        token = (SERVICE_ACCOUNT / "token").read_text().strip()
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        return Access(server, (("Authorization", f"Bearer {token}"),), _tls(str(SERVICE_ACCOUNT / "ca.crt")))

    async def _from_kubeconfig(self, path: str) -> Access:
        if not any(Path(part).expanduser().exists() for part in path.split(os.pathsep) if part):
            raise FileNotFoundError("no such file; give --kubeconfig, or --objects for a snapshot")
        if self._kubeconfig is None:
            module = await asyncio.to_thread(importlib.import_module, "webhook.apiserver.kubeconfig")
            self._kubeconfig = module.Kubeconfig(path, self._context)
        found = await self._kubeconfig.load()
        settings = found.settings
        tls = _tls(settings.ssl_ca_cert, settings.cert_file, settings.key_file, settings.verify_ssl)
        return Access(
            settings.host, found.headers, tls, settings.tls_server_name, found.proxy, found.context, found.namespace
        )
