"""Keeps the server's calls from making a slow API server slower."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

MAX_CALLS = 16
ABANDONED_SECONDS = 10.0  # After that, the connection is more likely dead than slow.


class CallLimit:
    """Runs a few calls at a time. One that has started goes on when its caller gives up, and keeps its place.

    Cancelling it would close its connection. A TLS handshake costs the API server more than a call does, so with
    one for each retry, it may never catch up.
    """

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(MAX_CALLS)
        self._running: set[asyncio.Task[Any]] = set()

    async def run(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        await self._places.acquire()
        task = asyncio.create_task(call(), name="call")
        self._running.add(task)
        task.add_done_callback(self._on_end)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(ABANDONED_SECONDS, task.cancel)
            raise
        return task.result()

    def _on_end(self, task: asyncio.Task[Any]) -> None:
        self._running.remove(task)
        self._places.release()
        if not task.cancelled():
            task.exception()  # Or asyncio would log the error of a call that nobody waits for.

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
