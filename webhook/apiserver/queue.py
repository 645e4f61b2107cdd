"""The work queue of Berth's background writers, with their one policy for retries."""

import asyncio
import heapq
import itertools
import math
import random
from collections.abc import Awaitable, Callable, Hashable, Set
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import structlog

from webhook.apiserver.errors import ApiError
from webhook.clock import Clock

log = structlog.get_logger()

Key = TypeVar("Key", bound=Hashable)

WORKERS = 8
TIMEOUT_SECONDS = 10.0
FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.1, 5.0
REPORT_AFTER_FAILURES = 3


class _Failure(NamedTuple):
    times: int  # In a row.
    message: str  # Empty if the write only lost a race with another one.
    denial: str  # The API server's words, if it has answered and a retry is unlikely to help.


class WorkQueue(Generic[Key]):
    """Calls `reconcile` for each key that is added. A key waits only once, and no two workers have it at a time.

    If `reconcile` raises ApiError or takes too long, the key is added again, with exponential backoff.
    """

    def __init__(self, name: str, reconcile: Callable[[Key], Awaitable[object]], clock: Clock) -> None:
        self.name, self._reconcile, self._clock = name, reconcile, clock
        self._due: dict[Key, float] = {}
        self._heap: list[tuple[float, int, Key]] = []  # An item is stale if its time is not the one in `_due`.
        self._order = itertools.count()
        self._active: set[Key] = set()
        self._failures: dict[Key, _Failure] = {}
        self._changed = asyncio.Event()
        self.waiting: Set[Key] = self._due.keys()

    @property
    def error(self) -> str:
        """Empty unless a key keeps failing. The API server's message may name a pod, so only the log has that."""
        failures = self._failures.values()
        return next((each.message for each in failures if each.message and each.times >= REPORT_AFTER_FAILURES), "")

    @property
    def denial(self) -> str:
        """Like `error`, but only for a write that is denied, and it may name a pod."""
        failures = self._failures.values()
        return next((each.denial for each in failures if each.denial and each.times >= REPORT_AFTER_FAILURES), "")

    def add(self, key: Key, after: float = 0) -> None:
        """If the key is waiting already, the earlier time counts."""
        self._add_at(key, self._clock.now() + after)

    def add_first(self, key: Key) -> None:
        """Put the key ahead of those that are due."""
        self._add_at(key, -math.inf)

    def discard(self, key: Key) -> None:
        self._due.pop(key, None)
        self._failures.pop(key, None)

    def _add_at(self, key: Key, when: float) -> None:
        if when < self._due.get(key, math.inf):
            self._due[key] = when
            self._push(key)

    def _push(self, key: Key) -> None:
        if not self._heap or self._due[key] < self._heap[0][0]:
            self._changed.set()
        heapq.heappush(self._heap, (self._due[key], next(self._order), key))

    async def run(self) -> None:
        """Ends only if `reconcile` raises an unexpected error. It can then be called again, and no key is lost."""
        workers = asyncio.Semaphore(WORKERS)
        try:
            async with asyncio.TaskGroup() as group:
                while await workers.acquire():
                    task = group.create_task(self._work(await self._take()), name=f"{self.name}-worker")
                    task.add_done_callback(lambda _: workers.release())
        finally:
            while self._active:
                self._due[key := self._active.pop()] = self._clock.now()
                self._push(key)

    async def _take(self) -> Key:
        while True:
            while self._heap and self._heap[0][0] <= self._clock.now():
                when, _, key = heapq.heappop(self._heap)
                if self._due.get(key) == when and key not in self._active:  # `_work` pushes an active key again.
                    del self._due[key]
                    self._active.add(key)
                    return key
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._heap[0][0] - self._clock.now() if self._heap else None):
                    await self._changed.wait()

    async def _work(self, key: Key) -> None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await self._reconcile(key)
            self._failures.pop(key, None)
        except TimeoutError:
            await self._retry_later(key, ApiError(0, "the API server did not answer in time"))
        except ApiError as error:
            await self._retry_later(key, error)
        self._active.remove(key)
        if key in self._due:
            self._push(key)

    async def _retry_later(self, key: Key, error: ApiError) -> None:
        times = self._failures[key].times + 1 if key in self._failures else 1
        lost_a_race = error.status in (404, 409)
        if not lost_a_race and times == REPORT_AFTER_FAILURES and not self.error:
            log.error("task failed", task=self.name, key=str(key), error=str(error))
        answer = f"HTTP {error.status}" if error.status else "no answer"
        message = "" if lost_a_race else f"a call keeps failing ({answer}); see the log"
        # A webhook that fails closed gives 500.
        is_denied = not lost_a_race and (error.status == 500 or not error.retryable)
        self._failures[key] = _Failure(times, message, str(error) * is_denied)
        backoff = min(FIRST_RETRY_SECONDS * 2 ** min(times - 1, 16), MAX_RETRY_SECONDS)
        self.add(key, backoff * random.uniform(0.5, 1))
        if not lost_a_race:  # The worker rests too, or thousands of failing keys would flood the API server.
            await self._clock.sleep(max(error.retry_after, FIRST_RETRY_SECONDS))
