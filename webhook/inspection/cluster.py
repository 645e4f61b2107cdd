"""The cluster that a command reads: a live one, or a snapshot."""

import asyncio
import sys
from collections.abc import Callable, Coroutine, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from webhook.apiserver import kinds
from webhook.apiserver.errors import ApiError
from webhook.apiserver.kinds import Kind
from webhook.cluster.reader import ClusterReader
from webhook.cluster.snapshot import Snapshot
from webhook.domain import keys
from webhook.domain.errors import BadInput, quoted
from webhook.domain.objects import Json, dig, group_of, labels_of
from webhook.domain.selectors import parse_selector
from webhook.files.documents import Document, display_name
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.installation import (
    USUAL_NAMESPACE,
    Installation,
    fetch_installation,
    find_installation,
    namespace_of,
)
from webhook.terminal import warn

if TYPE_CHECKING:
    from webhook.apiserver.api import Api

T = TypeVar("T")
Job = Callable[[ClusterReader], T]


class Cluster:
    """A snapshot, which may be empty. LiveCluster overrides how it is read."""

    default_namespace = "default"
    is_live = False

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self.not_read: list[str] = []  # What the user has no right to read.
        self._listings: dict[tuple[Kind, str], list[Json]] = {}
        self.identity: Json = {}  # For JSON output.
        self.title = f"the snapshot {', '.join(map(display_name, paths))}"

    @cached_property
    def _snapshot(self) -> Snapshot:
        return Snapshot(self._paths, warn)

    def installation(self, namespace: str | None) -> Installation | None:
        webhooks, config_maps = (
            [each.value for each in self._snapshot.of_kind(kind.name)] for kind in (kinds.WEBHOOK, kinds.CONFIG_MAP)
        )
        return find_installation(webhooks, config_maps, namespace)

    def berth_namespace(self, given: str | None) -> str:
        """Any tenant can make a Lease or a pod that looks like Berth's, so those count only in this namespace."""
        return given or namespace_of(self.items(kinds.WEBHOOK, "")) or self._usual_namespace

    @cached_property
    def _usual_namespace(self) -> str:
        found = {dig(each, "metadata", "namespace") for each in self.labelled(kinds.LEASE, "", keys.CLAIMS, "")}
        if others := sorted(quoted(str(each)) for each in found - {None, USUAL_NAMESPACE}):
            warn(f"node claims in namespace {others[0]} are ignored. If Berth runs there, give --berth-namespace")
        return USUAL_NAMESPACE

    def read(
        self, report: ClusterReport, claims_namespace: str | None = None, *, whole: bool = True, required: bool = False
    ) -> None:
        """With `whole`, the command needs all nodes and pods. With `required`, it makes no sense without any."""
        report.read_files(self._snapshot, self.berth_namespace(claims_namespace))
        if whole and self._paths and (sign := self._snapshot.sign_of_being_partial()):
            if required and not self._snapshot.has_nodes_or_pods:
                raise BadInput(sign)
            warn(sign)

    def read_optional(self, report: ClusterReport, kind: Kind, purpose: str = "") -> bool:
        """Read a kind that the user may have no right to list. A snapshot's were read with the rest.

        Returns whether it was read. If not, `purpose` is reported as not checked.
        """
        return True

    def items(self, kind: Kind, namespace: str, purpose: str = "") -> list[Json]:
        """The objects of one namespace, or the cluster-scoped ones. Like `read_optional`, it may have no right to."""
        if (kind, "") not in self._listings:
            self._listings[kind, ""] = []
            for obj in (each.value for each in self._snapshot.of_kind(kind.name)):
                if group_of(obj["apiVersion"]) == group_of(kind.api_version) and dig(obj, "metadata", "name"):
                    self._listings[kind, ""].append(obj)
                    own = str(obj["metadata"].get("namespace") or "default")
                    self._listings.setdefault((kind, own), []).append(obj)
        return self._listings.get((kind, namespace), [])

    def events(self, namespace: str, field: str, value: str, purpose: str) -> list[Json]:
        """Those with this reason, or source. An empty namespace means all."""
        path = ("source", "component") if field == "source" else (field,)
        return [each for each in self.items(kinds.EVENT, namespace) if dig(each, *path) == value]

    def labelled(self, kind: Kind, namespace: str, selector: str, purpose: str) -> list[Json]:
        """Like `items`, for those that match a label selector."""
        wanted = parse_selector(selector)
        return [each for each in self.items(kind, namespace) if wanted.matches(labels_of(each))]

    def find(self, kind: Kind, namespace: str, name: str, purpose: str) -> Json | None:
        return next((each for each in self.items(kind, namespace) if each["metadata"]["name"] == name), None)

    def forget_listings(self) -> None:
        self._listings.clear()

    def note_not_read(self, what: str) -> None:
        if what not in self.not_read:
            self.not_read.append(what)
            warn(f"not checked: {what}")

    def prepare_admission(self, report: ClusterReport, documents: list[Document], namespace: str) -> None:
        """Add the Datasets, PVCs and the like among the manifests, since they will be applied with the pods."""
        report.apply_manifests(_companions(documents, namespace))

    def run(self, report: ClusterReport, jobs: Sequence[Job[T]]) -> list[T]:
        return [job(ClusterReader(report.cache)) for job in jobs]


class LiveCluster(Cluster):
    is_live = True

    def __init__(self, api: "Api", runner: asyncio.Runner) -> None:
        super().__init__([])
        self.api, self._runner = api, runner
        self.default_namespace = api.access.namespace or "default"
        self.identity = {"cluster": {"context": api.access.context, "server": api.access.server}}
        self.title = f"{api.access.context or 'in-cluster'} ({api.access.server})"
        self._has_answered = False

    def check_it_is_up(self) -> None:
        """Listings are retried, so find out before the first one if the cluster is down."""
        if not self._has_answered:
            self.wait(self.api.call("GET", "/version"))
            self._has_answered = True

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return self._runner.run(work)
        finally:
            _clear_progress()

    def installation(self, namespace: str | None) -> Installation | None:
        self.check_it_is_up()
        try:
            return self.wait(fetch_installation(self.api, namespace))
        except ApiError as error:
            if error.status != 403:
                raise
            warn("the installed config could not be looked for, which needs the right to read Berth's ConfigMap")
            self.not_read.append("the installed config")
            return None

    def read(
        self, report: ClusterReport, claims_namespace: str | None = None, *, whole: bool = True, required: bool = False
    ) -> None:
        self.check_it_is_up()
        if whole:
            self.wait(report.read_cluster(self.api, self.berth_namespace(claims_namespace), _progress))
        for each in report.cache.unreadable.values():
            warn(f"{each.title} cannot be read: {each.error}")

    def read_optional(self, report: ClusterReport, kind: Kind, purpose: str = "") -> bool:
        if not (was_read := self.wait(report.read_optional(self.api, kind, _progress))):
            self._note_forbidden(kind, purpose)
        return was_read

    def items(self, kind: Kind, namespace: str, purpose: str = "") -> list[Json]:
        if (kind, namespace) not in self._listings:
            self._listings[kind, namespace] = self._list(kind, namespace, purpose, {})
        return self._listings[kind, namespace]

    def events(self, namespace: str, field: str, value: str, purpose: str) -> list[Json]:
        return self._list(kinds.EVENT, namespace, purpose, {"fieldSelector": f"{field}={value}"})

    def labelled(self, kind: Kind, namespace: str, selector: str, purpose: str) -> list[Json]:
        return self._list(kind, namespace, purpose, {"labelSelector": selector})

    def find(self, kind: Kind, namespace: str, name: str, purpose: str) -> Json | None:
        try:
            return self.wait(self.api.find(kind.path(namespace, name)))
        except ApiError as error:
            if error.status != 403:
                raise
            self.note_not_read(f"{purpose}; that needs the right to get {kind.plural} in {namespace}")
            return None

    def _list(self, kind: Kind, namespace: str, purpose: str, query: dict[str, str]) -> list[Json]:
        self.check_it_is_up()
        try:
            listed = self.wait(self.api.items(kind.path(namespace), query))
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            self._note_forbidden(kind, purpose if error.status == 403 else "")
            return []
        return [{"apiVersion": kind.api_version, "kind": kind.name} | each for each in listed]

    def _note_forbidden(self, kind: Kind, purpose: str) -> None:
        if purpose:
            self.note_not_read(f"{purpose}; that needs the right to list {kind.plural}")

    def prepare_admission(self, report: ClusterReport, documents: list[Document], namespace: str) -> None:
        if any(keys.FLUID_APPLICATION in str(document.value) for document in documents):
            self.read_optional(report, kinds.WEBHOOK, "whether Fluid's webhook runs")
        self.wait(report.fetch_stored(self.api, _companions(documents, namespace)))
        super().prepare_admission(report, documents, namespace)

    def run(self, report: ClusterReport, jobs: Sequence[Job[T]]) -> list[T]:
        from webhook.cluster.lookups import Lookups

        async def run_all(lookups: Lookups) -> list[T]:
            return [await lookups.run_with_lookups(job) for job in jobs]

        return self.wait(run_all(Lookups(self.api, report.cache)))


def _progress(plural: str, count: int) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[Kreading {plural}: {count:,}", end="", file=sys.stderr, flush=True)


def _clear_progress() -> None:
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def in_namespace(documents: list[Document], namespace: str) -> list[Document]:
    """Those that have a name, each with a namespace."""
    return [
        Document(
            where, {**obj, "metadata": {**obj["metadata"], "namespace": obj["metadata"].get("namespace") or namespace}}
        )
        for where, obj, *_ in documents
        if dig(obj, "metadata", "name")
    ]


def _companions(documents: list[Document], namespace: str) -> list[Document]:
    return in_namespace([each for each in documents if kinds.kind_of(each.value) in kinds.LOOKED_UP], namespace)
