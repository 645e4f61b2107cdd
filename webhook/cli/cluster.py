"""The cluster that a command reads: a live one, or a snapshot."""

import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from webhook.cli.options import check_one_cluster, warn
from webhook.cluster import kinds
from webhook.cluster.reader import ClusterReader
from webhook.cluster.snapshot import read_snapshot, signs_of_a_partial_snapshot
from webhook.config.model import Config
from webhook.domain import keys
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json, dig
from webhook.files.documents import Document
from webhook.reports.cluster_report import ClusterReport

if TYPE_CHECKING:
    from webhook.cluster.api import Api

T = TypeVar("T")
Job = Callable[[ClusterReader], T]


class Cluster:
    """A snapshot, which may be empty. LiveCluster overrides how it is read."""

    default_namespace = "default"

    def __init__(self, config: Config, paths: list[str]) -> None:
        self.report, self._paths = ClusterReport(config), paths
        self.identity: Json = {}  # For the output.

    def read(self, claims_namespace: str | None = None, *, whole: bool = True, required: bool = False) -> None:
        """With `whole`, the command needs all nodes and pods. With `required`, it makes no sense without any."""
        documents = read_snapshot(self._paths, warn)
        self.report.read_files(documents, claims_namespace)
        signs = signs_of_a_partial_snapshot(documents) if whole and self._paths else []
        if required and not any(kinds.kind_of(each.value) in (kinds.NODE, kinds.POD) for each in documents):
            raise BadInput(signs[0])
        for sign in signs:
            warn(sign)

    def read_installation(self) -> None:
        """A snapshot's ConfigMaps and ClusterRoleBindings were read with the rest."""

    def prepare_admission(self, documents: list[Document], namespace: str) -> None:
        """Add the Datasets, PVCs and the like among the manifests, since they will be applied with the pods."""
        self.report.apply_manifests(_companions(documents, namespace))

    def run(self, jobs: Sequence[Job[T]]) -> list[T]:
        return [job(ClusterReader(self.report.cache)) for job in jobs]


class LiveCluster(Cluster):
    def __init__(self, config: Config, api: "Api", runner: asyncio.Runner) -> None:
        super().__init__(config, [])
        self._api, self._run = api, runner.run
        self.default_namespace = api.access.namespace or "default"
        self.identity = {"cluster": {"context": api.access.context, "server": api.access.server}}

    def read(self, claims_namespace: str | None = None, *, whole: bool = True, required: bool = False) -> None:
        self._run(self._api.call("GET", "/version"))  # Listings are retried, so find out now if the cluster is down.
        try:
            if whole:
                self._run(self.report.read_cluster(self._api, claims_namespace, _progress))
        finally:
            if sys.stderr.isatty():
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        for each in self.report.cache.unreadable.values():
            warn(f"{each.title} cannot be read: {each.error}")

    def read_installation(self) -> None:
        self._run(self.report.read_optional(self._api, kinds.ROLE_BINDING, "the emergency switch", warn))
        self._run(self.report.read_optional(self._api, kinds.CONFIG_MAP, "the installed placement.mode", warn))

    def prepare_admission(self, documents: list[Document], namespace: str) -> None:
        if any(keys.FLUID_APPLICATION in str(document.value) for document in documents):
            self._run(self.report.read_optional(self._api, kinds.WEBHOOK, "whether Fluid's webhook runs", warn))
        self._run(self.report.fetch_stored(self._api, _companions(documents, namespace)))
        super().prepare_admission(documents, namespace)

    def run(self, jobs: Sequence[Job[T]]) -> list[T]:
        from webhook.cluster.lookups import Lookups

        lookups = Lookups(self._api, self.report.cache)
        return [self._run(lookups.run_with_lookups(job)) for job in jobs]


@contextmanager
def open_cluster(
    config: Config, kubeconfig: str | None, context: str | None, objects: list[str], *, live_by_default: bool = True
) -> Iterator[Cluster]:
    check_one_cluster(kubeconfig, context, objects)
    if objects or not (kubeconfig or context or live_by_default):
        yield Cluster(config, objects)
        return
    from webhook.cluster.api import Api  # Only now, because aiohttp loads slowly.

    with asyncio.Runner() as runner:
        api = runner.run(Api(kubeconfig, context).__aenter__())
        try:
            yield LiveCluster(config, api, runner)
        finally:
            runner.run(api.__aexit__())


def _progress(plural: str, count: int) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[Kreading {plural}: {count:,}", end="", file=sys.stderr, flush=True)


def _companions(documents: list[Document], namespace: str) -> list[Document]:
    return [
        Document(
            where, {**obj, "metadata": {**obj["metadata"], "namespace": obj["metadata"].get("namespace") or namespace}}
        )
        for where, obj, _ in documents
        if kinds.kind_of(obj) in kinds.LOOKED_UP and dig(obj, "metadata", "name")
    ]
