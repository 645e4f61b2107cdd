"""The running server's state, and what each route answers."""

import time
from functools import partial
from typing import Any

import orjson
import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from webhook.admission.review import decide, read_review, reply
from webhook.cluster import kinds
from webhook.cluster.api import Api
from webhook.cluster.facts import Facts
from webhook.cluster.lookups import Lookups
from webhook.cluster.memory import MemoryStore
from webhook.cluster.records import reads_alike
from webhook.cluster.snapshot import load_snapshot
from webhook.cluster.store import LiveStore
from webhook.cluster.view import View, key_of
from webhook.cluster.watch import Watch
from webhook.domain.tree import Json, dig
from webhook.expanders.chain import Chain
from webhook.files.objects import read_objects
from webhook.pki.identity import Identity
from webhook.reports.status import conditions_of, state
from webhook.scheduling.extender import Extender
from webhook.server.metrics import Metrics
from webhook.server.monitor import Monitor
from webhook.server.options import Options
from webhook.server.reloading import ConfigFile
from webhook.server.tasks import Tasks

log = structlog.get_logger()

_AUDIT_SECONDS = 15
_WATCH_TROUBLE_SECONDS = 5
_MAX_CONDITIONS = 50


class App:
    def __init__(self, options: Options, api: Api | None) -> None:
        self._config = ConfigFile(options.source)
        self.chain = self._config.first
        self.view = View(self.chain.config)
        self.tasks = Tasks()
        self.identity = Identity()
        self.monitor = Monitor(self.view)
        self.listening = self.draining = False
        self.watches: list[Watch] = []
        self._lookups = Lookups(api, self.view) if api else None
        if api:
            self.extender = Extender(self.view, LiveStore(api, options.namespace))
            self.watches = [
                Watch(api, self.view, kind, options.namespace if kind is kinds.LEASE else None)
                for kind in kinds.WATCHED
            ]
        else:
            store = self._snapshot(options.objects)
            self.extender = Extender(self.view, store, store.offer)
        self.metrics = Metrics(self)

    def _snapshot(self, paths: list[str]) -> MemoryStore:
        view = self.view
        store = MemoryStore(
            lambda kind, obj, deleted: view.put(kind, key_of(kind, obj), None if deleted else view.read(kind, obj))
        )
        for kind, obj in load_snapshot(view, read_objects(paths, log.warning)):
            if kind is kinds.POD:
                store.save_pod(obj)
            elif kind is kinds.LEASE:
                store.save_lease(obj)
        return store

    def start(self) -> None:
        keep = self.tasks.keep
        for watch in self.watches:
            keep(f"watch {watch.kind.plural}", partial(self._watch, watch))
        keep("reaper", self.extender.reaper.run)
        keep("waker", self.extender.waker.run)
        keep("events", self.extender.report_troubles)
        keep("audit", self._audit, _AUDIT_SECONDS)
        if self._config.can_change:
            keep("config", partial(self._config.reload, self._use), 1)

    async def _watch(self, watch: Watch) -> None:
        if watch.kind is kinds.POD:
            # Listed after the claims, the pods include all those of a claim that was deleted before we looked.
            await next(other for other in self.watches if other.kind is kinds.LEASE).synced.wait()
        await watch.run()

    async def _audit(self) -> None:
        if not self.view.synced:
            for watch in self.watches:
                await watch.synced.wait()
            self.view.synced = True
            log.info("synced", nodes=len(self.view.nodes), pods=len(self.view.pods))
        await self.monitor.audit()

    @property
    def ready(self) -> bool:
        return self.view.synced and self.listening and not self.draining

    def _use(self, chain: Chain) -> None:
        previous, self.chain = self.chain, chain
        self.view.reconfigure(chain.config)
        self.extender.waker.open_all()
        for watch in self.watches:
            if watch.kind is kinds.POD and not reads_alike(previous.config, chain.config):
                watch.relist()
        log.info("config reloaded")

    async def mutate(self, review: Any) -> tuple[Json, str]:
        request = read_review(review)
        work = partial(decide, self.chain, request)  # One chain for the whole request, whatever a reload does.
        verdict = await self._lookups.settle(work) if self._lookups else work(Facts(self.view))
        if verdict.refusals or verdict.observed:
            codes = [refusal.code for refusal in verdict.refusals]
            for code in codes:
                self.metrics.refusals.labels(code).inc()
            name = dig(request.obj, "metadata", "name") or dig(request.obj, "metadata", "generateName")
            log.info(verdict.outcome, kind=request.kind, namespace=request.namespace, name=str(name)[:253], codes=codes)
        return reply(request.uid, verdict), verdict.outcome

    def status(self) -> Json:
        now = time.monotonic()
        conditions = [f"{name}: {trouble}" for name, trouble in self.tasks.troubles.items()]
        conditions += [
            f"watch {watch.kind.plural}: {watch.trouble}"
            for watch in self.watches
            if watch.trouble and now - watch.heard > _WATCH_TROUBLE_SECONDS
        ]
        conditions += [f"unreadable_claim: {c.node}: {c.fault}" for c in self.view.claims.values() if c.fault]
        conditions += conditions_of(
            [finding for finding in self.monitor.findings if finding.kind != "unreadable_claim"]
        )
        return state(conditions[:_MAX_CONDITIONS], working=not self.ready)

    async def probe(self, request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz":
                return web.Response(text="ok\n") if self.ready else web.Response(status=503, text="not ready\n")
            case "/metrics":
                return web.Response(
                    body=generate_latest(self.metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
                )
            case "/status":
                return web.Response(body=orjson.dumps(self.status()), content_type="application/json")
        return web.Response(status=404, text="this port serves /healthz, /readyz, /metrics, /status\n")
