"""Marks a node against autoscalers while it has a worker, or is kept for one.

On the node, the marks cover workers that are older than Berth, and block no deliberate drain.
"""

from contextlib import suppress

import orjson

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.queue import WorkQueue
from webhook.cluster.cache import ClusterCache
from webhook.cluster.coverage import Coverage
from webhook.cluster.nodes import Node
from webhook.domain import keys
from webhook.domain.objects import Json
from webhook.returning.departures import just_left
from webhook.returning.holds import Holds

_DELAY_SECONDS = 0.3  # A worker that is back by then costs no write.
# In a burst of new workers, their binds go first. Karpenter looks for the marks again after 15 s, before it acts.
_BURST, _BURST_DELAY_SECONDS = 16, 10.0


class NodeMarks:
    def __init__(self, cache: ClusterCache, client: ClusterClient) -> None:
        self._cache, self._client = cache, client
        self.queue = WorkQueue("node marks", self.reconcile, cache.clock)
        for name in cache.nodes:
            self._on_change(name)
        cache.on_node_change(self._on_change)

    def _on_change(self, name: str) -> None:
        node = self._cache.nodes.get(name)
        if node and not self._cache.synced:
            self.queue.add(name, _DELAY_SECONDS)
        elif node and (patch := self._patch(name, node)):
            is_only_protection = patch["annotations"].get(keys.PROTECTED) and not patch["labels"][keys.KEPT]
            can_wait = is_only_protection and len(self.queue.waiting) >= _BURST
            self.queue.add(name, _BURST_DELAY_SECONDS if can_wait else _DELAY_SECONDS)

    async def reconcile(self, name: str) -> None:
        if (node := self._cache.nodes.get(name)) and (metadata := self._patch(name, node)):
            await self._client.patch_node_status(name, {"metadata": metadata})

    def _patch(self, name: str, node: Node) -> Json | None:
        cache, coverage = self._cache, self._cache.index(Coverage)
        kept = any(coverage.decides_binds_in(hold.namespace) for hold in cache.index(Holds).by_node.get(name, ()))
        protected = cache.config.placement.protect_workers and any(
            pod.demand.placement and not pod.safe_to_evict and coverage.includes(pod.namespace)
            for pod in (*cache.bound.get(name, {}).values(), *just_left(cache, name))
        )
        annotations = _marks_to_set(node) if kept or protected else marks_to_remove(node)
        if not annotations and kept == (keys.KEPT in node.labels):
            return None
        labels = {keys.KEPT: "true" if kept else None}
        return {"resourceVersion": node.version, "labels": labels, "annotations": annotations}


def _own_marks(node: Node) -> list[str]:
    """A record that cannot be read names none, so that nobody else's mark is removed."""
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(dict(node.marks).get(keys.PROTECTED) or ""):
            case {"v": 1, "annotations": list(listed)}:
                return [key for key in keys.NO_SCALE_DOWN if key in listed and (key, "true") in node.marks]
    return []


def _marks_to_set(node: Node) -> Json:
    missing = [key for key in keys.NO_SCALE_DOWN if key not in dict(node.marks)]
    if not missing:
        return {}
    record = orjson.dumps({"v": 1, "annotations": sorted(_own_marks(node) + missing)}).decode()
    return {**dict.fromkeys(missing, "true"), keys.PROTECTED: record}


def marks_to_remove(node: Node) -> Json:
    return dict.fromkeys([*_own_marks(node), keys.PROTECTED]) if keys.PROTECTED in dict(node.marks) else {}
