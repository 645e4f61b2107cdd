"""The time source for timers and backoff. Tests replace it with one that they advance themselves."""

import asyncio
import time


class Clock:
    def now(self) -> float:
        """Seconds since an arbitrary moment. It never goes backwards."""
        return time.monotonic()

    def wall(self) -> float:
        """Seconds since the epoch, for times that are stored. Replicas may disagree a little."""
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
