"""Keeps background work from delaying requests, which run on the same event loop."""

import asyncio
import gc
import time

import orjson

from webhook.cluster.decoding import Decoder, decode
from webhook.domain.objects import Json

# A request needs several turns of the event loop, and each turn waits for one slice of every busy task.
SLICE_SECONDS = 0.001


class Pacer:
    def __init__(self) -> None:
        self._resumed = 0.0

    async def yield_if_due(self) -> None:
        """Call this between the items of a long loop. It lets other tasks run once the time slice is used up."""
        if time.monotonic() - self._resumed > SLICE_SECONDS:
            await asyncio.sleep(0)
            self._resumed = time.monotonic()


def parse_page(data: bytes | bytearray, decoder: Decoder = orjson.loads) -> Json:
    """Parse with the garbage collector off.

    Otherwise large pages trigger full collections. With 15,000 workers, parsing then takes three times as long.
    """
    gc.disable()
    try:
        return decode(data, decoder)
    finally:
        gc.enable()
