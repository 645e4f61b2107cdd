"""The plain HTTP port: /healthz, /readyz, /status and /metrics."""

import orjson
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from webhook.domain.objects import Json
from webhook.reports.status import conditions_of, state
from webhook.server.state import ServerState
from webhook.server.state_metrics import StateCollector

_WATCH_ERROR_SECONDS = 5
_MAX_CONDITIONS = 50


def _status(server: ServerState) -> Json:
    now = server.cache.clock.now()
    conditions = [f"{name}: {error}" for name, error in server.tasks.errors.items()]
    conditions += [
        f"watch {watch.kind.plural}: {watch.error}"
        for watch in server.watches
        if watch.error and now - watch.last_contact > _WATCH_ERROR_SECONDS
    ]
    # Taken from the cache, which is more recent than the last audit.
    conditions += [f"unreadable_claim: {c.node}: {c.fault}" for c in server.cache.claims.values() if c.fault]
    conditions += conditions_of([finding for finding in server.monitor.findings if finding.kind != "unreadable_claim"])
    return state(conditions[:_MAX_CONDITIONS], working=not server.ready)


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
        return web.Response(body=orjson.dumps(_status(server)), content_type="application/json")

    return [web.get(f"/{handler.__name__}", handler) for handler in (healthz, readyz, metrics, status)]
