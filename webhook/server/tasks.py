"""Background tasks: each has a name, and one that fails is reported and started again."""

import asyncio
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable

import structlog

from webhook.cluster.errors import ApiError
from webhook.domain.errors import BadInput

log = structlog.get_logger()

Work = Callable[[], Awaitable[object]]


def crash_site(error: BaseException) -> dict[str, object]:
    """Where an unexpected error arose. Its text is left out, since that may quote a pod."""
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    return {"error": type(error).__name__, "at": [f"{frame.filename}:{frame.lineno}" for frame in frames]}


class Tasks:
    def __init__(self) -> None:
        self.troubles: dict[str, str] = {}
        self.crashes: Counter[str] = Counter()
        self._tasks: list[asyncio.Task[None]] = []

    def keep(self, name: str, work: Work, every: float = 1) -> None:
        """Run `work` again `every` seconds after it ends. Its last failure stands as a condition until it succeeds."""
        self._tasks.append(asyncio.create_task(self._supervise(name, work, every), name=name))

    async def attempt(self, name: str, work: Work) -> None:
        try:
            await work()
            self.troubles.pop(name, None)
        except (ApiError, BadInput) as error:
            if self.troubles.get(name) != str(error):
                log.error("task failed", task=name, error=str(error))
            self.troubles[name] = str(error)
        except Exception as error:
            self.crashes[name] += 1
            log.error("task crashed", task=name, **crash_site(error))

    async def _supervise(self, name: str, work: Work, every: float) -> None:
        while True:
            await self.attempt(name, work)
            await asyncio.sleep(every)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
