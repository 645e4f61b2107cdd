"""Makes the API server and the chart's scheduler trust the current CA."""

import base64
from datetime import UTC, datetime

import structlog

from webhook.apiserver.api import Api
from webhook.apiserver.client import post_eviction
from webhook.apiserver.errors import ApiError
from webhook.apiserver.kinds import POD, WEBHOOK
from webhook.domain.objects import dig, is_ready
from webhook.pki.issue import BACKDATE, certificates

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


async def restart_stale_scheduler(api: Api, namespace: str, selector: str, bundle: bytes) -> None:
    """Evict one scheduler pod that is older than the CA, once all are ready.

    kube-scheduler rereads its client certificate for each connection, but its CA file only at start.
    """
    newest = max(certificates(bundle), key=lambda cert: cert.not_valid_before_utc)
    ours = "CN=berth-ca-" in newest.subject.rfc4514_string()
    issued = newest.not_valid_before_utc + BACKDATE * ours
    if issued > datetime.now(UTC):
        return
    pods = await api.items(POD.path(namespace), {"labelSelector": selector})
    stale = []
    for pod in pods:
        started = dig(pod, "status", "containerStatuses", 0, "state", "running", "startedAt")
        if not is_ready(pod) or not started or pod["metadata"].get("deletionTimestamp"):
            return
        if datetime.fromisoformat(started) < issued:
            stale.append(pod["metadata"])
    if stale:
        meta = min(stale, key=lambda meta: meta["name"])
        try:
            await post_eviction(api, namespace, meta["name"], meta["uid"])
            log.info("scheduler evicted, to read the new CA", pod=meta["name"])
        except ApiError as error:
            if error.status not in (404, 409, 429):  # 429: its PodDisruptionBudget does not allow it yet.
                raise
