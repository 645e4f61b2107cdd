"""Starts the server, and stops it without dropping a call."""

import asyncio
import gc
import signal
from contextlib import AsyncExitStack, suppress
from functools import partial

import structlog

from webhook import __version__
from webhook.cluster.api import Api
from webhook.scheduling.extender import BIND_SECONDS
from webhook.server.app import App
from webhook.server.certificates import keep_certificates
from webhook.server.listener import Listener
from webhook.server.options import Options
from webhook.server.process import allow_many_connections, return_memory
from webhook.server.transport import MAX_EXTENDER_BYTES, MAX_REVIEW_BYTES, JsonRoutes

log = structlog.get_logger()


async def serve(options: Options) -> None:
    stop = asyncio.Event()
    hurry = asyncio.Event()  # Ctrl-C, or a second signal, cuts the drain short.

    def on_signal(number: int) -> None:
        if stop.is_set() or number == signal.SIGINT:
            hurry.set()
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    allow_many_connections()
    async with AsyncExitStack() as stack:
        api = None if options.objects else await stack.enter_async_context(Api(options.kubeconfig))
        app = App(options, api)
        stack.push_async_callback(app.tasks.stop)
        starting = asyncio.create_task(_start(app, options, api, stack), name="start")
        stopping = asyncio.create_task(stop.wait(), name="await a signal")
        await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
        if not starting.done():
            starting.cancel()
            return
        listeners = starting.result()
        await stopping
        # Endpoints take a moment to drop us, so keep serving.
        log.info("draining", seconds=options.drain_seconds)
        app.draining = True
        for listener in listeners:
            listener.draining = True
        with suppress(TimeoutError):
            await asyncio.wait_for(hurry.wait(), options.drain_seconds)
    log.info("stopped")


async def _start(app: App, options: Options, api: Api | None, stack: AsyncExitStack) -> list[Listener]:
    listeners, ports = [], {}

    async def listen(name: str, listener: Listener, port: int, verify_clients: bool | None) -> None:
        tls = None if verify_clients is None else app.identity.listening_context(verify_clients=verify_clients)
        ports[name] = await listener.open(options.address, port, tls)
        stack.push_async_callback(listener.close, BIND_SECONDS + 1)
        app.tasks.keep(f"idle connections ({name})", listener.sweep)
        listeners.append(listener)

    await listen("metrics", Listener(app.probe), options.metrics_port, None)
    await keep_certificates(app.identity, options, api, app.tasks)
    extender, observe = app.extender, app.metrics.observe
    verbs = {
        "/filter": extender.filter,
        "/prioritize": extender.prioritize,
        "/bind": extender.bind,
        "/preempt": extender.preempt,
    }
    admission = JsonRoutes({"/mutate": app.mutate}, MAX_REVIEW_BYTES, observe)
    await listen("admission", Listener(admission), options.admission_port, False)
    scheduling = JsonRoutes(verbs, MAX_EXTENDER_BYTES, observe, options.client_name)
    await listen("extender", Listener(scheduling), options.extender_port, True)
    gc.collect()
    gc.freeze()  # Modules never become garbage; a full collection need not visit them.
    app.start()
    app.tasks.keep("memory", return_memory, 10)
    if api and options.scheduler_version:
        app.tasks.keep("versions", partial(app.monitor.compare_versions, api, options.scheduler_version), 300)
    app.listening = True
    log.info("listening", version=__version__, **ports)
    return listeners
