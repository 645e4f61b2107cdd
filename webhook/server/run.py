"""Starts the server, and stops it without dropping a call."""

import asyncio
import ctypes
import gc
import resource
import signal
import ssl
from contextlib import AsyncExitStack, suppress

import structlog
from aiohttp import web
from aiohttp.typedefs import Middleware

from webhook import __version__
from webhook.apiserver.api import Api
from webhook.apiserver.calls import CallLimit
from webhook.binding.outcomes import BIND_SECONDS
from webhook.cluster.coverage import Coverage
from webhook.server.certificates import keep_certificates
from webhook.server.listener import Listener
from webhook.server.options import Options
from webhook.server.probes import probe_routes
from webhook.server.state import ServerState
from webhook.server.state_metrics import StateCollector
from webhook.server.switch import CHECK_SECONDS, Switch
from webhook.server.transport import MAX_EXTENDER_BYTES, MAX_REVIEW_BYTES, json_routes, require_client_name

log = structlog.get_logger()

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


async def serve(options: Options) -> None:
    stop = asyncio.Event()
    hurry = asyncio.Event()  # Ctrl-C, or a second signal, cuts the drain short.

    def on_signal(number: int) -> None:
        if stop.is_set() or number == signal.SIGINT:
            hurry.set()
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    _allow_many_connections()
    async with AsyncExitStack() as stack:
        api = None
        if not options.objects:
            api = await stack.enter_async_context(Api(options.kubeconfig, options.context, CallLimit()))
        server = ServerState(options, api)
        stack.push_async_callback(server.tasks.stop)
        starting = asyncio.create_task(_start(server, options, api, stack), name="start")
        stopping = asyncio.create_task(stop.wait(), name="await a signal")
        await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
        if not starting.done():
            starting.cancel()
            return
        listeners = starting.result()
        await stopping
        # The Service keeps sending requests for a moment after SIGTERM, so keep serving.
        log.info("draining", seconds=options.drain_seconds)
        server.draining = True
        for listener in listeners:
            listener.draining = True
        with suppress(TimeoutError):
            await asyncio.wait_for(hurry.wait(), options.drain_seconds)
    log.info("stopped")


async def _start(server: ServerState, options: Options, api: Api | None, stack: AsyncExitStack) -> list[Listener]:
    listeners, ports = [], {}

    async def listen(
        name: str, routes: list[web.RouteDef], port: int, tls: ssl.SSLContext | None, *middlewares: Middleware
    ) -> None:
        listener = Listener(routes, middlewares, shutdown_seconds=BIND_SECONDS + 1)
        ports[name] = await listener.open(options.address, port, tls)
        stack.push_async_callback(listener.close)
        server.tasks.repeat(f"idle connections ({name})", listener.close_unused_connections)
        listeners.append(listener)

    server.metrics.registry.register(StateCollector(server))
    await listen("metrics", probe_routes(server), options.metrics_port, None)
    await keep_certificates(server.identity, options, api, server.tasks)
    extender, observe, tls = server.extender, server.metrics.observe, server.identity.listening_context
    hooks = {"mutate": server.mutate, "binding": server.bindings.handle, "volume": server.volumes.handle}
    admission = json_routes(hooks, MAX_REVIEW_BYTES, observe, server.decode_review)
    await listen("admission", admission, options.admission_port, tls(verify_clients=False))
    verbs = {
        "filter": extender.filter,
        "prioritize": extender.prioritize,
        "bind": extender.bind,
        "preempt": extender.preempt,
    }
    scheduling = json_routes(verbs, MAX_EXTENDER_BYTES, observe)
    checks = [require_client_name(options.client_name, observe)] if options.client_name else []
    await listen("extender", scheduling, options.extender_port, tls(verify_clients=True), *checks)
    _exclude_modules_from_garbage_collection()
    server.start_tasks()
    server.tasks.repeat("memory", _return_memory, 10)
    log.info("listening", version=__version__, **ports)
    if api and options.webhook_configuration:
        await server.cache.wait_for_sync()
        switch = Switch(api, options.namespace, options.webhook_configuration, server.cache.index(Coverage))
        await server.tasks.until_done("first start", switch.end_first_start)
        server.tasks.repeat("switch", switch.follow, CHECK_SECONDS)
    server.listening = True
    return listeners


def _allow_many_connections() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _exclude_modules_from_garbage_collection() -> None:
    """A full garbage collection blocks every request. With 15,000 workers, this halves it, from about 150 ms."""
    gc.collect()
    gc.freeze()


async def _return_memory() -> None:
    """glibc keeps the buffers of closed TLS connections. Without this, memory grows with each burst of connections."""
    if _trim:
        _trim(0)
