"""HTTP calls to the API server, with plain JSON bodies."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Self, TypeVar

import aiohttp
import orjson

from webhook import __version__
from webhook.apiserver.calls import CallLimit
from webhook.apiserver.credentials import Access, Credentials
from webhook.apiserver.decoding import Decoder, parse_page
from webhook.apiserver.errors import ApiError, retry
from webhook.clock import Clock
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json

PAGE_SIZE = 200  # Parsing a page blocks the event loop, so pages are small.
PAGE_BYTES = 8 * 2**20
_CREDENTIALS_SECONDS = 60
_CALL = aiohttp.ClientTimeout(total=30, sock_connect=5)

Query = Mapping[str, str]
T = TypeVar("T")


class Api:
    def __init__(self, kubeconfig: str | None, context: str | None = None, limit: CallLimit | None = None) -> None:
        """With `limit`, a call may still be sent after its caller is cancelled. Watches are not limited."""
        self._limit = limit
        self._credentials, self._clock = Credentials(kubeconfig, context), Clock()
        self._renewal = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._access = await self._credentials.load()
        self._loaded = time.monotonic()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=64, keepalive_timeout=30),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"berth/{__version__}", "Accept": "application/json"},
        )
        return self

    @property
    def access(self) -> Access:
        return self._access

    async def __aexit__(self, *_: object) -> None:
        if self._limit:
            await self._limit.close()
        await self._session.close()

    async def call(self, method: str, path: str, body: Json | None = None, query: Query | None = None) -> Json:
        return parse_page(await self._limited(partial(self._read, method, path, body, query)))

    async def _limited(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await (self._limit.run(call) if self._limit else call())

    async def _read(self, method: str, path: str, body: Json | None, query: Query | None) -> bytes:
        async with self.open(method, path, body, query) as response:
            return await response.read()

    async def find(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(
        self, path: str, query: Query | None = None, decoder: Decoder = orjson.loads
    ) -> AsyncIterator[Json]:
        """One consistent listing, a page at a time. A page that fails is retried, and one too large is split."""
        limit = PAGE_SIZE
        position: dict[str, str] = {}
        while True:
            page_query = {**(query or {}), **position, "limit": str(limit)}
            max_bytes = PAGE_BYTES if limit > 1 else None
            data = await retry(partial(self._try_page, path, page_query, max_bytes), self._clock)
            if data is None:
                limit = max(1, limit // 8)
                continue
            if len(data) < PAGE_BYTES // 4:
                limit = min(limit * 2, PAGE_SIZE)
            page = parse_page(data, decoder)
            del data
            yield page
            if not page["metadata"].get("continue"):
                return
            position = {"continue": page["metadata"]["continue"]}

    async def _try_page(self, path: str, query: Query, max_bytes: int | None, _is_retry: bool) -> bytearray | None:
        return await self._limited(partial(self._read_page, path, query, max_bytes))

    async def _read_page(self, path: str, query: Query, max_bytes: int | None) -> bytearray | None:
        data = bytearray()
        async with self.open("GET", path, query=query) as response:
            async for chunk in response.content.iter_any():
                data += chunk
                if max_bytes and len(data) > max_bytes:
                    response.close()
                    return None
        return data

    async def items(
        self, path: str, query: Query | None = None, keep: Callable[[Json], bool] = lambda _: True
    ) -> list[Json]:
        return [item async for page in self.pages(path, query) for item in page.get("items") or () if keep(item)]

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: Query | None = None,
        timeout: aiohttp.ClientTimeout = _CALL,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response. Any failure, including one while the body is read, raises ApiError."""
        access = self._access
        if time.monotonic() - self._loaded > _CREDENTIALS_SECONDS:
            access = await self._renew(access)
        try:
            response = await self._send(access, method, path, body, query, timeout)
            if response.status == 401:
                response.release()
                response = await self._send(await self._renew(access), method, path, body, query, timeout)
            async with response:
                if response.status >= 300:
                    raise await _failure(response)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or ("the call timed out" if isinstance(error, TimeoutError) else type(error).__name__)
            raise ApiError(0, f"no answer from the API server: {cause}") from None

    async def _send(
        self, access: Access, method: str, path: str, body: Json | None, query: Query | None,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:  # fmt: skip
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        return await self._session.request(
            method,
            access.server + path,
            params=query,
            data=None if body is None else orjson.dumps(body),
            headers=[*headers.items(), *access.headers],
            ssl=access.tls,
            server_hostname=access.server_name,
            proxy=access.proxy,
            timeout=timeout,
            allow_redirects=False,
        )

    async def _renew(self, used: Access) -> Access:
        async with self._renewal:
            if self._access is used:
                try:
                    self._access = await self._credentials.load()
                except BadInput as error:
                    raise ApiError(0, str(error)) from None
                self._loaded = time.monotonic()
        return self._access


async def _failure(response: aiohttp.ClientResponse) -> ApiError:
    body = await response.read()
    try:
        message = str(orjson.loads(body)["message"])
    except (orjson.JSONDecodeError, KeyError, TypeError):
        message = body[:200].decode(errors="replace").strip()
    wait = response.headers.get("Retry-After", "")
    return ApiError(response.status, message, float(wait) if wait.isdecimal() else 0)
