"""Fetches objects that are not in the cache. Requests share look-ups, and results are reused for a short time."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from webhook.cluster.api import Api
from webhook.cluster.cache import ClusterCache
from webhook.cluster.errors import ApiError
from webhook.cluster.reader import UNKNOWN, ClusterReader, Ref
from webhook.domain.errors import BadInput

T = TypeVar("T")

BUDGET_SECONDS = 2.0
MEMORY_SECONDS = 2.0
MAX_IN_FLIGHT = 48
MAX_REMEMBERED = 4096


class Lookups:
    def __init__(self, api: Api, cache: ClusterCache) -> None:
        self._api, self._cache = api, cache
        self._remembered: dict[Ref, tuple[float, object]] = {}
        self._running: dict[Ref, asyncio.Task[object]] = {}

    async def run_with_lookups(self, work: Callable[[ClusterReader], T]) -> T:
        """Run `work`, fetch the objects that it missed, and repeat until it misses none."""
        fetched: dict[Ref, object] = {}
        deadline = 0.0
        while True:
            reader = ClusterReader(self._cache, fetched)
            result = work(reader)
            if not reader.missing:
                return result
            deadline = deadline or self._cache.clock.now() + BUDGET_SECONDS
            fetched |= await self._find(reader.missing, deadline - self._cache.clock.now())

    async def _find(self, refs: set[Ref], seconds: float) -> dict[Ref, object]:
        found: dict[Ref, object] = dict.fromkeys(refs, UNKNOWN)
        tasks = {}
        for ref in refs:
            until, record = self._remembered.get(ref, (0, None))
            if until > self._cache.clock.now():
                found[ref] = record
            elif ref in self._running:
                tasks[ref] = self._running[ref]
            elif seconds > 0 and len(self._running) < MAX_IN_FLIGHT:
                tasks[ref] = self._running[ref] = asyncio.create_task(self._look_up(ref), name="look-up")
        if tasks:
            await asyncio.wait(tasks.values(), timeout=max(seconds, 0))
        return found | {ref: task.result() for ref, task in tasks.items() if task.done()}

    async def _look_up(self, ref: Ref) -> object:
        try:
            async with asyncio.timeout(BUDGET_SECONDS):
                record = await self._fetch(ref)
        except ApiError as error:
            record = None if error.status in (400, 404) else UNKNOWN
        except (BadInput, TimeoutError):
            record = UNKNOWN
        finally:
            del self._running[ref]
        self._remembered.pop(ref, None)
        self._remembered[ref] = self._cache.clock.now() + MEMORY_SECONDS, record
        if len(self._remembered) > MAX_REMEMBERED:
            del self._remembered[next(iter(self._remembered))]
        return record

    async def _fetch(self, ref: Ref) -> object:
        prefix = f"{ref.namespace}-"
        if ref.by_id and not ref.name.startswith(prefix):  # The id is a UID, so the name is unknown.
            datasets = (
                self._cache.to_record(ref.kind, obj) for obj in await self._api.items(ref.kind.path(ref.namespace))
            )
            return next((dataset for dataset in datasets if dataset.id == ref.name), None)
        name = ref.name.removeprefix(prefix) if ref.by_id else ref.name
        return self._cache.to_record(ref.kind, await self._api.call("GET", ref.kind.path(ref.namespace, name)))
