"""Writes the agent's annotations on its node, and only when they change."""

import asyncio
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress

import structlog

from webhook.apiserver.api import Api
from webhook.apiserver.kinds import NODE
from webhook.domain import keys
from webhook.domain.errors import BerthError
from webhook.domain.objects import annotations_of

log = structlog.get_logger()


async def publish(api: Api, node: str, annotations: Mapping[str, str | None]) -> None:
    """None removes an annotation."""
    path = NODE.path(name=node)
    # resourceVersion=0 is served from the API server's cache, so thousands of agents put no load on etcd.
    present = annotations_of(await api.call("GET", path, query={"resourceVersion": "0"}))
    if changed := {key: text for key, text in annotations.items() if present.get(key) != text}:
        await api.call("PATCH", path, {"metadata": {"annotations": changed}})
        log.info("inventory written" if keys.NICS in changed else "report written", node=node)


async def run_agent(api: Api, node: str, read: Callable[[], str], interval: float | None) -> None:
    """The agent that does not enforce. It publishes every `interval` seconds, or once if it is None."""
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with api:
        while not stop.is_set():
            try:
                await publish(api, node, {keys.NICS: read(), keys.ENFORCEMENT: None})
            except BerthError as error:
                if interval is None:
                    raise BerthError(f"node {node}: {error}") from None
                log.error("inventory not written", node=node, error=str(error))
            if interval is None:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), interval)
