"""What the commands that report on a cluster share: their config, what they read, and how they print."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from webhook.admission.chain import Chain
from webhook.apiserver import kinds
from webhook.apiserver.kinds import Kind
from webhook.cluster.snapshot import naming_errors
from webhook.config.load import Source
from webhook.config.model import Config
from webhook.domain import schemas
from webhook.domain.errors import BadInput, printable
from webhook.domain.objects import Json, controller_of
from webhook.expanders.plugins import LoadedPlugin, load_plugin
from webhook.files.documents import Document, to_json
from webhook.inspection.cluster import Cluster
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.denials import COMPONENT, current_denials
from webhook.inspection.page import Page
from webhook.planning.objects import Controller, ModelPod
from webhook.returning.missing import FAILED_CREATE, Shortfall, shortfall_of
from webhook.terminal import write


class Session:
    """One run of a report command."""

    def __init__(
        self,
        cluster: Cluster,
        source: Source,
        berth_namespace: str | None,
        output: str,
        show_all: bool,
        config: Config | None = None,
    ) -> None:
        """`config` is for a caller that has already loaded it from `source`."""
        self.cluster, self.berth_namespace = cluster, berth_namespace
        self._output, self._show_all = output, show_all
        self._installed = None if source.path else cluster.installation(berth_namespace)
        if self._installed:
            source = source._replace(path=self._installed.title)
        self.config = config or source.load(self._installed.text.encode() if self._installed else None)
        self._source_name = source.name
        self.config_title = (source.name if source.path else "the defaults") + ", with flags" * bool(source.flags)
        self.report = ClusterReport(self.config)

    @cached_property
    def chain(self) -> Chain:
        try:
            return Chain(self.config, list(self._installed_plugins()) if self._installed else None)
        except BadInput as error:
            raise BadInput(f"{self._source_name}: {error}") from None

    def _installed_plugins(self) -> Iterator[LoadedPlugin]:
        """For a config from a cluster or a snapshot. Its plug-ins are installed in the server, and need not be here."""
        for index, plugin in enumerate(self.config.qos.expanders):
            try:
                yield load_plugin(index, plugin, entry_points_only=True)
            except BadInput as error:
                self.cluster.note_not_read(f"what plug-ins change; {error}")

    def read(self, *, required: bool = True, volumes: bool = False, budgets: bool = False) -> None:
        """Read all that the model needs. Volumes are read if `volumes` is set, or any pod has one."""
        self.report.collect_for_model()
        self.cluster.read(self.report, self.berth_namespace, required=required)
        report, cluster = self.report, self.cluster
        if volumes or any(pod.claims for pod in report.objects.pods.values()):
            for kind in (kinds.PVC, kinds.VOLUME, kinds.STORAGE_CLASS):
                cluster.read_optional(report, kind, "the node affinity of volumes")
        if budgets:
            cluster.read_optional(report, kinds.BUDGET, "disruption budgets")
        if not cluster.read_optional(report, kinds.DEVICE_CLASS):
            report.objects.device_resources = None

    def read_health(self) -> None:
        self.cluster.read_optional(self.report, kinds.WEBHOOK, "whether Berth is installed, and other webhooks")
        self.cluster.read_optional(self.report, kinds.ROLE_BINDING, "the emergency switch")

    def read_denials(self) -> None:
        health = self.report.health
        namespace = self.cluster.berth_namespace(self.berth_namespace)
        events = self.cluster.events(namespace, "source", COMPONENT, "whether Berth's own writes are denied")
        health.denials = current_denials(events)

    def missing_workers(self, namespace: str = "") -> Iterator[tuple[Json, Shortfall, str]]:
        """Each StatefulSet that lacks workers, with the cause. An empty namespace means all."""
        events = None
        for kind in kinds.STATEFULSETS:
            for statefulset in self.cluster.items(kind, namespace, "workers that were never created"):
                if shortfall := shortfall_of(statefulset):
                    if events is None:
                        events = self.cluster.events(namespace, "reason", FAILED_CREATE, "why workers are missing")
                    yield statefulset, shortfall, shortfall.cause(events)

    def read_for_new_pods(self) -> None:
        """Read what decides whether a pod can be created."""
        self.read_health()
        self.cluster.read_optional(self.report, kinds.QUOTA, "ResourceQuotas")
        self.cluster.read_optional(self.report, kinds.VALIDATING_WEBHOOK, "validating webhooks")

    def read_owners(self, pods: Iterable[ModelPod]) -> None:
        """Read these pods' controllers, and theirs in turn, as far as the user may."""
        wanted = {(pod.namespace, pod.controller) for pod in pods if pod.controller}
        by_name: dict[tuple[Kind, str], dict[str, Json]] = {}
        seen = set(wanted)
        while wanted:
            namespace, controller = wanted.pop()
            if controller.kind in ("Node", "Pod"):
                continue
            listing = kinds.kind_named(controller.api_version, controller.kind), namespace
            if listing not in by_name:
                by_name[listing] = {each["metadata"]["name"]: each for each in self.cluster.items(*listing)}
            if (obj := by_name[listing].get(controller.name)) is None:
                continue
            with naming_errors(Document(f"{namespace}/{printable(controller.name)}", obj)):
                schemas.parse(schemas.Workload if controller.api_version == "apps/v1" else schemas.Object, obj)
            self.report.model.owners.add(namespace, controller, obj)
            if (above := controller_of(obj)) and (key := (namespace, Controller.named_by(above))) not in seen:
                seen.add(key)
                wanted.add(key)

    def labelled(self, result: Json) -> Json:
        return {**result, **self.cluster.identity, "config": self.config_title}

    @property
    def prints_json(self) -> bool:
        return self._output == "json"

    def page(self) -> Page:
        """A page for a terminal, which starts by saying what was read."""
        page = Page(self._show_all)
        page.line(f"Cluster: {self.cluster.title}", "dim")
        page.line(f"Config: {self.config_title}", "dim")
        return page

    def print(self, result: Json, render: Callable[[Page, Json], None]) -> None:
        if self.prints_json:
            write(to_json(self.labelled(result)))
        else:
            render(self.page(), result)
