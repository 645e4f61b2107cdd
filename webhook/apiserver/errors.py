"""A failed call to the API server, and retrying it while a request waits."""

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from webhook.clock import Clock
from webhook.domain.errors import BerthError

T = TypeVar("T")

MAX_ATTEMPTS = 12
_FIRST_SECONDS, _MAX_SECONDS = 0.005, 0.5


class ApiError(BerthError):
    """Status 0 means that no response arrived, so a write may or may not have been applied."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status = status
        self.retry_after = retry_after

    @property
    def retryable(self) -> bool:
        return self.status in (0, 409, 429) or self.status >= 500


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
