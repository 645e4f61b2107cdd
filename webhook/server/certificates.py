"""Keeps the server's certificates current, from files or from Berth's own Secret."""

import asyncio
from functools import partial

import structlog

from webhook.apiserver.api import Api
from webhook.clock import Clock
from webhook.domain.errors import BadInput, CertificateError
from webhook.pki.identity import Identity, read_directory
from webhook.pki.secret import reconcile_secret
from webhook.pki.trust import repair_ca_bundle
from webhook.server.options import Options
from webhook.server.tasks import Tasks

log = structlog.get_logger()

_FILE_SECONDS = 1
_API_SECONDS = 2


async def keep_certificates(identity: Identity, options: Options, api: Api | None, tasks: Tasks) -> None:
    """Start the tasks that do so, and return once a certificate is loaded."""
    if directory := options.cert_dir:

        async def from_files() -> None:
            files = read_directory(directory)
            try:
                if identity.load(files):
                    log.info("certificates loaded")
            except CertificateError as error:
                raise CertificateError(f"{directory}: {error}") from None

        await from_files()
        tasks.repeat("certificates", from_files, _FILE_SECONDS)
    elif api:
        tasks.repeat("certificates", partial(_from_secret, identity, options, api), _API_SECONDS)
        while not identity.files:
            await asyncio.sleep(0.05)
    else:
        raise BadInput("--cert-dir is needed with --objects; `berth certs generate --out DIR` makes one")
    if api and (name := options.webhook_configuration):
        tasks.repeat("caBundle", lambda: repair_ca_bundle(api, name, identity.files["ca.crt"]), _API_SECONDS)


async def _from_secret(identity: Identity, options: Options, api: Api) -> None:
    host = f"{options.service}.{options.namespace}.svc"
    files = await reconcile_secret(api, Clock(), options.namespace, options.cert_secret, [host], identity.files)
    if identity.load(files):
        log.info("certificates loaded", secret=options.cert_secret)
