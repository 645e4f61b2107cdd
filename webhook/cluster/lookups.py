"""Fetches objects that are not in the cache. Requests share look-ups, and results are reused for a short time."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError, retry
from webhook.cluster.cache import ClusterCache
from webhook.cluster.reader import ClusterReader, Failed, Ref
from webhook.domain.bounded import drop_oldest
from webhook.domain.errors import BadInput

T = TypeVar("T")

BUDGET_SECONDS = 3.5  # For one request, and within the webhook's default timeout of 5.
MEMORY_SECONDS = 2.0
MAX_IN_FLIGHT = 48
MAX_QUEUED = MAX_REMEMBERED = 4096
_TIMED_OUT = Failed("the API server did not answer in time")


class Lookups:
    def __init__(self, api: Api, cache: ClusterCache) -> None:
        self._api, self._cache, self._clock = api, cache, cache.clock
        self._remembered: dict[Ref, tuple[float, object]] = {}
        self._running: dict[Ref, asyncio.Task[object]] = {}
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)

    async def run_with_lookups(self, work: Callable[[ClusterReader], T]) -> T:
        """Run `work`, fetch the objects that it missed, and repeat until it misses none."""
        fetched: dict[Ref, object] = {}
        deadline = 0.0
        while True:
            reader = ClusterReader(self._cache, fetched)
            result = work(reader)
            if not reader.missing:
                return result
            deadline = deadline or self._clock.now() + BUDGET_SECONDS
            fetched |= await self._find(reader.missing, deadline - self._clock.now())

    async def _find(self, refs: set[Ref], seconds: float) -> dict[Ref, object]:
        found: dict[Ref, object] = dict.fromkeys(refs, _TIMED_OUT)
        tasks = {}
        for ref in refs:
            until, record = self._remembered.get(ref, (0, None))
            if until > self._clock.now():
                found[ref] = record
            elif ref in self._running:
                tasks[ref] = self._running[ref]
            elif seconds > 0 and len(self._running) < MAX_QUEUED:
                tasks[ref] = self._running[ref] = asyncio.create_task(self._look_up(ref), name="look-up")
        if tasks:
            await asyncio.wait(tasks.values(), timeout=max(seconds, 0))
        return found | {ref: task.result() for ref, task in tasks.items() if task.done()}

    async def _look_up(self, ref: Ref) -> object:
        failure = _TIMED_OUT

        def should_retry(error: ApiError) -> bool:
            nonlocal failure
            failure = Failed(str(error))
            return error.retryable

        try:
            async with asyncio.timeout(BUDGET_SECONDS - 0.1), self._slots:
                record = await retry(lambda _: self._fetch(ref), self._clock, should_retry)
        except ApiError as error:
            if error.status not in (400, 404):
                return failure
            record = None
        except TimeoutError:
            return failure
        except BadInput as error:
            return Failed(str(error))
        finally:
            del self._running[ref]
        self._remembered.pop(ref, None)
        self._remembered[ref] = self._clock.now() + MEMORY_SECONDS, record
        drop_oldest(self._remembered, MAX_REMEMBERED)
        return record

    async def _fetch(self, ref: Ref) -> object:
        prefix = f"{ref.namespace}-"
        if ref.by_id and not ref.name.startswith(prefix):  # The name is unknown, so list.
            field, value = ("globalDefault", True) if ref.kind is kinds.PRIORITY_CLASS else ("uid", ref.name)
            found = await self._api.items(
                ref.kind.path(ref.namespace), keep=lambda obj: value in (obj.get(field), obj["metadata"].get(field))
            )
            return self._cache.to_record(ref.kind, found[0]) if found else None
        name = ref.name.removeprefix(prefix) if ref.by_id else ref.name
        return self._cache.to_record(ref.kind, await self._api.call("GET", ref.kind.path(ref.namespace, name)))
