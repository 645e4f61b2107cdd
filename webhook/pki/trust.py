"""Makes the API server trust the current CA."""

import base64

import structlog

from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.apiserver.kinds import WEBHOOK
from webhook.domain.objects import dig

log = structlog.get_logger()


async def repair_ca_bundle(api: Api, name: str, bundle: bytes) -> None:
    configuration = await api.find(WEBHOOK.path(name=name))
    wanted = base64.b64encode(bundle).decode()
    wrong = [hook for hook in dig(configuration, "webhooks") or () if hook["clientConfig"].get("caBundle") != wanted]
    if not wrong:
        return
    for hook in wrong:
        hook["clientConfig"]["caBundle"] = wanted
    try:
        await api.call("PUT", WEBHOOK.path(name=name), configuration)
        log.info("caBundle written", configuration=name)
    except ApiError as error:
        if error.status not in (404, 409):
            raise
