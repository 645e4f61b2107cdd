"""The agent's tasks. The kernel is kept right whether or not the API server answers."""

import asyncio
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import structlog
from prometheus_client import CollectorRegistry, start_http_server

from webhook.agent.enforcer import Enforcer, Reading
from webhook.agent.interfaces import Selection, read_named_namespaces
from webhook.agent.links import Listing, read_listing
from webhook.agent.meter import Meter
from webhook.agent.metrics import AgentMetrics
from webhook.agent.pods import NodePod, NodePods
from webhook.agent.publish import publish
from webhook.agent.shaper import clear, mend
from webhook.agent.stopping import enforcement_has_ended
from webhook.agent.usage import Usage
from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.apiserver.watch import Watch
from webhook.clock import Clock
from webhook.config.load import Source
from webhook.domain import keys
from webhook.domain.delivery import Direction, part_for, problems_of, read_report, write_report
from webhook.domain.errors import BadInput, BerthError, HostError
from webhook.domain.inventories import format_interfaces
from webhook.domain.nics import Interface
from webhook.domain.objects import Json, labels_of
from webhook.domain.traffic import LEASE_PREFIX

log = structlog.get_logger()

CHECK_SECONDS = 3.0  # How soon the agent notices a flushed rule or a changed link.
_GATHER_SECONDS = 0.05  # Pods change in groups.
_CGROUP_SECONDS, _CGROUP_TRIES = 0.5, 60  # A new pod's cgroup appears with no event.
_PUBLISH_SECONDS = 1.0  # At least this long between writes to the node.
_STOP_SECONDS = 10.0


class Settings(NamedTuple):
    node: str
    selection: Selection
    netns_dir: Path | None
    interval: float
    namespace: str
    daemonset: str | None
    enforce: bool


class Agent:
    def __init__(self, api: Api, settings: Settings, source: Source, config_data: bytes) -> None:
        self._api, self._settings, self._source = api, settings, source
        self._pods_changed, self._has_news = asyncio.Event(), asyncio.Event()
        self._config_data = config_data
        self._pods = NodePods(source._replace(warn=None).load(config_data), self._pods_changed.set)
        selector = f"{kinds.on_node(settings.node)},{kinds.UNFINISHED}"
        self._watch = Watch(api, kinds.POD, self._pods, Clock(), field_selector=selector, whole=True)
        self._enforcer = Enforcer([keys.KUBE_SYSTEM, settings.namespace])
        self._meter, self._usage, self._listing = Meter(), Usage(), Listing()
        self._node: Json | None = None
        self._elsewhere: list[Interface] = []  # In named network namespaces.
        self._reading = Reading({"v": 1, "problem": "the agent has not listed its pods yet"})
        self._annotations: dict[str, str | None] = {}

    def serve_metrics(self, address: str, port: int) -> None:
        registry = CollectorRegistry()
        registry.register(AgentMetrics(self._settings.node, lambda: self._reading))
        try:
            start_http_server(port, address, registry)
        except OSError as error:  # The port is the host's, so something else may have it. Enforcing matters more.
            log.error("metrics are not served", address=address, port=port, error=error.strerror)

    async def run_once(self) -> list[str]:
        """Returns why the node is not enforced."""
        async with self._api:
            await self._publish()
            if self._settings.enforce:
                await self._watch.list_once()
            await self._make_a_pass()
            await self._publish()
        return problems_of(self._reading.report) if self._settings.enforce else []

    async def run(self) -> None:
        stop = asyncio.Event()

        def on_sigterm() -> None:
            stop.set()
            self._pods_changed.set()

        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, on_sigterm)
        async with self._api:
            async with asyncio.TaskGroup() as group:
                tasks = list(map(group.create_task, (self._watch.run(), self._keep_published(), self._keep_usage())))
                await self._keep_looking(stop)
                for task in tasks:
                    task.cancel()
            if self._settings.enforce:
                await self._clear_if_ended()

    async def _keep_looking(self, stop: asyncio.Event) -> None:
        tries = 0
        while not stop.is_set():
            tries = _CGROUP_TRIES if self._pods_changed.is_set() else tries - 1
            self._pods_changed.clear()
            self._reload_config()
            await self._make_a_pass()
            soon = self._settings.enforce and (self._reading.waits_for_a_cgroup or "problem" in self._reading.report)
            seconds = min(self._settings.interval, _CGROUP_SECONDS if soon and tries > 0 else CHECK_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._pods_changed.wait(), seconds)
                await asyncio.sleep(_GATHER_SECONDS)

    def _reload_config(self) -> None:
        if not (self._source.path and Path(self._source.path).is_file()):
            return
        try:
            if (data := self._source.read()) != self._config_data and data.strip():
                self._config_data = data
                self._pods.config = self._source.load(data)
                self._watch.relist()
                log.info("config reloaded")
        except BadInput as error:
            log.error("the previous config is still in use", error=str(error))

    async def _make_a_pass(self) -> None:
        before = _problems(self._reading)
        try:
            annotations = await asyncio.to_thread(self._look, self._pods.pods if self._pods.listed else None)
        except HostError as error:
            self._reading = Reading(self._enforcer.failure(error))
            annotations = {keys.ENFORCEMENT: write_report(self._reading.report)}
        if annotations != self._annotations:
            self._annotations = annotations
            self._has_news.set()
        for problem in sorted(_problems(self._reading) - before):
            log.warning("bandwidth is not enforced", cause=problem)

    def _look(self, pods: list[NodePod] | None) -> dict[str, str | None]:
        """Returns the node's annotations. `pods` is None until they have been listed."""
        settings, network = self._settings, self._pods.config.network
        if self._node is None or (settings.enforce and pods is None):
            # Every class would seem to belong to a pod that has gone. But the API server may be away because of an IFB.
            if settings.enforce:
                mend()
            return {}
        limit = network.shared_limit(labels_of(self._node))
        listing = read_listing(settings.selection, limit, self._elsewhere, self._listing, enforcing=settings.enforce)
        now, self._listing = time.monotonic(), listing
        totals = self._meter.read(pods or [], listing)
        if settings.enforce:
            self._reading = self._enforcer.reconcile(listing, pods or [], network, totals)
        if pods is not None:
            self._usage.add(now, time.time(), pods, totals, listing, self._reading)
        report = write_report(self._reading.report) if settings.enforce else None
        return {keys.NICS: format_interfaces(listing.listed), keys.ENFORCEMENT: report}

    async def _publish(self) -> None:
        settings, before = self._settings, self._node
        if settings.selection.include or not settings.enforce:
            self._elsewhere = read_named_namespaces(settings.selection, settings.netns_dir)
        try:
            node = await publish(self._api, settings.node, self._annotations)
        except ApiError as error:
            raise BerthError(f"node {settings.node}: {error}") from None
        if before is None and (report := read_report(node)):
            self._enforcer.take_over(report)
        self._node = node
        if before is None or labels_of(before) != labels_of(node):
            self._pods_changed.set()

    async def _keep_published(self) -> None:
        while True:
            seconds = self._settings.interval
            self._has_news.clear()
            try:
                await self._publish()
            except BerthError as error:
                log.error("inventory not written", error=str(error))
                seconds = min(seconds, CHECK_SECONDS)
            await asyncio.sleep(min(seconds, _PUBLISH_SECONDS))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), seconds)

    async def _keep_usage(self) -> None:
        settings = self._settings
        with suppress(ApiError):
            if lease := await self._api.find(kinds.LEASE.path(settings.namespace, LEASE_PREFIX + settings.node)):
                self._usage.take_over(lease)
        while True:
            await asyncio.sleep(_PUBLISH_SECONDS)
            try:
                if self._node and self._usage.is_due(time.monotonic()):
                    await self._usage.write(self._api, settings.namespace, self._node, time.monotonic())
            except ApiError as error:
                log.error("usage not written", error=str(error))

    async def _clear_if_ended(self) -> None:
        node, namespace, daemonset = self._settings.node, self._settings.namespace, self._settings.daemonset
        try:
            async with asyncio.timeout(_STOP_SECONDS):
                if not daemonset or not await enforcement_has_ended(self._api, namespace, daemonset, node):
                    log.info("stopping; the classes stay")
                    return
        except (ApiError, TimeoutError) as error:
            log.warning("stopping; the classes stay, since the DaemonSet could not be read", error=str(error))
            return
        clear()
        log.info("enforcement has ended; the classes are removed")
        with suppress(ApiError, TimeoutError):  # The right to do this may have gone with the chart.
            await asyncio.wait_for(publish(self._api, node, {keys.ENFORCEMENT: None}), _STOP_SECONDS)


def _problems(reading: Reading) -> set[str]:
    found = set()
    for direction in Direction:
        part = part_for(direction, reading.report)
        reports = part.get("pods", {})
        of_pods = (
            f"pod {pod.title}: {text}" for pod in reading.pods if (text := reports.get(pod.uid, {}).get("problem"))
        )
        found |= {f"{direction}: {text}" for text in (*problems_of(part), *of_pods)}
    return found
