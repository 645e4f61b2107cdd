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
from webhook.domain import keys
from webhook.domain.errors import BadInput, BerthError
from webhook.domain.objects import Json, dig, includes, is_finished, is_ready, labels_of, pod_uid
from webhook.files.documents import Document
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ClusterObjects
from webhook.reports.delivery import Delivery
from webhook.reports.installation import SERVER_LABELS
from webhook.returning.holds import with_holds

if TYPE_CHECKING:
    from webhook.apiserver.api import Api

Progress = Callable[[str, int], None]
Hook = Callable[[Json], None]

_NOT_CACHED = {(kind.api_version, kind.name): kind for kind in (kinds.VOLUME, kinds.BUDGET, kinds.ROLE_BINDING)}


class NotAllowedToList(BerthError):
    """The user may not read the whole cluster."""


class ClusterReport:
    """A filled cache, plus what reports need and the cache does not keep."""

    def __init__(self, config: Config) -> None:
        self.cache = with_holds(ClusterCache(config))
        self.objects = ClusterObjects()
        self.unrelated: dict[str, str] = {}  # By UID: the node of each pod that has a claim entry but is not cached.
        self.servers: list[bool] = []  # Whether each of Berth's own pods is ready.
        self.switched_off = False
        self.delivery = Delivery()
        self._stored: dict[tuple[Kind, object], Json] = {}  # From a snapshot, for `apply_manifests`.
        self._hooks: dict[Kind, list[Hook]] = {kinds.POD: [self._note_pod], kinds.ROLE_BINDING: [self._note_switch]}
        self.on_read(kinds.NODE, self.delivery.note_node)
        self.on_read(kinds.POD, self.delivery.note_pod)

    def on_read(self, kind: Kind, hook: Hook) -> None:
        """Call `hook` with each whole object of this kind, as it is read."""
        self._hooks.setdefault(kind, []).append(hook)

    def collect_for_model(self) -> None:
        self.on_read(kinds.POD, self.objects.add_pod)
        self.on_read(kinds.NODE, self.objects.add_node)
        self.on_read(kinds.PVC, self.objects.add_claim)
        self.on_read(kinds.VOLUME, self.objects.add_volume)
        self.on_read(kinds.BUDGET, self.objects.add_budget)

    @cached_property
    def model(self) -> ClusterModel:
        return ClusterModel(self.cache, self.objects)

    def read_files(self, documents: Iterable[Document], namespace: str | None = None) -> None:
        for document in documents:
            obj = document.value
            kind = kinds.kind_of(obj) or _NOT_CACHED.get((obj["apiVersion"], obj["kind"]))
            if kind is None or (kind is kinds.LEASE and namespace not in (None, dig(obj, "metadata", "namespace"))):
                continue
            load_document(self.cache, kind, document)
            with naming_errors(document):
                self._note(kind, obj)
            if kind in kinds.LOOKED_UP:
                self._stored[kind, key_of(kind, obj)] = obj
        self.cache.mark_synced(*kinds.WATCHED)

    async def read_cluster(self, api: "Api", namespace: str | None, progress: Progress) -> None:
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
            if error.status != 403:
                raise
            return False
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
                    "uid": dig(stored, "metadata", "uid"),
                    "labels": labels_of(stored) | labels_of(obj),
                }
                self.cache.update(
                    kind, {**obj, "metadata": metadata, "status": stored.get("status") or obj.get("status")}
                )

    def _note(self, kind: Kind, obj: Json) -> None:
        for hook in self._hooks.get(kind, ()):
            hook(obj)

    def _note_switch(self, obj: Json) -> None:
        role = str(dig(obj, "roleRef", "name"))
        self.switched_off |= role.endswith("-off") and dig(obj, "subjects", 0, "name") == role

    def _note_pod(self, obj: Json) -> None:
        if is_finished(obj):
            return
        uid = pod_uid(obj["metadata"])
        if uid in self.cache.reserved_nodes and uid not in self.cache.pods:
            self.unrelated[uid] = dig(obj, "spec", "nodeName") or ""
        if includes(labels_of(obj), SERVER_LABELS):
            self.servers.append(is_ready(obj))
