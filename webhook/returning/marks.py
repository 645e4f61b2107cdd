"""Marks a node while it is kept for a returning worker. It may be empty, and an autoscaler would then delete it."""

from contextlib import suppress

import orjson

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.queue import WorkQueue
from webhook.cluster.cache import ClusterCache
from webhook.cluster.coverage import Coverage
from webhook.cluster.nodes import Node
from webhook.domain import keys
from webhook.domain.objects import Json
from webhook.returning.holds import Holds

_DELAY_SECONDS = 0.3  # A worker that is back by then costs no write.


class KeptNodes:
    def __init__(self, cache: ClusterCache, client: ClusterClient) -> None:
        self._cache, self._client = cache, client
        self.queue = WorkQueue("kept nodes", self.reconcile, cache.clock)
        for name in cache.nodes:
            self._on_change(name)
        cache.on_node_change(self._on_change)

    def _on_change(self, name: str) -> None:
        node = self._cache.nodes.get(name)
        if node and (name in self._cache.index(Holds).by_node or node.marks or keys.KEPT in node.labels):
            self.queue.add(name, _DELAY_SECONDS)

    async def reconcile(self, name: str) -> None:
        cache = self._cache
        if (node := cache.nodes.get(name)) is None:
            return
        kept = any(cache.index(Coverage).includes(hold.namespace) for hold in cache.index(Holds).by_node.get(name, ()))
        annotations = _marks_to_set(node) if kept else marks_to_remove(node)
        if annotations or kept != (keys.KEPT in node.labels):
            labels = {keys.KEPT: "true" if kept else None}
            metadata = {"resourceVersion": node.version, "labels": labels, "annotations": annotations}
            await self._client.patch_node_status(name, {"metadata": metadata})


def _own_marks(node: Node) -> list[str]:
    """A record that cannot be read names none, so that nobody else's mark is removed."""
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(dict(node.marks).get(keys.PROTECTED) or ""):
            case {"v": 1, "annotations": list(listed)}:
                return [key for key in keys.NO_SCALE_DOWN if key in listed and (key, "true") in node.marks]
    return []


def _marks_to_set(node: Node) -> Json:
    missing = [key for key in keys.NO_SCALE_DOWN if key not in dict(node.marks)]
    record = orjson.dumps({"v": 1, "annotations": sorted(_own_marks(node) + missing)}).decode()
    return {**dict.fromkeys(missing, "true"), keys.PROTECTED: record} if missing else {}


def marks_to_remove(node: Node) -> Json:
    return dict.fromkeys([*_own_marks(node), keys.PROTECTED]) if keys.PROTECTED in dict(node.marks) else {}
