"""Changes the label berth.dev/claim from `pending` to `granted` on pods that are bound.

The admission policy runs once for each pod that is labelled `pending`, so there must be few. From Kubernetes 1.35 the
API server copies the Binding's label to the pod, and there is nothing left to do here.
"""

import random
from typing import NamedTuple

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError
from webhook.apiserver.queue import WorkQueue
from webhook.cluster.cache import ClusterCache
from webhook.cluster.pods import Pod
from webhook.domain import keys

_MAX_DELAY_SECONDS = 2.0


class _PodId(NamedTuple):
    namespace: str
    name: str
    uid: str


class ClaimLabeler:
    def __init__(self, cache: ClusterCache, client: ClusterClient) -> None:
        self._cache, self._client = cache, client
        self.queue = WorkQueue("labels", self._relabel, cache.clock)
        self._listed = False
        cache.on_pod_updated(self._on_update)

    def _on_update(self, pod: Pod) -> None:
        if pod.node and pod.claim_pending:
            self._enqueue(_PodId(pod.namespace, pod.name, pod.uid))
        else:
            self.queue.discard(_PodId(pod.namespace, pod.name, pod.uid))

    def _enqueue(self, pod: _PodId) -> None:
        if pod not in self.queue.waiting:
            # The delay is random, so that as a rule one replica writes and the others see that in time.
            self.queue.add(pod, random.uniform(0, _MAX_DELAY_SECONDS))

    async def queue_finished_pods(self) -> None:
        """Once: the watch leaves out finished pods, and some may have finished while no replica was running."""
        if not self._listed and self._cache.config.placement.decides_bindings:
            for pod in await self._client.bound_pods_labelled(f"{keys.CLAIM}={keys.CLAIM_PENDING}"):
                self._enqueue(_PodId(*(pod["metadata"][field] for field in _PodId._fields)))
            self._listed = True

    async def _relabel(self, pod: _PodId) -> None:
        try:
            await self._client.label_pod(*pod, {keys.CLAIM: keys.CLAIM_GRANTED})
        except ApiError as error:
            if error.status not in (404, 409, 422):  # The pod is gone, or its name belongs to a new pod.
                raise
