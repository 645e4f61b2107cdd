"""The parts of a running server, wired together."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
import structlog

from webhook.admission.chain import Chain
from webhook.admission.decoding import decode_review
from webhook.admission.orphans import with_adopted_template
from webhook.admission.review import PodRequest, WorkloadRequest, decide, read_review, reply
from webhook.advertising.advertiser import Advertiser
from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.client import LiveClient
from webhook.apiserver.events import EventRecorder
from webhook.apiserver.memory import InMemoryClient
from webhook.apiserver.queue import WorkQueue
from webhook.apiserver.watch import Watch
from webhook.autoscaling.startup import StartupTaints
from webhook.binding.binding_webhook import BindingWebhook
from webhook.binding.labeler import ClaimLabeler
from webhook.binding.overlooked import OverlookedWorkers
from webhook.binding.pending import PendingPods
from webhook.binding.steering import Nominator
from webhook.binding.steps import Binder
from webhook.binding.volume_webhook import VolumeWebhook
from webhook.claims.collector import ClaimCollector
from webhook.claims.store import ClaimStore
from webhook.cluster.cache import ClusterCache
from webhook.cluster.lookups import Lookups
from webhook.cluster.pods import reads_pods_alike
from webhook.cluster.reader import ClusterReader
from webhook.cluster.snapshot import Snapshot, load_snapshot
from webhook.cluster.watching import CacheWatch
from webhook.domain.objects import Json
from webhook.extender.verbs import Extender
from webhook.inspection.denials import DenialRecorder
from webhook.pki.identity import Identity
from webhook.returning.holds import Holds, with_holds
from webhook.returning.missing import ShortfallStore, by_namespace, prompt_controllers
from webhook.returning.tracker import ReturnTracker
from webhook.server.metrics import RequestMetrics
from webhook.server.monitor import Monitor
from webhook.server.options import Options
from webhook.server.reloading import ConfigFile
from webhook.server.tasks import Tasks, Work

log = structlog.get_logger()

_AUDIT_SECONDS = 15
_PROMPT_SECONDS = 3, 5, 12


class ServerState:
    def __init__(self, options: Options, api: Api | None) -> None:
        self._config = ConfigFile(options.source, options.fallback_config)
        self.chain = self._config.first
        self.cache = cache = with_holds(ClusterCache(self.chain.config))
        cache.index(PendingPods)
        cache.index(Holds).started = cache.clock.wall() if api else 0
        self._api = api
        self.tasks = Tasks()
        self.identity = Identity()
        self.metrics = RequestMetrics()
        self.listening = self.draining = False
        self.watches: list[Watch] = [
            CacheWatch(api, cache, kind, options.namespace)
            for kind in (*kinds.WATCHED, kinds.WEBHOOK, kinds.QUOTA)
            if api
        ]
        self._shortfalls = {kind: ShortfallStore() for kind in kinds.STATEFULSETS}
        self.watches += [Watch(api, kind, store, cache.clock) for kind, store in self._shortfalls.items() if api]
        self._denials = DenialRecorder(api, options.namespace, options.service, self._denied_writes) if api else None
        self._lookups = Lookups(api, cache) if api else None
        client = LiveClient(api, options.namespace) if api else self._load_snapshot(options.objects)
        self.claims = ClaimStore(cache, client)
        self._collector = ClaimCollector(self.claims)
        self.monitor = Monitor(cache, self._collector)
        self._events = EventRecorder(client, cache.clock)
        self._labeler = ClaimLabeler(cache, client)
        self.advertiser = Advertiser(self.claims)
        self.returns = ReturnTracker(self.claims, self._events)
        binder = Binder(self.claims, self.returns, self._events, self.advertiser.note_denied)
        self.extender, self.bindings, self.volumes = Extender(binder), BindingWebhook(binder), VolumeWebhook(binder)
        self.queues: list[WorkQueue[Any]] = [
            self._collector.queue,
            self._labeler.queue,
            self.advertiser.queue,
            self.extender.requeuer.queue,
            self.returns.waits.queue,
            self.returns.ties.queue,
            self.returns.diverter.queue,
            self.returns.room.lag.queue,
            self.returns.crowded_out.queue,
            Nominator(cache, client).queue,
            OverlookedWorkers(self.claims).queue,
            StartupTaints(cache, client).queue,
            self.returns.marks.queue,
        ]

    def _load_snapshot(self, paths: list[str]) -> InMemoryClient:
        client = InMemoryClient(self.cache.apply_event)
        for kind, obj in load_snapshot(self.cache, Snapshot(paths, log.warning)):
            if kind is kinds.POD:
                client.save_pod(obj)
            elif kind is kinds.LEASE:
                client.save_lease(obj)
            elif kind is kinds.NODE:
                client.save_node(obj)
        return client

    def start_tasks(self) -> None:
        repeat = self.tasks.repeat
        for watch in self.watches:
            repeat(f"watch {watch.kind.resource}", watch.run)
        for queue in self.queues:
            repeat(queue.name, partial(self._once_synced, queue.run))
        repeat("requeuer", partial(self._once_synced, self.extender.requeuer.choose_in_rounds))
        repeat("finished pods", partial(self._once_synced, self._labeler.queue_finished_pods))
        repeat("requests", partial(self._when_active, self.advertiser.review_requests), 0.2)
        repeat("holds", self.returns.recorder.end_holds, 1)
        repeat("departures", self.returns.recorder.forget_old_departures, 3600)
        repeat("nominations", partial(self._when_active, self.returns.nominate_due_pods), 0.1)
        repeat("events", self._events.run)
        repeat("audit", self.monitor.audit, _AUDIT_SECONDS)
        repeat("missing workers", self._prompt_controllers)
        if self._denials:
            repeat("denials", self._denials.record, 1)
        if self._config.can_change:
            repeat("config", partial(self._config.reload, self._use_chain), 1)

    async def _prompt_controllers(self) -> None:
        """A few times after the start, since the Service takes a moment to send requests here."""
        while not self.ready:
            await asyncio.sleep(0.5)
        for seconds in _PROMPT_SECONDS:
            await asyncio.sleep(seconds)
            if self._api:
                await prompt_controllers(self._api, self._shortfalls)
        await asyncio.Future()

    async def _once_synced(self, work: Work) -> None:
        await self.cache.wait_for_sync()
        await work()

    async def _when_active(self, work: Work) -> None:
        await self.cache.activity.rest_if_idle()
        await self._once_synced(work)

    @property
    def ready(self) -> bool:
        return self.cache.synced and self.listening and not self.draining

    @property
    def missing_workers(self) -> Counter[str]:
        return by_namespace(self._shortfalls.values())

    def _denied_writes(self) -> list[str]:
        return [*(f"{queue.name}: {queue.denial}" for queue in self.queues if queue.denial), *self.claims.errors]

    async def _use_chain(self, chain: Chain) -> None:
        previous, self.chain = self.chain, chain
        await self.cache.reconfigure(chain.config)
        self.extender.requeuer.recheck_all_nodes()
        for watch in self.watches:
            if watch.kind is kinds.POD and not reads_pods_alike(previous.config, chain.config):
                watch.relist()
        log.info("config reloaded")

    def decode_review(self, data: bytes | bytearray) -> object:
        """Plug-ins are promised the whole pod."""
        if self.chain.config.qos.expanders:
            with suppress(orjson.JSONDecodeError):  # The error may be in managedFields, which decode_review skips.
                return orjson.loads(data)
        return decode_review(data)

    async def mutate(self, review: object) -> tuple[Json, str]:
        uid, request = read_review(review)
        self.cache.activity.note()
        if self._api and isinstance(request, WorkloadRequest):
            request = await with_adopted_template(self._api, request)
        work = partial(decide, self.chain, request)  # The request keeps this chain, even if the config is reloaded.
        verdict = await self._lookups.run_with_lookups(work) if self._lookups else work(ClusterReader(self.cache))
        if verdict.refusals or verdict.observed:
            codes = [refusal.code for refusal in (*verdict.refusals, *verdict.waived)]
            for refusal in verdict.refusals:
                self.metrics.refusals.labels(refusal.code).inc()
            meta = request.obj.get("metadata") or {}
            name = str(meta.get("name") or meta.get("generateName"))[:253]
            kind = "pod" if isinstance(request, PodRequest) else "statefulset"
            log.info(
                verdict.outcome, kind=kind, namespace=request.namespace, name=name, codes=codes, stages=verdict.stages
            )
        return reply(uid, verdict), verdict.outcome
