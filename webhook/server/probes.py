"""The plain HTTP port: /healthz, /readyz, /status and /metrics."""

from collections import Counter

import orjson
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from webhook import __version__
from webhook.cluster.coverage import Coverage
from webhook.domain.objects import Json
from webhook.inspection.findings import ERRORS
from webhook.inspection.health import SWITCHED_OFF, observe_notices, state
from webhook.server.state import ServerState

_WATCH_ERROR_SECONDS = 5
_MAX_CONDITIONS = 50


def own_errors(server: ServerState) -> dict[str, list[str]]:
    """What keeps Berth from doing its job, by the part that has the error. No message names a pod."""
    now = server.cache.clock.now()
    return {
        "tasks": [f"{name}: {error}" for name, error in server.tasks.errors.items()]
        + [f"{queue.name}: {queue.error}" for queue in server.queues if queue.error],
        "watches": [
            f"watch {watch.kind.resource}: {watch.error}"
            for watch in server.watches
            if watch.error and now - watch.last_contact > _WATCH_ERROR_SECONDS
        ],
        "claims": [f"claims: {error}" for error in server.claims.errors],
        "objects": [f"unreadable_object: a {kind.name}; the log names it" for kind, _ in server.cache.unreadable],
    }


def _status(server: ServerState) -> Json:
    """Any pod can read this, so it counts findings and names no pod."""
    conditions = [SWITCHED_OFF] * server.cache.index(Coverage).switched_off
    conditions += [error for errors in own_errors(server).values() for error in errors]
    found = Counter(finding.kind for finding in server.monitor.findings)
    # Taken from the cache, which is more recent than the last audit.
    found["unreadable_claim"] = sum(bool(claim.fault) for claim in server.cache.claims.values())
    conditions += [f"{kind}: {found[kind]} found; `berth audit` names them" for kind in ERRORS if found[kind]]
    notices = observe_notices(server.cache.config.placement)
    missing = server.missing_workers.total()
    notices += [f"{missing} worker(s) should exist and do not; `berth status` names them"] * bool(missing)
    return state(conditions[:_MAX_CONDITIONS], not server.ready or bool(missing), notices) | {"version": __version__}


def probe_routes(server: ServerState) -> list[web.RouteDef]:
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
