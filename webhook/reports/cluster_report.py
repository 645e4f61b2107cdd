"""One reading of a cluster, live or from files, for the commands."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from webhook.cluster import kinds
from webhook.cluster.cache import ClusterCache, key_of
from webhook.cluster.errors import ApiError
from webhook.cluster.kinds import Kind
from webhook.cluster.records import is_finished, is_ready, pod_uid
from webhook.cluster.snapshot import load_snapshot
from webhook.config.load import Source
from webhook.config.model import Config, PlacementConfig
from webhook.domain import keys
from webhook.domain.errors import BadInput, BerthError
from webhook.domain.objects import Json, dig, includes, labels_of
from webhook.files.documents import Document, Warn

if TYPE_CHECKING:
    from webhook.cluster.api import Api

_SERVER_LABELS = {"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "server"}


class ClusterReport:
    """A filled cache, plus the few things that reports need and the cache does not keep."""

    def __init__(self, config: Config) -> None:
        self.cache = ClusterCache(config)
        self.wanted: tuple[str, str] | None = None  # The namespace and name of a pod to keep whole, in `pod`.
        self.pod: Json | None = None
        self.unrelated: dict[str, str] = {}  # By UID: the node of each pod that has a claim entry but is not cached.
        self.servers: list[bool] = []  # Whether each of Berth's own pods is ready.
        self.switched_off = False
        self.installed_placement: PlacementConfig | None = None
        self._stored: dict[tuple[Kind, object], Json] = {}  # From a snapshot, for `apply_manifests`.

    def read_files(self, documents: list[Document], namespace: str | None = None) -> None:
        def elsewhere(obj: Json) -> bool:
            return kinds.kind_of(obj) is kinds.LEASE and namespace not in (None, dig(obj, "metadata", "namespace"))

        for kind, obj in load_snapshot(self.cache, (found for found in documents if not elsewhere(found.value))):
            self._note(kind, obj)
            if kind in kinds.LOOKED_UP:
                self._stored[kind, key_of(kind, obj)] = obj
        for kind in (kinds.CONFIG_MAP, kinds.ROLE_BINDING):
            for obj in (found.value for found in documents if found.value["kind"] == kind.name):
                self._note(kind, obj)

    async def read_cluster(self, api: "Api", namespace: str | None, progress: Callable[[str, int], None]) -> None:
        for kind in kinds.WATCHED:
            path, query = kind.path(), {}
            if kind is kinds.LEASE:
                path, query = kind.path(namespace), {"labelSelector": keys.CLAIMS}
            count = 0
            try:
                async for page in api.pages(path, query):
                    for obj in page.get("items") or ():
                        count += 1
                        self._add(kind, obj)
                    progress(kind.plural, count)
            except ApiError as error:
                if not (error.status == 404 and kind.custom):
                    raise BerthError(f"cannot list {kind.plural}: {error}") from None
        self.cache.mark_synced(*kinds.WATCHED)

    async def read_optional(self, api: "Api", kind: Kind, purpose: str, warn: Warn) -> None:
        """List a kind that the user may have no right to read."""
        selector = ",".join(map("=".join, _SERVER_LABELS.items()))
        try:
            listed = await api.items(kind.path(), {"labelSelector": selector} if kind is kinds.CONFIG_MAP else None)
        except ApiError as error:
            if error.status != 403:
                raise
            warn(f"not checked: {purpose}; that needs the right to list {kind.plural}")
            return
        for obj in listed:
            self._add(kind, obj)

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

    def _add(self, kind: Kind, obj: Json) -> None:
        if kind not in (kinds.CONFIG_MAP, kinds.ROLE_BINDING):
            try:
                self.cache.update(kind, obj)
            except BadInput as error:
                self.cache.mark_unreadable(kind, obj, error)
        self._note(kind, obj)

    def _note(self, kind: Kind, obj: Json) -> None:
        if kind is kinds.POD:
            self._note_pod(obj)
        elif kind is kinds.ROLE_BINDING:
            role = str(dig(obj, "roleRef", "name"))
            self.switched_off |= "berth" in role and role.endswith("-off") and dig(obj, "subjects", 0, "name") == role
        elif kind is kinds.CONFIG_MAP and includes(labels_of(obj), _SERVER_LABELS):
            with suppress(BadInput):
                if isinstance(text := dig(obj, "data", "config.yaml"), str):
                    self.installed_placement = Source(None, {}).load(text.encode()).placement

    def _note_pod(self, obj: Json) -> None:
        meta = obj["metadata"]
        if (meta.get("namespace") or "default", meta["name"]) == self.wanted:
            self.pod = {**obj, "apiVersion": "v1", "kind": "Pod"}
        if is_finished(obj):
            return
        uid = pod_uid(meta)
        if uid in self.cache.reserved_nodes and uid not in self.cache.pods:
            self.unrelated[uid] = dig(obj, "spec", "nodeName") or ""
        if includes(labels_of(obj), _SERVER_LABELS):
            self.servers.append(is_ready(obj))
