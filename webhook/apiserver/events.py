"""Writes warning Events for pods in the background, slowly enough not to add load to a struggling API server."""

import asyncio
from collections import deque
from contextlib import suppress

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError
from webhook.clock import Clock

_MAX_QUEUED = 256
_INTERVAL_SECONDS = 0.1


class EventRecorder:
    def __init__(self, client: ClusterClient, clock: Clock) -> None:
        self._client, self._clock = client, clock
        self._queue: deque[tuple[str, str, str, str, str]] = deque(maxlen=_MAX_QUEUED)
        self._recorded = asyncio.Event()

    def record(self, namespace: str, name: str, uid: str, reason: str, message: str) -> None:
        self._queue.append((namespace, name, uid, reason, message))
        self._recorded.set()

    async def run(self) -> None:
        while await self._recorded.wait():
            self._recorded.clear()
            while self._queue:
                await self._clock.sleep(_INTERVAL_SECONDS)
                with suppress(ApiError):
                    await self._client.record_event(*self._queue.popleft())
