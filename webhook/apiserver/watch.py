"""Keeps a store of one kind of object up to date, by listing that kind and then watching it."""

import asyncio
import random
from collections.abc import AsyncIterable, AsyncIterator, Hashable
from typing import Protocol

import aiohttp
import orjson
import structlog

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.decoding import POD_EVENT, POD_PAGE, Decoder, decode
from webhook.apiserver.errors import ApiError
from webhook.apiserver.kinds import Kind
from webhook.clock import BATCH_SECONDS, Activity, Clock, Pacer
from webhook.domain.objects import Json

log = structlog.get_logger()

# The server ends each watch within this time, so a longer silence is a dead connection.
WATCH_SECONDS = 20
SILENCE_SECONDS = 25
CRD_POLL_SECONDS = 3
MAX_EVENT_BYTES = 32 * 2**20
_MAX_BACKOFF = 3
_BACKLOG_BYTES = 2**16


async def events(chunks: AsyncIterable[bytes], decoder: Decoder = orjson.loads) -> AsyncIterator[Json]:
    """Watch events from a stream of JSON lines, however it is cut into chunks."""
    pending = bytearray()
    async for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line = pending + end if pending else end
            pending.clear()
            if line.strip():
                yield _event(line, decoder)
        pending += rest
        if len(pending) > MAX_EVENT_BYTES:
            raise ApiError(410, "a watch event is too large")
    if pending.strip():
        raise ApiError(0, "the watch ended within an event")


def _event(line: bytes | bytearray, decoder: Decoder) -> Json:
    try:
        event = decode(line, decoder)
    except ApiError:
        event = {}
    match event:
        case {"type": "ERROR", "object": {"code": int(code)} as status}:
            raise ApiError(code, str(status.get("message")))
        case {
            "type": "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK",
            "object": {"metadata": {"resourceVersion": str()}},
        }:
            return event
    raise ApiError(410, "a watch event cannot be read")  # 410 forces a relist, so the event is not lost.


async def _pause(transport: asyncio.Transport, activity: Activity) -> None:
    if hasattr(transport, "set_read_buffer_limits"):  # A paused TLS transport still reads up to this limit.
        transport.set_read_buffer_limits(high=1, low=0)
    transport.pause_reading()
    try:
        await activity.wait(BATCH_SECONDS)
    finally:
        if not transport.is_closing():
            transport.resume_reading()


class Store(Protocol):
    """Where a Watch puts what it reads."""

    def put(self, obj: Json) -> Hashable | None:
        """Add or replace an object. Returns its key, or None if nothing of it is kept."""

    def remove(self, obj: Json) -> None: ...

    async def keep_only(self, keys: set[Hashable]) -> None:
        """A listing has ended. Objects with other keys were deleted while no watch was open."""


class Watch:
    def __init__(
        self,
        api: Api,
        kind: Kind,
        store: Store,
        clock: Clock,
        namespace: str | None = None,
        field_selector: str = "",
        whole: bool = False,
        activity: Activity | None = None,
    ) -> None:
        """Of a pod, the store gets only the fields that the server reads, unless `whole` is set.

        With `activity`, events are read in batches while that is quiet.
        """
        self.kind, self._activity = kind, activity
        self.last_contact = clock.now()
        self.error = ""
        self.lists = 0
        self._api, self._store, self._clock, self._path = api, store, clock, kind.path(namespace)
        self._query = {"fieldSelector": field_selector} if field_selector else {}
        trimmed = kind is kinds.POD and not whole
        self._decode_page, self._decode_event = (POD_PAGE, POD_EVENT) if trimmed else (orjson.loads,) * 2
        self._version = ""
        self._relist = False
        self._response: aiohttp.ClientResponse | None = None
        self._pacer = Pacer()

    def relist(self) -> None:
        self._relist = True
        if self._response:
            self._response.close()

    async def run(self) -> None:
        backoff = 0.1
        while True:
            try:
                if self._relist or not self._version:
                    await self.list_once()
                began = self._clock.now()
                await self._watch()
                backoff = 0.1
                # An API server that is shutting down ends each watch at once; do not reconnect in a tight loop.
                await self._clock.sleep(began + 0.5 - self._clock.now())
            except ApiError as error:
                if error.status in (404, 410, 504):  # 504: our version is ahead of a restored etcd.
                    self._version = ""
                if error.status == 404 and self.kind.custom:
                    await self._store.keep_only(set())
                    self._alive()
                    await self._clock.sleep(CRD_POLL_SECONDS)
                    continue
                if error.status != 410 and not self._relist and self.error != str(error):
                    self.error = str(error)
                    log.warning("watch failed", kind=self.kind.name, error=self.error)
                await self._clock.sleep(max(error.retry_after, backoff * random.uniform(0.5, 1)))
                backoff = min(backoff * 2, _MAX_BACKOFF)

    async def list_once(self) -> None:
        # Objects are replaced in place, so a relist needs no second copy. Until it ends, deleted ones stay.
        self._relist, self._version = False, ""
        seen: set[Hashable] = set()
        async for page in self._api.pages(self._path, self._query, self._decode_page):
            for obj in page.pop("items", None) or ():
                if (key := self._store.put(obj)) is not None:
                    seen.add(key)
                await self._pacer.yield_if_due()
        await self._store.keep_only(seen)
        self._alive()
        self._version = page["metadata"]["resourceVersion"]
        self.lists += 1

    async def _watch(self) -> None:
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(random.randint((WATCH_SECONDS + 1) // 2, WATCH_SECONDS)),
        }
        timeout = aiohttp.ClientTimeout(sock_connect=5, connect=10, sock_read=SILENCE_SECONDS)
        async with self._api.open("GET", self._path, query=query, timeout=timeout) as self._response:
            if self._relist:
                return
            self._alive()
            async for event in events(self._chunks(self._response), self._decode_event):
                obj = event["object"]
                if event["type"] == "DELETED":
                    self._store.remove(obj)
                elif event["type"] != "BOOKMARK":
                    self._store.put(obj)
                self._version = obj["metadata"]["resourceVersion"]
                self._alive()
                await self._pacer.yield_if_due()

    async def _chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        async for chunk in response.content.iter_any():
            yield chunk
            transport = response.connection and response.connection.transport
            activity, is_behind = self._activity, len(chunk) >= _BACKLOG_BYTES
            if transport and activity and activity.is_quiet_for(BATCH_SECONDS) and not is_behind:
                await _pause(transport, activity)

    def _alive(self) -> None:
        self.last_contact, self.error = self._clock.now(), ""
