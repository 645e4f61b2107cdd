"""The enforcing agent's tasks. The kernel is kept right whether or not the API server answers."""

import asyncio
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import structlog
from prometheus_client import CollectorRegistry, start_http_server

from webhook.agent.enforcer import Enforcer, Reading, clear
from webhook.agent.interfaces import Listing, Selection, read_for_enforcing, read_named_namespaces
from webhook.agent.metrics import AgentMetrics
from webhook.agent.pods import NodePods
from webhook.agent.publish import publish
from webhook.agent.stopping import enforcement_has_ended
from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.apiserver.watch import Watch
from webhook.clock import Clock
from webhook.config.load import Source
from webhook.domain import keys
from webhook.domain.delivery import problems_of, write_report
from webhook.domain.errors import BadInput, BerthError, HostError
from webhook.domain.inventories import format_interfaces
from webhook.domain.nics import Interface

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


class EnforcingAgent:
    def __init__(self, api: Api, settings: Settings, source: Source, config_data: bytes) -> None:
        self._api, self._settings, self._source = api, settings, source
        self._pods_changed, self._has_news = asyncio.Event(), asyncio.Event()
        self._config_data = config_data
        self._pods = NodePods(source._replace(warn=None).load(config_data), self._pods_changed.set)
        selector = f"{kinds.on_node(settings.node)},{kinds.UNFINISHED}"
        self._watch = Watch(api, kinds.POD, self._pods, Clock(), field_selector=selector, whole=True)
        self._enforcer = Enforcer([keys.KUBE_SYSTEM, settings.namespace])
        self._listing = Listing([], [])
        self._elsewhere: list[Interface] = []  # In named network namespaces.
        self._reading = Reading({"v": 1, "problem": "the agent has not listed its pods yet"})
        self._annotations: dict[str, str] = {}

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
            await self._watch.list_once()
            self._read_named_namespaces()
            await self._reconcile()
            await publish(self._api, self._settings.node, self._annotations)
        return problems_of(self._reading.report)

    async def run(self) -> None:
        stop = asyncio.Event()

        def on_sigterm() -> None:
            stop.set()
            self._pods_changed.set()

        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, on_sigterm)
        async with self._api:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(work) for work in (self._watch.run(), self._keep_published())]
                await self._keep_enforcing(stop)
                for task in tasks:
                    task.cancel()
            await self._clear_if_ended()

    async def _keep_enforcing(self, stop: asyncio.Event) -> None:
        tries = 0
        while not stop.is_set():
            tries = _CGROUP_TRIES if self._pods_changed.is_set() else tries - 1
            self._pods_changed.clear()
            if self._pods.listed:  # Before that, every class would seem to belong to a pod that has gone.
                self._reload_config()
                await self._reconcile()
            soon = self._reading.waits_for_a_cgroup or "problem" in self._reading.report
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

    def _read_named_namespaces(self) -> None:
        selection = self._settings.selection
        self._elsewhere = read_named_namespaces(selection, self._settings.netns_dir) if selection.include else []

    async def _reconcile(self) -> None:
        network, before = self._pods.config.network, _problems(self._reading)
        try:
            self._listing = await asyncio.to_thread(read_for_enforcing, self._settings.selection, self._listing.listed)
            listing = self._listing._replace(listed=self._listing.listed + self._elsewhere)
            self._reading = await asyncio.to_thread(self._enforcer.reconcile, listing, self._pods.senders, network)
            annotations = {keys.NICS: format_interfaces(listing.listed)}
        except HostError as error:
            self._reading, annotations = Reading(self._enforcer.failure(error)), {}
        annotations[keys.ENFORCEMENT] = write_report(self._reading.report)
        if annotations != self._annotations:
            self._annotations = annotations
            self._has_news.set()
        for problem in sorted(_problems(self._reading) - before):
            log.warning("bandwidth is not enforced", cause=problem)

    async def _keep_published(self) -> None:
        while True:
            seconds = self._settings.interval
            self._has_news.clear()
            try:
                self._read_named_namespaces()
                if self._annotations:
                    await publish(self._api, self._settings.node, self._annotations)
            except BerthError as error:
                log.error("inventory not written", node=self._settings.node, error=str(error))
                seconds = min(seconds, CHECK_SECONDS)
            await asyncio.sleep(min(seconds, _PUBLISH_SECONDS))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), seconds)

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
    pods = reading.report.get("pods", {})
    of_pods = {
        f"pod {each.title}: {text}" for each in reading.senders if (text := pods.get(each.uid, {}).get("problem"))
    }
    return {*problems_of(reading.report), *of_pods}
