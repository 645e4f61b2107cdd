"""What stands between the parts on loopback: a Service's balancer, and a bad network to the API server."""

import asyncio
import itertools
import random
import ssl
import threading
import time
from contextlib import suppress

import aiohttp
from aiohttp import web

from tests.harness.processes import free_port


class Background:
    """An event loop in a thread, which ends with all its tasks."""

    def __enter__(self):
        started = threading.Event()

        async def main():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            try:
                close = await self.open()
            finally:
                started.set()
            await self._stop.wait()
            await close()

        self._thread = threading.Thread(target=asyncio.run, args=[main()], daemon=True)
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()


async def serve_https(handler, port, certs):
    """For `Background.open`: returns the function that stops the server."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certs / "tls.crt", certs / "tls.key")
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
    return runner.cleanup


class Balancer(Background):
    """Gives each new connection to the next of `backends()` that takes it."""

    def __init__(self, backends, host="127.0.0.1", port=None):
        self.backends, self.host, self.port = backends, host, port or free_port()
        self._turn = itertools.count()

    async def open(self):
        server = await asyncio.start_server(self._serve, self.host, self.port)

        async def close():
            server.close()

        return close

    async def _serve(self, reader, writer):
        backends = list(self.backends())
        first = next(self._turn) % max(len(backends), 1)
        with suppress(asyncio.CancelledError):
            for backend in backends[first:] + backends[:first]:
                with suppress(OSError):
                    far_reader, far_writer = await asyncio.open_connection(*backend)
                    await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))
                    break
        writer.close()


async def _pump(reader, writer):
    try:
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()


class ApiProxy(Background):
    """Passes calls on to the real API server, and mistreats them on request."""

    def __init__(self, plane, delay=0, listener=None):
        """`listener` is a bound socket, for a client in another network namespace."""
        self.delay = delay  # Of watch events, in seconds.
        self.latency = 0  # Of each call, in seconds.
        self.silent = False  # Watches stay open, and say nothing more.
        self.refuse = lambda method, path: None  # A status to give instead of passing the call on.
        self.lose_reply = lambda method, path: False
        self.hold = lambda method, path: False  # While true, the call waits.
        self.calls = []
        self.connections = set()  # Those that have carried a call.
        self._plane, self._port, self._listener = (
            plane,
            listener.getsockname()[1] if listener else free_port(),
            listener,
        )
        self.kubeconfig = plane.write_kubeconfig(
            f"proxy-{self._port}", {"token": plane.token}, f"http://127.0.0.1:{self._port}"
        )

    def unwell(self, seed=1):
        """Add 80 ms to each call, and answer one in twenty with 429 or 500."""
        dice, self.latency = random.Random(seed), 0.08
        self.refuse = lambda *_: dice.choice([429, 500]) if dice.random() < 0.05 else None
        return self

    async def open(self):
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._plane.ca), limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await (
            web.SockSite(runner, self._listener) if self._listener else web.TCPSite(runner, "127.0.0.1", self._port)
        ).start()

        async def close():
            await runner.cleanup()
            await self._session.close()

        return close

    async def _handle(self, request):
        call, query, body = (request.method, request.path), dict(request.query), await request.read()
        if "watch" not in query:
            self.calls.append(call)
            self.connections.add(request.transport.get_extra_info("peername"))
        await asyncio.sleep(self.latency)
        while self.hold(*call):
            await asyncio.sleep(0.01)
        if status := self.refuse(*call):
            return web.json_response({"message": "refused by the test"}, status=status)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        url = self._plane.url + request.rel_url.raw_path
        try:
            async with self._session.request(request.method, url, params=query, data=body, headers=headers) as answer:
                if "watch" in query and answer.status == 200:
                    return await self._stream(request, answer)
                data = await answer.read()
        except aiohttp.ClientError:
            return web.json_response({"message": "the API server is down"}, status=502)
        if self.lose_reply(*call):
            request.transport.abort()
        return web.Response(status=answer.status, body=data)

    async def _stream(self, request, answer):
        response, queue = web.StreamResponse(), asyncio.Queue()
        await response.prepare(request)

        async def read():
            with suppress(aiohttp.ClientError):
                async for chunk in answer.content.iter_any():
                    queue.put_nowait((time.monotonic() + self.delay, chunk))
            queue.put_nowait((0, None))

        reading = asyncio.create_task(read())
        try:
            while True:
                due, chunk = await queue.get()
                await asyncio.sleep(due - time.monotonic())
                if self.silent:
                    await asyncio.Event().wait()
                if chunk is None:
                    return response
                await response.write(chunk)
        finally:
            reading.cancel()
