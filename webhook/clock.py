"""Time on the event loop: the clock for timers and backoff, and time slices for long loops."""

import asyncio
import math
import time
from contextlib import suppress

# A request needs several turns of the event loop, and each turn waits for one slice of every busy task.
SLICE_SECONDS = 0.001
# Waking up for an event costs several times as much as reading it. So events that do not matter are left to pile up.
BATCH_SECONDS = 0.2


class Clock:
    """Tests replace it with one that they advance themselves."""

    def now(self) -> float:
        """Seconds since an arbitrary moment. It never goes backwards."""
        return time.monotonic()

    def wall(self) -> float:
        """Seconds since the epoch, for times that are stored. Replicas may disagree a little."""
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class Pacer:
    """Keeps background work from delaying requests, which run on the same event loop."""

    def __init__(self) -> None:
        self._resumed = 0.0

    async def yield_if_due(self) -> None:
        """Call this between the items of a long loop. It lets other tasks run once the time slice is used up."""
        if time.monotonic() - self._resumed > SLICE_SECONDS:
            await asyncio.sleep(0)
            self._resumed = time.monotonic()


class Activity:
    """When something that concerns Berth last happened. While nothing does, Berth wakes up less often."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._last = clock, -math.inf
        self._noted = asyncio.Event()

    def note(self) -> None:
        self._last = self._clock.now()
        self._noted.set()

    def is_quiet_for(self, seconds: float) -> bool:
        return self._clock.now() - self._last >= seconds

    async def wait(self, seconds: float) -> None:
        """Until the next activity, or for this long."""
        self._noted.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._noted.wait()

    async def rest_if_idle(self) -> None:
        """For a loop that polls: it then runs once a second, until there is activity again."""
        if self.is_quiet_for(2):
            await self.wait(1)
