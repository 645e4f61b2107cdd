"""Nominates another node for a pod that was denied kept room.

Until the replacement exists, a kept node looks empty to the scheduler, which would pick it for that pod each time.
"""

import random

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.queue import WorkQueue
from webhook.cluster.cache import ClusterCache
from webhook.domain.fit import Occupant
from webhook.domain.node_selection import read_selection
from webhook.domain.objects import Json, dig, scheduler_message
from webhook.domain.resources import requests_besides_bandwidth
from webhook.returning.node_use import NodeUse, read_use
from webhook.returning.room import KEPT_ROOM, kept_on

_DELAY_SECONDS = 0.3  # The scheduler clears a nomination when it records the denial, so that comes first.
_REUSE_SECONDS = 5.0
_READS_A_SECOND = 8  # Of nodes. A full cluster with a backlog has no node to find.
_MAX_WAITING, _SAMPLE = 32, 200


class Diverter:
    def __init__(self, cache: ClusterCache, client: ClusterClient) -> None:
        self._cache, self._client = cache, client
        self.queue = WorkQueue("diverting", self.reconcile, cache.clock)
        self._readings: dict[str, tuple[float, NodeUse]] = {}
        self._second, self._reads = 0, 0

    def note_denied(self, namespace: str, name: str) -> None:
        if len(self.queue.waiting) < _MAX_WAITING:
            self.queue.add((namespace, name), _DELAY_SECONDS)

    async def reconcile(self, key: tuple[str, str]) -> None:
        pod = await self._client.read_pod(*key)
        if pod is None or dig(pod, "spec", "nodeName") or dig(pod, "status", "nominatedNodeName"):
            return
        if KEPT_ROOM in scheduler_message(pod) and (node := await self._choose(pod)):
            meta = pod["metadata"]
            await self._client.nominate(Occupant(meta["uid"], meta["resourceVersion"], *key, None, 0, ""), node)

    async def _choose(self, pod: Json) -> str | None:
        cache, now = self._cache, self._cache.clock.now()
        self._readings = {name: each for name, each in self._readings.items() if now - each[0] < _REUSE_SECONDS}
        if int(now) != self._second:
            self._second, self._reads = int(now), 0
        selection, requests = read_selection(pod["spec"]), requests_besides_bandwidth(pod)
        for name in (*self._readings, *random.sample(list(cache.nodes), min(len(cache.nodes), _SAMPLE))):
            node = cache.nodes.get(name)
            if node is None or selection.rejects(name, node.labels, node.taints):
                continue
            if (reading := self._readings.get(name)) is None:
                if self._reads >= _READS_A_SECOND:
                    return None
                self._reads += 1
                reading = now, await read_use(self._client, name)
                self._readings[name] = reading
            if not reading[1].lacks(requests, kept_on(cache, name)):
                reading[1].pods[pod["metadata"]["uid"]] = "", dict(requests)
                return name
        return None
