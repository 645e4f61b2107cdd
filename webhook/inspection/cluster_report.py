"""One reading of a cluster, live or from files, for the commands."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from webhook.apiserver import kinds
from webhook.apiserver.errors import ApiError
from webhook.apiserver.kinds import Kind
from webhook.cluster.cache import ClusterCache, key_of
from webhook.cluster.snapshot import load_document, load_snapshot, naming_errors
from webhook.config.model import Config
from webhook.domain import keys, schemas
from webhook.domain.errors import BadInput, BerthError
from webhook.domain.objects import Json, dig, is_finished, labels_of, pod_uid
from webhook.files.documents import Document
from webhook.inspection.compliance import Compliance
from webhook.inspection.delivery import Delivery
from webhook.inspection.health import Health, advertises_nothing
from webhook.inspection.installation import USUAL_NAMESPACE
from webhook.inspection.other_admission import OtherAdmission
from webhook.inspection.versions import Versions
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ClusterObjects
from webhook.planning.volumes import name_of
from webhook.planning.workloads import Members
from webhook.returning.holds import with_holds

if TYPE_CHECKING:
    from webhook.apiserver.api import Api

Progress = Callable[[str, int], None]
Hook = Callable[[Json], None]

# A manifest of one of these kinds changes the model, and is not needed at admission.
FOR_THE_MODEL = (kinds.VOLUME, kinds.BUDGET, kinds.QUOTA, kinds.STORAGE_CLASS, kinds.DEVICE_CLASS)
_NOT_CACHED = {
    (kind.api_version, kind.name): kind
    for kind in (*FOR_THE_MODEL, kinds.ROLE_BINDING, kinds.VALIDATING_WEBHOOK)
    if kind is not kinds.QUOTA
}


class NotAllowedToList(BerthError):
    """The user may not read the whole cluster."""


class ClusterReport:
    """A filled cache, plus what reports need and the cache does not keep."""

    def __init__(self, config: Config, *, for_repair: bool = False) -> None:
        self._is_for_repair = for_repair
        self.cache = with_holds(ClusterCache(config))
        self.objects = ClusterObjects()
        self.unrelated: dict[str, str] = {}  # By UID: the node of each pod that has a claim entry but is not cached.
        self.health, self.other_admission = Health(), OtherAdmission()
        self.delivery = Delivery()
        self._stored: dict[tuple[Kind, object], Json] = {}  # From a snapshot, for `apply_manifests`.
        self._hooks: dict[Kind, list[Hook]] = {kinds.POD: [self._note_pod]}
        self.on_read(kinds.ROLE_BINDING, self.health.note_role_binding)
        self.on_read(kinds.WEBHOOK, self.health.note_webhook)
        self.compliance = Compliance(self.cache)
        self.on_read(kinds.NODE, self.delivery.note_node)
        self.versions = Versions()
        self._namespace = USUAL_NAMESPACE  # Berth's.

    def on_read(self, kind: Kind, hook: Hook) -> None:
        """Call `hook` with each whole object of this kind, as it is read."""
        self._hooks.setdefault(kind, []).append(hook)

    def collect_for_model(self) -> None:
        self.on_read(kinds.POD, self.objects.add_pod)
        self.on_read(kinds.NODE, self.objects.add_node)
        self.on_read(kinds.PVC, self.objects.storage.add_claim)
        self.on_read(kinds.VOLUME, self.objects.storage.add_volume)
        self.on_read(kinds.STORAGE_CLASS, self.objects.storage.add_class)
        self.on_read(kinds.QUOTA, self.objects.add_quota)
        self.on_read(kinds.DEVICE_CLASS, self.objects.add_device_class)
        self.on_read(kinds.WEBHOOK, self.other_admission.note_configuration)
        self.on_read(kinds.VALIDATING_WEBHOOK, self.other_admission.note_configuration)
        self.on_read(kinds.BUDGET, self.objects.add_budget)

    @cached_property
    def model(self) -> ClusterModel:
        installed_but_not_advertising = self.health.is_installed and advertises_nothing(self.cache)
        return ClusterModel(
            self.cache, self.objects, will_advertise=not installed_but_not_advertising, for_repair=self._is_for_repair
        )

    @cached_property
    def members(self) -> Members:
        """Ask only once the owners have been read."""
        return Members(self.model)

    def read_files(self, documents: Iterable[Document], namespace: str = USUAL_NAMESPACE) -> None:
        self._namespace = namespace
        for document in documents:
            obj = document.value
            kind = kinds.kind_of(obj) or _NOT_CACHED.get((obj["apiVersion"], obj["kind"]))
            if kind is None or (kind is kinds.LEASE and dig(obj, "metadata", "namespace") not in (None, namespace)):
                continue
            load_document(self.cache, kind, document)
            with naming_errors(document):
                self._note(kind, obj)
            if kind in kinds.LOOKED_UP:
                self._stored[kind, key_of(kind, obj)] = obj
        self.cache.mark_synced(*kinds.WATCHED)

    async def read_cluster(self, api: "Api", namespace: str, progress: Progress) -> None:
        self._namespace = namespace
        for kind in kinds.WATCHED:
            path, query = kind.path(), {}
            if kind is kinds.LEASE:
                path, query = kind.path(namespace), {"labelSelector": keys.CLAIMS}
            try:
                await self._list(api, kind, path, query, progress)
            except ApiError as error:
                if not (error.status == 404 and kind.custom):
                    failure = NotAllowedToList if error.status == 403 else BerthError
                    raise failure(f"cannot list {kind.plural}: {error}") from None
        self.cache.mark_synced(*kinds.WATCHED)

    async def read_optional(self, api: "Api", kind: Kind, progress: Progress) -> bool:
        """Returns False if the user has no right to list this kind."""
        try:
            await self._list(api, kind, kind.path(), {}, progress)
        except ApiError as error:
            if error.status != 403 and not (error.status == 404 and kind.custom):
                raise
            return error.status == 404
        return True

    async def _list(self, api: "Api", kind: Kind, path: str, query: dict[str, str], progress: Progress) -> None:
        count = 0
        async for page in api.pages(path, query):
            for obj in page.get("items") or ():
                count += 1
                try:
                    if kind not in _NOT_CACHED.values():
                        self.cache.update(kind, obj)
                    self._note(kind, obj)
                except BadInput as error:
                    self.cache.mark_unreadable(kind, obj, error)
            progress(kind.plural, count)

    async def fetch_stored(self, api: "Api", manifests: list[Document]) -> None:
        for obj in (document.value for document in manifests):
            if (kind := kinds.kind_of(obj)) and kind not in kinds.CLUSTER_SCOPED:
                meta = obj["metadata"]
                if found := await api.find(kind.path(str(meta["namespace"]), str(meta["name"]))):
                    self._stored[kind, key_of(kind, obj)] = found

    def apply_manifests(self, manifests: list[Document]) -> None:
        """Show these objects as `kubectl apply` would leave them: an existing one keeps its UID, labels and status."""
        load_snapshot(self.cache, manifests)  # This also checks them.
        for obj in (document.value for document in manifests):
            if (kind := kinds.kind_of(obj)) and (stored := self._stored.get((kind, key_of(kind, obj)))):
                metadata = obj["metadata"] | {
                    "uid": dig(stored, "metadata", "uid") or obj["metadata"].get("uid"),
                    "labels": labels_of(stored) | labels_of(obj),
                }
                self.cache.update(
                    kind, {**obj, "metadata": metadata, "status": stored.get("status") or obj.get("status")}
                )

    def apply_to_model(self, manifests: Iterable[Document]) -> None:
        """Add the volumes, quotas and the like among the manifests. A volume or a PVC that exists keeps its binding."""
        storage = self.objects.storage
        for document in manifests:
            obj = document.value
            kind = kinds.kind_of(obj) or _NOT_CACHED.get((obj["apiVersion"], obj["kind"]))
            if kind in (*FOR_THE_MODEL, kinds.PVC):
                with naming_errors(document):
                    schemas.parse(schemas.Object, obj)
                    exists = name_of(obj) in storage.claims if kind is kinds.PVC else name_of(obj)[1] in storage.volumes
                    if not (exists and kind in (kinds.PVC, kinds.VOLUME)):
                        self._note(kind, obj)
                    if kind is kinds.QUOTA:
                        self.cache.update(kind, obj)

    def _note(self, kind: Kind, obj: Json) -> None:
        for hook in self._hooks.get(kind, ()):
            hook(obj)

    def _note_pod(self, obj: Json) -> None:
        if is_finished(obj):
            return
        if dig(obj, "metadata", "namespace") == self._namespace:
            for observer in (self.health, self.delivery, self.versions):
                observer.note_pod(obj)
        uid = pod_uid(obj["metadata"])
        if uid in self.cache.reserved_nodes and uid not in self.cache.pods:
            self.unrelated[uid] = dig(obj, "spec", "nodeName") or ""
