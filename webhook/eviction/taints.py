"""The taint that keeps an evicted pod's replacement off a node that is being emptied."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import retry
from webhook.clock import Clock
from webhook.domain import keys
from webhook.domain.objects import dig


async def _set_taint(api: Api, name: str, present: bool) -> None:
    async def attempt(_is_retry: bool) -> None:
        node = await api.call("GET", kinds.NODE.path(name=name))
        taints = [each for each in dig(node, "spec", "taints") or () if each["key"] != keys.REPAIR]
        taints += [{"key": keys.REPAIR, "effect": "NoSchedule"}] * present
        # The label lets a later run find the node, if this one is killed.
        metadata = {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "labels": {keys.REPAIR: "" if present else None},
        }
        await api.call("PATCH", kinds.NODE.path(name=name), {"metadata": metadata, "spec": {"taints": taints}})

    await retry(attempt, Clock())


@asynccontextmanager
async def tainted(api: Api, node: str) -> AsyncIterator[None]:
    await _set_taint(api, node, True)
    try:
        yield
    finally:
        await _set_taint(api, node, False)


async def remove_leftover_taints(api: Api) -> None:
    for node in await api.items(kinds.NODE.path(), {"labelSelector": keys.REPAIR}):
        await _set_taint(api, node["metadata"]["name"], False)
