"""Keeps background work from holding up requests, which share its thread."""

import asyncio
import gc
import time

import orjson

from webhook.domain.tree import Json

# A request takes several turns of the loop, and in each waits for a slice of every busy task.
SLICE_SECONDS = 0.001


class Pacer:
    def __init__(self) -> None:
        self._resumed = 0.0

    async def share(self) -> None:
        """Call between the items of a long run."""
        if time.monotonic() - self._resumed > SLICE_SECONDS:
            await asyncio.sleep(0)
            self._resumed = time.monotonic()


def parse_page(data: bytes) -> Json:
    """Collections during the parse would promote the page's objects, and so set off a walk of the whole cache."""
    gc.disable()
    try:
        page: Json = orjson.loads(data)
        return page
    finally:
        gc.enable()
