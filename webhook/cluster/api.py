"""HTTP calls to the API server, with plain JSON bodies."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Self

import aiohttp
import orjson

from webhook import __version__
from webhook.cluster.credentials import Access, Credentials
from webhook.cluster.errors import ApiError
from webhook.cluster.pacing import parse_page
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json

PAGE_SIZE = 200  # Parsing a page blocks the event loop, so pages are small.
_CREDENTIALS_SECONDS = 60
_CALL = aiohttp.ClientTimeout(total=30, sock_connect=5)

Query = Mapping[str, str]


class Api:
    def __init__(self, kubeconfig: str | None) -> None:
        self._credentials = Credentials(kubeconfig)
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

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(self, method: str, path: str, body: Json | None = None, query: Query | None = None) -> Json:
        async with self.open(method, path, body, query) as response:
            return parse_page(await response.read())

    async def find(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(self, path: str, query: Query | None = None) -> AsyncIterator[Json]:
        """One consistent listing, a page at a time."""
        paging = {"limit": str(PAGE_SIZE)}
        while True:
            page = await self.call("GET", path, query={**(query or {}), **paging})
            yield page
            if not page["metadata"].get("continue"):
                return
            paging["continue"] = page["metadata"]["continue"]

    async def items(self, path: str, query: Query | None = None) -> list[Json]:
        return [item async for page in self.pages(path, query) for item in page.get("items") or ()]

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
        except (aiohttp.ClientError, OSError, orjson.JSONDecodeError) as error:
            raise ApiError(0, f"no answer from the API server: {error or type(error).__name__}") from None

    async def _send(
        self, access: Access, method: str, path: str, body: Json | None, query: Query | None,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:  # fmt: skip
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        if access.authorization:
            headers["Authorization"] = access.authorization
        return await self._session.request(
            method,
            access.server + path,
            params=query,
            data=None if body is None else orjson.dumps(body),
            headers=headers,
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
