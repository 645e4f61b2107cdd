"""Serves routes on one port, as an aiohttp application."""

import asyncio
import ssl
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Middleware

from webhook.domain.errors import HostError

MAX_UNUSED_CONNECTIONS = 1024
FIRST_REQUEST_SECONDS = 10
# Longer than the API server's 90 s, so that Berth never closes a connection that the API server is about to reuse.
KEEPALIVE_SECONDS = 120


class Listener:
    """Unlike aiohttp's TCPSite, it limits connections that never send a request, and closes the oldest first."""

    def __init__(
        self, routes: Iterable[web.RouteDef], middlewares: Iterable[Middleware], shutdown_seconds: float
    ) -> None:
        self.draining = False
        self._unused: dict[web.RequestHandler, float] = {}
        app = web.Application(middlewares=middlewares)
        for route in routes:
            # Not a middleware: an application that has any answers 4% fewer reviews.
            app.router.add_routes([web.route(route.method, route.path, partial(self._handle, route.handler))])
        self._runner = web.AppRunner(
            app,
            access_log=None,
            keepalive_timeout=KEEPALIVE_SECONDS,
            auto_decompress=False,
            shutdown_timeout=shutdown_seconds,
        )

    async def open(self, address: str | None, port: int, tls: ssl.SSLContext | None) -> int:
        await self._runner.setup()
        handshake = FIRST_REQUEST_SECONDS if tls else None
        try:
            self._socket = await asyncio.get_running_loop().create_server(
                self._accept, address, port, ssl=tls, ssl_handshake_timeout=handshake, backlog=2048
            )
        except OSError as error:
            raise HostError(f"cannot listen on {address or '*'}:{port}: {error.strerror}") from None
        return int(self._socket.sockets[0].getsockname()[1])

    async def close(self) -> None:
        """Stop listening, and wait for the requests in flight."""
        self._socket.close()
        await self._runner.cleanup()

    async def close_unused_connections(self) -> None:
        cutoff = time.monotonic() - FIRST_REQUEST_SECONDS
        for connection in [connection for connection, since in self._unused.items() if since < cutoff]:
            self._abort(connection)

    def _accept(self) -> web.RequestHandler:
        assert self._runner.server
        connection = self._runner.server()
        self._unused[connection] = time.monotonic()
        if len(self._unused) > MAX_UNUSED_CONNECTIONS:
            self._abort(next(iter(self._unused)))
        return connection

    def _abort(self, connection: web.RequestHandler) -> None:
        del self._unused[connection]
        if connection.transport:
            connection.transport.abort()

    async def _handle(self, handler: Any, request: web.Request) -> web.StreamResponse:
        self._unused.pop(request.protocol, None)
        response: web.StreamResponse = await handler(request)
        if self.draining:
            response.force_close()  # The client then reconnects, and reaches another replica.
        return response
