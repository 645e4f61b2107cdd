"""One reading of a cluster, live or from files, for the commands that report on it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from webhook.cluster import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.errors import ApiError
from webhook.cluster.kinds import Kind
from webhook.cluster.records import is_finished, is_ready, pod_uid
from webhook.cluster.snapshot import load_snapshot
from webhook.config.model import Config
from webhook.domain import keys
from webhook.domain.errors import BerthError
from webhook.domain.objects import Json, dig, includes, labels_of
from webhook.files.documents import Document

if TYPE_CHECKING:
    from webhook.cluster.api import Api

_SERVER_LABELS = {"app.kubernetes.io/name": "berth", "app.kubernetes.io/component": "server"}


class ClusterReport:
    """A filled cache, plus the few things that reports need and the cache does not keep."""

    def __init__(self, config: Config, wanted: tuple[str, str] | None = None) -> None:
        self.cache = ClusterCache(config)
        self.pod: Json | None = None  # The pod named by `wanted`, whole.
        self.unrelated: dict[str, str] = {}  # By UID: the node of each pod that has a claim entry but is not cached.
        self.servers: list[bool] = []  # Whether each of Berth's own pods is ready.
        self._wanted = wanted

    def read_files(self, documents: list[Document], namespace: str | None) -> None:
        def elsewhere(obj: Json) -> bool:
            return kinds.kind_of(obj) is kinds.LEASE and namespace not in (None, dig(obj, "metadata", "namespace"))

        for kind, obj in load_snapshot(self.cache, (found for found in documents if not elsewhere(found.value))):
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
                        self.cache.update(kind, obj)
                        self._note(kind, obj)
                    progress(kind.plural, count)
            except ApiError as error:
                if not (error.status == 404 and kind.custom):
                    raise BerthError(f"cannot list {kind.plural}: {error}") from None
        self.cache.mark_synced(*kinds.WATCHED)

    def _note(self, kind: Kind, obj: Json) -> None:
        if kind is not kinds.POD:
            return
        meta = obj["metadata"]
        if (meta.get("namespace") or "default", meta["name"]) == self._wanted:
            self.pod = {**obj, "apiVersion": "v1", "kind": "Pod"}
        if is_finished(obj):
            return
        uid = pod_uid(meta)
        if uid in self.cache.reserved_nodes and uid not in self.cache.pods:
            self.unrelated[uid] = dig(obj, "spec", "nodeName") or ""
        if includes(labels_of(obj), _SERVER_LABELS):
            self.servers.append(is_ready(obj))
