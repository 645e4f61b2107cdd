"""Retries calls to the API server, with exponential backoff and jitter."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from webhook.cluster.clock import Clock
from webhook.cluster.errors import ApiError

T = TypeVar("T")

MAX_ATTEMPTS = 12
_FIRST_SECONDS, _MAX_SECONDS = 0.005, 0.5


async def retry(
    attempt: Callable[[bool], Awaitable[T]],
    clock: Clock,
    should_retry: Callable[[ApiError], bool] = lambda error: error.retryable,
) -> T:
    """Call `attempt` until it succeeds, or raise its last error. Its argument is False the first time, then True."""
    failures = 0
    while True:
        try:
            return await attempt(failures > 0)
        except ApiError as error:
            if not should_retry(error) or failures == MAX_ATTEMPTS - 1:
                raise
            backoff = random.uniform(0, min(_FIRST_SECONDS * 2**failures, _MAX_SECONDS))
            await clock.sleep(max(error.retry_after, backoff))
            failures += 1
