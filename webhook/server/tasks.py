"""Background tasks: each has a name, and one that fails is reported and started again."""

import asyncio
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable

import structlog

from webhook.domain.errors import BerthError

log = structlog.get_logger()

_RECOVERY_SECONDS = 60

Work = Callable[[], Awaitable[object]]


def crash_site(error: BaseException) -> dict[str, object]:
    """Log fields for an unexpected error. Its message is left out, because it may quote a pod's contents."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    return {"error": type(error).__name__, "at": [f"{frame.filename}:{frame.lineno}" for frame in frames]}


class Tasks:
    def __init__(self) -> None:
        self.errors: dict[str, str] = {}
        self.crashes: Counter[str] = Counter()
        self._tasks: list[asyncio.Task[None]] = []

    def repeat(self, name: str, work: Work, every: float = 1) -> None:
        """Run `work` again `every` seconds after it ends. A failure stays in `errors` until a run succeeds."""
        self._tasks.append(asyncio.create_task(self._supervise(name, work, every), name=name))

    async def until_done(self, name: str, work: Work) -> None:
        await self._attempt(name, work)
        while name in self.errors:
            await asyncio.sleep(1)
            await self._attempt(name, work)

    async def _attempt(self, name: str, work: Work) -> None:
        # Some tasks never end. One that has kept running for a while since it failed has recovered too.
        recovery = (
            asyncio.get_running_loop().call_later(_RECOVERY_SECONDS, self.errors.pop, name, None)
            if name in self.errors
            else None
        )
        try:
            await work()
            self.errors.pop(name, None)
        except BerthError as error:
            if self.errors.get(name) != str(error):
                log.error("task failed", task=name, error=str(error))
            self.errors[name] = str(error)
        except Exception as error:
            self.crashes[name] += 1
            self.errors[name] = f"it crashed with {type(error).__name__}; the log says where"
            log.error("task crashed", task=name, **crash_site(error))
        finally:
            if recovery:
                recovery.cancel()

    async def _supervise(self, name: str, work: Work, every: float) -> None:
        while True:
            await self._attempt(name, work)
            await asyncio.sleep(every)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
