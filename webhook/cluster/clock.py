"""The time source for timers and backoff. Tests replace it with one that they advance themselves."""

import asyncio
import time


class Clock:
    def now(self) -> float:
        """Seconds since an arbitrary moment. It never goes backwards."""
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
