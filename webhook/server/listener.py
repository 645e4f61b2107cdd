"""A port and its connections."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from webhook.domain.errors import BadInput

MAX_UNPROVEN = 1024
FIRST_REQUEST_SECONDS = 10
# Longer than the API server's 90 s, so that it is never the one surprised by a close.
KEEPALIVE_SECONDS = 120

Handler = Callable[[web.BaseRequest], Awaitable[web.Response]]


class Listener:
    """One port. Connections that never bring a request are closed, the oldest first."""

    def __init__(self, handler: Handler) -> None:
        self.draining = False
        self._handler = handler
        self._http = web.Server(
            self._handle, access_log=None, keepalive_timeout=KEEPALIVE_SECONDS, auto_decompress=False
        )
        self._unproven: dict[web.RequestHandler, float] = {}

    async def open(self, address: str | None, port: int, tls: ssl.SSLContext | None) -> int:
        handshake = FIRST_REQUEST_SECONDS if tls else None
        try:
            self._socket = await asyncio.get_running_loop().create_server(
                self._accept, address, port, ssl=tls, ssl_handshake_timeout=handshake, backlog=2048
            )
        except OSError as error:
            raise BadInput(f"cannot listen on {address or '*'}:{port}: {error.strerror}") from None
        return int(self._socket.sockets[0].getsockname()[1])

    def _accept(self) -> web.RequestHandler:
        connection = self._http()
        self._unproven[connection] = time.monotonic()
        if len(self._unproven) > MAX_UNPROVEN:
            self._hang_up(next(iter(self._unproven)))
        return connection

    def _hang_up(self, connection: web.RequestHandler) -> None:
        del self._unproven[connection]
        if connection.transport:
            connection.transport.abort()

    async def sweep(self) -> None:
        cutoff = time.monotonic() - FIRST_REQUEST_SECONDS
        for connection in [connection for connection, since in self._unproven.items() if since < cutoff]:
            self._hang_up(connection)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        if self._unproven:
            self._unproven.pop(request.protocol, None)
        response = await self._handler(request)
        if self.draining:
            response.force_close()  # The client's next call then goes to another replica.
        return response

    async def close(self, seconds: float) -> None:
        """Stop listening, and wait for the requests in flight."""
        self._socket.close()
        self._http.pre_shutdown()
        await self._http.shutdown(seconds)
