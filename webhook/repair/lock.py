"""Keeps two repairs from running at once.

The lock is an annotation on one node, so it needs no right beyond those for the taint. Its holder changes it every two
seconds, and again before each eviction. Another run takes it over after seeing it unchanged for ten, so no two clocks
are compared.
"""

import asyncio
import secrets
from contextlib import suppress

import orjson

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError, retry
from webhook.clock import Clock
from webhook.domain import keys
from webhook.domain.errors import BerthError
from webhook.domain.objects import annotations_of

_RENEW_SECONDS, _SILENCE_SECONDS = 2, 10
_TAKEN = "another `berth repair --apply` is running"


class Stop(BerthError):
    """The repair must evict no more."""


class Lock:
    def __init__(self, api: Api) -> None:
        self._api, self._holder = api, secrets.token_hex(8)
        self._node, self._renewals = "", 0
        self._renewing: asyncio.Task[None] | None = None

    async def acquire(self) -> None:
        """Raises Stop if another run has it."""
        values = await self._read_all()
        held = {name: value for name, value in values.items() if value}
        for _ in range(_SILENCE_SECONDS if held else 0):
            await asyncio.sleep(1)
            for name, value in held.items():
                if (
                    annotations_of(await self._api.find(kinds.NODE.path(name=name)) or {}).get(keys.REPAIR_LOCK)
                    != value
                ):
                    raise Stop(_TAKEN)
        for name, value in held.items():
            await self._write(name, value, None)
        if not values:
            return
        await self._write(min(values), None, self._next_value())
        self._node = min(values)
        self._renewing = asyncio.create_task(self._keep_renewing())
        # If nodes have come or gone, another run may have picked another one.
        if sum(map(bool, (await self._read_all()).values())) > 1:
            raise Stop(_TAKEN)

    async def renew(self) -> None:
        """Raises Stop if the lock has been lost."""
        await self._write(self._node, self._holder, self._next_value())

    async def release(self) -> None:
        if self._renewing:
            self._renewing.cancel()
            await asyncio.wait([self._renewing])
            with suppress(Stop):
                await self._write(self._node, self._holder, None)

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            with suppress(Stop, ApiError):  # The renewal before the next eviction reports it.
                await self.renew()

    def _next_value(self) -> str:
        self._renewals += 1
        return orjson.dumps({"v": 1, "holder": self._holder, "renewals": self._renewals}).decode()

    async def _read_all(self) -> dict[str, str | None]:
        pages = self._api.pages(kinds.NODE.path())
        return {
            node["metadata"]["name"]: annotations_of(node).get(keys.REPAIR_LOCK)
            async for page in pages
            for node in page.get("items") or ()
        }

    async def _write(self, name: str, expected: str | None, value: str | None) -> None:
        """Compare and swap. `expected` is a part of the present value, or None if there must be none."""

        async def attempt(_is_retry: bool) -> None:
            if (node := await self._api.find(kinds.NODE.path(name=name))) is None:
                raise Stop(f"the node {name}, which carried the repair's lock, has been deleted")
            present = annotations_of(node).get(keys.REPAIR_LOCK)
            if present == value:
                return
            if (expected not in (present or "")) if expected else present:
                raise Stop(_TAKEN)
            metadata = {
                "resourceVersion": node["metadata"]["resourceVersion"],
                "annotations": {keys.REPAIR_LOCK: value},
            }
            await self._api.call("PATCH", kinds.NODE.path(name=name), {"metadata": metadata})

        await retry(attempt, Clock())
