"""Removes Berth's startup taint from a new node, once the node advertises all that it is going to."""

import structlog

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.queue import WorkQueue
from webhook.cluster.cache import ClusterCache
from webhook.cluster.coverage import Coverage
from webhook.cluster.nodes import Node
from webhook.domain import keys
from webhook.domain.objects import Json, dig

log = structlog.get_logger()

_NOT_READY = "node.kubernetes.io/not-ready"


def _has_taint(node: Node | None, key: str) -> bool:
    return node is not None and any(taint.key == key for taint in node.taints)


class StartupTaints:
    def __init__(self, cache: ClusterCache, client: ClusterClient) -> None:
        self._cache, self._client = cache, client
        self.queue = WorkQueue("startup taints", self.reconcile, cache.clock)
        self._ready_since: dict[str, float] = {}
        for name in cache.nodes:
            self._on_change(name)
        cache.on_node_change(self._on_change)

    def _on_change(self, name: str) -> None:
        node = self._cache.nodes.get(name)
        if _has_taint(node, keys.STARTUP_TAINT) or self._has_reported_late(name, node):
            self.queue.add(name)
        else:
            self._ready_since.pop(name, None)

    async def reconcile(self, name: str) -> None:
        node = self._cache.nodes.get(name)
        if self._has_reported_late(name, node):
            await self._client.patch_node(name, {"metadata": {"labels": {keys.NO_INVENTORY: None}}})
        if node is None or not _has_taint(node, keys.STARTUP_TAINT) or self._should_stay(name, node):
            return
        if live := await self._client.read_node(name):
            taints = [each for each in dig(live, "spec", "taints") or () if each["key"] != keys.STARTUP_TAINT]
            version = live["metadata"]["resourceVersion"]
            metadata: Json = {"resourceVersion": version}
            if not self._cache.inventory(name).source and not self._cache.index(Coverage).switched_off:
                metadata["labels"] = {keys.NO_INVENTORY: "true"}  # The taint was the sign that one is expected.
            await self._client.patch_node(name, {"metadata": metadata, "spec": {"taints": taints}})

    def _has_reported_late(self, name: str, node: Node | None) -> bool:
        return node is not None and keys.NO_INVENTORY in node.labels and bool(self._cache.inventory(name).source)

    def _should_stay(self, name: str, node: Node) -> bool:
        cache, config = self._cache, self._cache.config
        if cache.index(Coverage).switched_off:
            return False
        if cache.inventory(name).source:  # The advertiser's write queues the node again.
            return config.advertises and config.placement.mode == "enforce" and not _is_advertised(node)
        if _has_taint(node, _NOT_READY):
            return True  # The agent may not have started yet.
        now = cache.clock.now()
        left = self._ready_since.setdefault(name, now) + config.network.inventory_wait_seconds - now
        if left > 0:
            self.queue.add(name, left)
        else:
            log.warning("a new node has no NIC inventory, so it takes no bandwidth pods", node=name)
        return left > 0


def _is_advertised(node: Node) -> bool:
    """By Berth, or by Katalyst."""
    return node.advertised is not None or node.allocatable is not None
