"""Keeps Berth's own CA and certificates in a Secret. Replicas agree through compare-and-swap."""

import base64
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from webhook.apiserver.api import Api
from webhook.apiserver.errors import retry
from webhook.apiserver.kinds import SECRET
from webhook.clock import Clock
from webhook.domain.errors import CertificateError, quoted
from webhook.domain.objects import annotations_of
from webhook.pki.issue import Files, has_usable_ca, renew

FORMAT_KEY = "berth.dev/format"
FORMAT = "1"
RENEW_KEY = "berth.dev/renew"


async def reconcile_secret(
    api: Api, clock: Clock, namespace: str, name: str, hosts: Sequence[str], in_use: Mapping[str, bytes]
) -> Files:
    """The Secret's files, after renewing what is due. If its CA is missing or damaged, `in_use` is put back."""
    path = SECRET.path(namespace, name)

    async def attempt(_: bool) -> Files:
        secret = await api.find(path) or {"metadata": {"name": name}}
        stored = {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}
        annotations = annotations_of(secret)
        if annotations.get(FORMAT_KEY, FORMAT) != FORMAT:
            return stored  # A newer Berth wrote it: serve it, and do not change it.
        if "tls.key" in stored and "ca.key" not in stored and FORMAT_KEY not in annotations:
            raise CertificateError(f"Secret {quoted(name)} was not made by Berth; mount it and give --cert-dir")
        source = in_use if has_usable_ca(in_use) and not has_usable_ca(stored) else stored
        files = renew(source, hosts, datetime.now(UTC), new_ca=RENEW_KEY in annotations)
        if all(stored.get(key, b"") == value for key, value in files.items()) and FORMAT_KEY in annotations:
            return files
        annotations = {key: value for key, value in annotations.items() if key != RENEW_KEY} | {FORMAT_KEY: FORMAT}
        secret["metadata"]["annotations"] = annotations
        secret["data"] = {key: base64.b64encode(value).decode() for key, value in (stored | files).items()}
        if "uid" in secret["metadata"]:
            await api.call("PUT", path, secret)
        else:
            await api.call("POST", SECRET.path(namespace), secret)
        return files

    return await retry(attempt, clock, lambda error: error.status == 409)
