"""The plain HTTP port: /healthz, /readyz, /status and /metrics."""

import orjson
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from webhook.server import health
from webhook.server.state import ServerState
from webhook.server.state_metrics import StateCollector


def probe_routes(server: ServerState) -> list[web.RouteDef]:
    server.metrics.registry.register(StateCollector(server))

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if server.ready else web.Response(status=503, text="not ready\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(server.metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def status(_: web.Request) -> web.Response:
        return web.Response(body=orjson.dumps(health.status(server)), content_type="application/json")

    return [web.get(f"/{handler.__name__}", handler) for handler in (healthz, readyz, metrics, status)]
