"""Writes the agent's annotations on its node, and only when they change."""

from collections.abc import Mapping

import structlog

from webhook.apiserver.api import Api
from webhook.apiserver.kinds import NODE
from webhook.domain import keys
from webhook.domain.objects import Json, annotations_of

log = structlog.get_logger()


async def publish(api: Api, node: str, annotations: Mapping[str, str | None]) -> Json:
    """None removes an annotation. Returns the node as it was before."""
    path = NODE.path(name=node)
    # resourceVersion=0 is served from the API server's cache, so thousands of agents put no load on etcd.
    found = await api.call("GET", path, query={"resourceVersion": "0"})
    if changed := {key: text for key, text in annotations.items() if annotations_of(found).get(key) != text}:
        await api.call("PATCH", path, {"metadata": {"annotations": changed}})
        log.info("inventory written" if keys.NICS in changed else "report written", node=node)
    return found
