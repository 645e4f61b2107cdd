"""Keeps one kind of object in the cache up to date, by listing it and then watching it."""

import random
from collections.abc import AsyncIterable, AsyncIterator, Hashable

import aiohttp
import orjson
import structlog

from webhook.cluster import kinds
from webhook.cluster.api import Api
from webhook.cluster.cache import ClusterCache, key_of
from webhook.cluster.decoding import POD_EVENT, POD_PAGE, Decoder, decode
from webhook.cluster.errors import ApiError
from webhook.cluster.kinds import Kind
from webhook.cluster.pacing import Pacer
from webhook.domain.objects import Json

log = structlog.get_logger()

# The server ends each watch within this time, so a longer silence is a dead connection.
WATCH_SECONDS = 20
SILENCE_SECONDS = 25
CRD_POLL_SECONDS = 3
MAX_EVENT_BYTES = 32 * 2**20
_MAX_BACKOFF = 3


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


def selection(kind: Kind) -> dict[str, str]:
    return {"fieldSelector": kinds.UNFINISHED} if kind is kinds.POD else {}


class Watch:
    def __init__(self, api: Api, cache: ClusterCache, kind: Kind, namespace: str | None = None) -> None:
        self.kind = kind
        self.last_contact = cache.clock.now()
        self.error = ""
        self.lists = 0
        self._api, self._cache, self._path = api, cache, kind.path(namespace)
        self._decode_page, self._decode_event = (POD_PAGE, POD_EVENT) if kind is kinds.POD else (orjson.loads,) * 2
        self._version = ""
        self._relist = False
        self._response: aiohttp.ClientResponse | None = None
        self._pacer = Pacer()

    def relist(self) -> None:
        self._relist = True
        if self._response:
            self._response.close()

    async def run(self) -> None:
        if self.kind is kinds.POD:
            # List pods after claims. If a claim was deleted before Berth started, its pods are then all in the list.
            await self._cache.wait_for_sync(kinds.LEASE)
        backoff = 0.1
        while True:
            try:
                if self._relist or not self._version:
                    await self._list()
                began = self._cache.clock.now()
                await self._watch()
                backoff = 0.1
                # An API server that is shutting down ends each watch at once; do not reconnect in a tight loop.
                await self._cache.clock.sleep(began + 0.5 - self._cache.clock.now())
            except ApiError as error:
                if error.status in (404, 410, 504):  # 504: our version is ahead of a restored etcd.
                    self._version = ""
                if error.status == 404 and self.kind.custom:
                    await self._keep_only(set())
                    await self._cache.clock.sleep(CRD_POLL_SECONDS)
                    continue
                if error.status != 410 and not self._relist and self.error != str(error):
                    self.error = str(error)
                    log.warning("watch failed", kind=self.kind.name, error=self.error)
                await self._cache.clock.sleep(max(error.retry_after, backoff * random.uniform(0.5, 1)))
                backoff = min(backoff * 2, _MAX_BACKOFF)

    async def _list(self) -> None:
        # Records are replaced in place, so a relist needs no second copy. Until it ends, deleted pods still count.
        self._relist, self._version = False, ""
        seen: set[Hashable] = set()
        table = self._cache.records(self.kind)
        async for page in self._api.pages(self._path, selection(self.kind), self._decode_page):
            for obj in page.pop("items", None) or ():
                if (key := self._apply(obj)) in table or (self.kind, key) in self._cache.unreadable:
                    seen.add(key)
                await self._pacer.yield_if_due()
        await self._keep_only(seen)
        self._version = page["metadata"]["resourceVersion"]
        self.lists += 1

    async def _keep_only(self, seen: set[Hashable]) -> None:
        unreadable = {key for kind, key in self._cache.unreadable if kind is self.kind}
        for key in (self._cache.records(self.kind).keys() | unreadable) - seen:
            self._cache.delete(self.kind, key)
            await self._pacer.yield_if_due()
        self._alive()
        self._cache.mark_synced(self.kind)

    async def _watch(self) -> None:
        query = {
            **selection(self.kind),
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
            async for event in events(self._response.content.iter_any(), self._decode_event):
                obj = event["object"]
                if event["type"] == "DELETED":
                    self._cache.delete(self.kind, key_of(self.kind, obj))
                elif event["type"] != "BOOKMARK":
                    self._apply(obj)
                self._version = obj["metadata"]["resourceVersion"]
                self._alive()
                await self._pacer.yield_if_due()

    def _apply(self, obj: Json) -> Hashable:
        key = key_of(self.kind, obj)
        try:
            self._cache.update(self.kind, obj)
        except Exception as error:  # Whatever is wrong with one object, the others must still be watched.
            log.warning("object cannot be read", **self._cache.mark_unreadable(self.kind, obj, error)._asdict())
        return key

    def _alive(self) -> None:
        self.last_contact, self.error = self._cache.clock.now(), ""
