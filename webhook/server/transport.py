"""Routes that take and return JSON, with limits on size, time and concurrency."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import orjson
import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from webhook.apiserver.errors import ApiError
from webhook.domain.errors import BadInput
from webhook.server.tasks import crash_site

log = structlog.get_logger()

MAX_REVIEW_BYTES = 7 * 2**20  # An update holds two objects of 3 MiB.
MAX_EXTENDER_BYTES = 64 * 2**20  # Whole Nodes, if a scheduler is configured to send them.
MAX_BUFFERED_BYTES = 96 * 2**20
MAX_IN_FLIGHT = 512
BODY_SECONDS = 10
_SMALL_BODY_BYTES = 2**16

# Takes the request's body. Returns the response's body, and the outcome label for the metrics.
Verb = Callable[[object], Awaitable[tuple[Any, str]]]
Decoder = Callable[[bytes | bytearray], object]
Observer = Callable[[str, str, float], None]


def json_routes(
    verbs: Mapping[str, Verb], max_bytes: int, observe: Observer, decode: Decoder = orjson.loads
) -> list[web.RouteDef]:
    """Serve each verb as POST /<name>."""
    routes = _Routes(max_bytes, observe, decode)
    return [web.post(f"/{name}", partial(routes.handle, name, verb)) for name, verb in verbs.items()]


def require_client_name(name: str, observe: Observer) -> Middleware:
    """Reject clients whose certificate has another common name."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        subject = (request.get_extra_info("peercert") or {}).get("subject", ())
        if not request.match_info.http_exception and not any(("commonName", name) in part for part in subject):
            observe(request.path[1:], "bad_request", 0)
            raise web.HTTPForbidden(text=f"the client certificate must be for {name}\n")
        return await handler(request)

    return check


def _too_busy() -> web.HTTPError:
    return web.HTTPTooManyRequests(text="too many requests in flight\n", headers={"Retry-After": "1"})


class _Routes:
    """The routes of one port, which share its limits."""

    def __init__(self, max_bytes: int, observe: Observer, decode: Decoder) -> None:
        self._max_bytes, self._observe, self._decode = max_bytes, observe, decode
        self._in_flight = self._buffered = 0

    async def handle(self, route: str, verb: Verb, request: web.Request) -> web.Response:
        started = time.perf_counter()
        try:
            body, outcome = await self._answer(verb, await self._read_body(request))
            response = web.Response(body=body, content_type="application/json")
        except web.HTTPError as error:
            response = web.Response(status=error.status, body=error.body, headers=error.headers)
            outcome = "shed" if error.status == 429 else "bad_request"
        except ApiError as error:
            response, outcome = web.Response(status=503, text=f"{error}\n"), "error"
        except Exception as error:
            log.error("request crashed", path=request.path, **crash_site(error))
            response, outcome = web.Response(status=500, text="internal error; see Berth's log\n"), "crashed"
        self._observe(route, outcome, time.perf_counter() - started)
        return response

    async def _answer(self, verb: Verb, data: bytes | bytearray) -> tuple[bytes, str]:
        if self._in_flight >= MAX_IN_FLIGHT:
            raise _too_busy()
        self._in_flight += 1
        try:
            # With a yield on each side, requests that arrive together are read together, answered together and
            # written together. They then count as in flight, and the CPU's caches stay warm: 5% more reviews.
            await asyncio.sleep(0)
            answer, outcome = await verb(self._decode(data))
            body = orjson.dumps(answer)
            await asyncio.sleep(0)
            return body, outcome
        except orjson.JSONDecodeError as error:
            raise web.HTTPBadRequest(text=f"the body is not JSON: {error}\n") from None
        except (orjson.JSONEncodeError, RecursionError):
            raise web.HTTPBadRequest(text="the body is nested too deeply\n") from None
        except BadInput as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        finally:
            self._in_flight -= 1

    async def _read_body(self, request: web.Request) -> bytes | bytearray:
        """A slow client uses only the bytes that it has sent, and does not count as in flight."""
        too_large = (request.content_length or 0) > self._max_bytes
        content, data = request.content, bytearray()
        try:
            if content.is_eof() and not too_large:  # It has all arrived. Skipping the timer gives 6% more reviews.
                return content.read_nowait()
            async with asyncio.timeout(BODY_SECONDS):
                while not too_large and (chunk := await content.readany()):
                    data += chunk
                    self._buffered += len(chunk)
                    too_large = len(data) > self._max_bytes
                    # Nearly all bodies are small. They are still accepted when large ones have filled the buffer.
                    if self._buffered > MAX_BUFFERED_BYTES and len(data) > _SMALL_BODY_BYTES:
                        raise _too_busy()
        except TimeoutError:
            raise web.HTTPRequestTimeout(text=f"the body did not arrive within {BODY_SECONDS} s\n") from None
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise web.HTTPBadRequest(text="the body was cut short, or badly framed\n") from None
        finally:
            self._buffered -= len(data)
        if too_large:
            text = f"the body is larger than {self._max_bytes // 2**20} MiB\n"
            raise web.HTTPRequestEntityTooLarge(self._max_bytes, len(data), text=text)
        return data
