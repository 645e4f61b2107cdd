"""HTTP: JSON in, JSON out, within limits. It knows nothing of pods."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import orjson
import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError

from webhook.domain.errors import BadInput
from webhook.server.tasks import crash_site

log = structlog.get_logger()

MAX_REVIEW_BYTES = 7 * 2**20  # An update holds two objects of 3 MiB.
MAX_EXTENDER_BYTES = 64 * 2**20  # Whole Nodes, if a scheduler is configured to send them.
MAX_BUFFERED_BYTES = 96 * 2**20
MAX_IN_FLIGHT = 512
BODY_SECONDS = 10

Verb = Callable[[Any], Awaitable[tuple[Any, str]]]
Observer = Callable[[str, str, float], None]


class _Rejected(Exception):
    def __init__(self, status: int, text: str, outcome: str = "bad_request") -> None:
        self.status, self.text, self.outcome = status, text, outcome


def _busy() -> _Rejected:
    return _Rejected(429, "too many requests in flight", "shed")


class JsonRoutes:
    def __init__(
        self, verbs: Mapping[str, Verb], max_bytes: int, observe: Observer, client_name: str | None = None
    ) -> None:
        self._verbs, self._max_bytes, self._observe, self._client_name = verbs, max_bytes, observe, client_name
        self._in_flight = self._buffered = 0

    async def __call__(self, request: web.BaseRequest) -> web.Response:
        path = request.path
        verb = self._verbs.get(path)
        if verb is None:
            return web.Response(status=404, text=f"this port serves {', '.join(self._verbs)}\n")
        started = time.perf_counter()
        try:
            body, outcome = await self._answer(request, verb)
            response = web.Response(body=body, content_type="application/json")
        except _Rejected as rejected:
            response, outcome = web.Response(status=rejected.status, text=rejected.text + "\n"), rejected.outcome
            if rejected.status == 429:
                response.headers["Retry-After"] = "1"
        except Exception as error:
            log.error("request crashed", path=path, **crash_site(error))
            response, outcome = web.Response(status=500, text="internal error; see Berth's log\n"), "crashed"
        self._observe(path, outcome, time.perf_counter() - started)
        return response

    async def _answer(self, request: web.BaseRequest, verb: Verb) -> tuple[bytes, str]:
        if request.method != "POST":
            raise _Rejected(405, "use POST")
        if self._client_name and self._client_name not in _common_names(request):
            raise _Rejected(403, f"the client certificate must be for {self._client_name}")
        data = await self._read(request)
        if self._in_flight >= MAX_IN_FLIGHT:
            raise _busy()
        self._in_flight += 1
        try:
            answer, outcome = await verb(orjson.loads(data))
            body = orjson.dumps(answer)
            # Requests that arrived together are worked in a row, and written in a row. The processor's caches then
            # stay warm, and a queue shows in the count above, though most requests never wait for anything.
            await asyncio.sleep(0)
            return body, outcome
        except orjson.JSONDecodeError as error:
            raise _Rejected(400, f"the body is not JSON: {error}") from None
        except (orjson.JSONEncodeError, RecursionError):
            raise _Rejected(400, "the body is nested too deeply") from None
        except BadInput as error:
            raise _Rejected(400, str(error)) from None
        finally:
            self._in_flight -= 1

    async def _read(self, request: web.BaseRequest) -> bytes | bytearray:
        """A slow client costs only the bytes that it has sent, and no place among the requests in flight."""
        too_large = (request.content_length or 0) > self._max_bytes
        content, data = request.content, bytearray()
        try:
            if content.is_eof() and not too_large:
                return content.read_nowait()
            async with asyncio.timeout(BODY_SECONDS):
                while not too_large and (chunk := await content.readany()):
                    data += chunk
                    self._buffered += len(chunk)
                    too_large = len(data) > self._max_bytes
                    # Small bodies, which are nearly all, still pass when large ones have filled the buffer.
                    if self._buffered > MAX_BUFFERED_BYTES and len(data) > 2**16:
                        raise _busy()
        except TimeoutError:
            raise _Rejected(408, f"the body did not arrive within {BODY_SECONDS} s") from None
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise _Rejected(400, "the body was cut short, or badly framed") from None
        finally:
            self._buffered -= len(data)
        if too_large:
            raise _Rejected(413, f"the body is larger than {self._max_bytes // 2**20} MiB")
        return data


def _common_names(request: web.BaseRequest) -> list[str]:
    subject = (request.get_extra_info("peercert") or {}).get("subject", ())
    return [value for part in subject for key, value in part if key == "commonName"]
