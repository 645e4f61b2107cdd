"""The server's TLS contexts, which can be replaced while it listens."""

import os
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from webhook.domain.errors import CertificateError
from webhook.pki.issue import certificates, to_pem

SERVING_FILES = ("ca.crt", "tls.crt", "tls.key")


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """The ssl module loads keys only from a path, and the container's file system is read-only. macOS has no memfd."""
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("tls"), "wb", buffering=0) as memory:
            memory.write(data)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(data)
            yield file.name


def _context(files: Mapping[str, bytes], *, verify_clients: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.num_tickets = 0  # A resumed session would skip the check against a changed CA.
    context.options |= ssl.OP_NO_TICKET
    with _as_file(files["tls.crt"] + b"\n" + files["tls.key"]) as path:
        context.load_cert_chain(path, password="")
    if verify_clients:
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # ca.crt may hold an intermediate CA.
        context.load_verify_locations(cadata=to_pem(certificates(files["ca.crt"])).decode())
    return context


def read_directory(directory: Path) -> dict[str, bytes]:
    try:
        return {name: (directory / name).read_bytes() for name in SERVING_FILES}
    except OSError as error:
        raise CertificateError(
            f"{error.filename}: {error.strerror}; `berth certs generate` makes these files"
        ) from None


class Identity:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.expiry: dict[str, datetime] = {}
        self._contexts: dict[bool, ssl.SSLContext] = {}

    def load(self, files: Mapping[str, bytes]) -> bool:
        """Serve these files from now on, and return whether they are new. Unusable ones raise and change nothing."""
        if files == self.files:
            return False
        chains = {name: certificates(pem) for name, pem in files.items() if name in ("ca.crt", "tls.crt", "client.crt")}
        for name in ("ca.crt", "tls.crt"):
            if not chains.get(name):
                raise CertificateError(f"{name} holds no PEM certificate")
        try:
            self._contexts = {verify: _context(files, verify_clients=verify) for verify in (False, True)}
        except ssl.SSLError as error:
            raise CertificateError(f"tls.key is not the key of tls.crt ({error.reason or 'unreadable'})") from None
        self.files = dict(files)
        self.expiry = {
            name.removesuffix(".crt"): max(
                cert.not_valid_after_utc for cert in (chain if name == "ca.crt" else chain[:1])
            )
            for name, chain in chains.items()
            if chain
        }
        return True

    def listening_context(self, *, verify_clients: bool) -> ssl.SSLContext:
        def switch(connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object) -> None:
            connection.context = self._contexts[verify_clients]

        context = _context(self.files, verify_clients=verify_clients)
        context.sni_callback = switch  # Called on every handshake, with or without a name.
        return context
