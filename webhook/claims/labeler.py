"""Changes the label berth.dev/claim from `pending` to `granted` on pods that are bound.

The admission policy runs once for each pod that is labelled `pending`, so there must be few. From Kubernetes 1.35 the
API server copies the Binding's label to the pod, and there is nothing left to do here.
"""

import asyncio
import random
from typing import NamedTuple

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.errors import ApiError
from webhook.cluster.cache import ClusterCache
from webhook.cluster.pods import Pod
from webhook.domain import keys

_MAX_DELAY_SECONDS = 2.0
_BATCH = 32


class _Item(NamedTuple):
    namespace: str
    name: str
    due: float


class ClaimLabeler:
    def __init__(self, cache: ClusterCache, client: ClusterClient) -> None:
        self._cache, self._client, self._clock = cache, client, cache.clock
        self._queue: dict[str, _Item] = {}  # By UID.
        self._listed = False
        cache.on_pod_updated(self._on_update)

    def _on_update(self, pod: Pod) -> None:
        if pod.node and pod.claim_pending:
            self._enqueue(pod.uid, pod.namespace, pod.name)
        else:
            self._queue.pop(pod.uid, None)

    def _enqueue(self, uid: str, namespace: str, name: str) -> None:
        # The delay is random, so that as a rule one replica writes and the others see that in time.
        due = self._clock.now() + random.uniform(0, _MAX_DELAY_SECONDS)
        self._queue.setdefault(uid, _Item(namespace, name, due))

    async def relabel_due_pods(self) -> None:
        """Raises the first ApiError, if any. Pods that failed stay queued."""
        await self._cache.wait_for_sync()
        if not self._listed and self._cache.config.placement.decides_bindings:
            # The watch leaves out finished pods, and some may have finished while no replica was running.
            for pod in await self._client.bound_pods_labelled(f"{keys.CLAIM}={keys.CLAIM_PENDING}"):
                self._enqueue(pod["metadata"]["uid"], pod["metadata"]["namespace"], pod["metadata"]["name"])
            self._listed = True
        now = self._clock.now()
        due = [(uid, item) for uid, item in self._queue.items() if item.due <= now][:_BATCH]
        for error in await asyncio.gather(*(self._relabel(uid, item) for uid, item in due)):
            if error:
                raise error

    async def _relabel(self, uid: str, item: _Item) -> ApiError | None:
        self._queue.pop(uid, None)
        try:
            await self._client.label_pod(item.namespace, item.name, uid, {keys.CLAIM: keys.CLAIM_GRANTED})
        except ApiError as error:
            if error.status not in (404, 409, 422):  # The pod is gone, or its name belongs to a new pod.
                self._enqueue(uid, item.namespace, item.name)
                return error
        return None
