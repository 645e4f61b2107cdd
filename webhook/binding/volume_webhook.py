"""The volume webhook: decides when a scheduler binds a WaitForFirstConsumer volume, just before the pod's Binding.

A volume that is bound to a node stays there. If Berth then refused that node, the pod could run nowhere.
"""

import asyncio
from contextlib import suppress
from functools import partial

from webhook.admission.review import AdmissionReview, reply
from webhook.admission.verdict import Verdict
from webhook.apiserver import kinds
from webhook.apiserver.errors import ApiError, retry
from webhook.binding.outcomes import BIND_SECONDS, BeyondCap, SentBack, Unbindable, denial, report_failure
from webhook.binding.pending import PendingPods
from webhook.binding.steps import Binder
from webhook.claims.store import DoesNotFit
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.fit import check_fit
from webhook.cluster.pods import Pod
from webhook.cluster.volumes import nodes_within
from webhook.domain import keys, schemas
from webhook.domain.fit import Unschedulable
from webhook.domain.objects import Json, annotations_of, dig
from webhook.domain.volumes import nodes_allowed_by

_WATCH_SECONDS = 3.0  # A review does not name the pod, so it cannot be read if the watch is behind.


class VolumeWebhook:
    def __init__(self, binder: Binder) -> None:
        self._binder, self._store, self._cache = binder, binder.store, binder.cache
        self._pending = binder.cache.index(PendingPods)

    async def handle(self, review: object) -> tuple[Json, str]:
        request = schemas.parse(AdmissionReview, review)["request"]
        obj = dict(schemas.parse(schemas.Object, request.get("object"), "request.object"))
        verdict, outcome = Verdict.allowed(obj), "unchanged"
        is_pvc = request["kind"]["kind"] == "PersistentVolumeClaim"
        pvc = dig(obj, "metadata") if is_pvc else dig(obj, "spec", "claimRef")
        deadline = asyncio.get_running_loop().time() + BIND_SECONDS
        if self._cache.synced and (pod := await self._user_of(str(dig(pvc, "namespace")), str(dig(pvc, "name")))):
            nodes = self._nodes(obj, is_pvc)
            try:
                async with asyncio.timeout_at(deadline):
                    if await self._is_unbound_pvc(pvc):
                        await self.decide(pod, nodes, bool(request.get("dryRun")))
            except (DoesNotFit, BeyondCap, SentBack, ApiError, TimeoutError) as error:
                events = None if request.get("dryRun") else self._binder.events
                message, outcome = report_failure(error, pod.namespace, pod.name, pod.uid, nodes[0], events)
                verdict = denial(obj, message)
                self._binder.on_denied(pod, nodes[0])
        return reply(request["uid"], verdict), outcome

    async def _is_unbound_pvc(self, reference: Json) -> bool:
        """Anyone can send a review, but only those who may read the PVC know its UID."""
        read = partial(self._store.client.read_object, kinds.PVC, reference["namespace"], reference["name"])
        pvc = await retry(lambda _: read(), self._cache.clock)
        return pvc is not None and pvc["metadata"]["uid"] == reference.get("uid") and not dig(pvc, "spec", "volumeName")

    async def _user_of(self, namespace: str, name: str) -> Pod | None:
        """The one pending pod of Berth's that uses the PVC. Of several, any might be the one that is being bound."""
        cache = self._cache

        def users() -> list[Pod]:
            pods = [pod for pod in cache.pending.values() if pod.namespace == namespace and name in pod.pvcs]
            return [pod for pod in pods if not pod.terminating and not pod.gates]

        await cache.wait_for_watch(
            lambda: users() or self._pending.other_pod_waits_for(namespace, name), _WATCH_SECONDS
        )
        pods = users()
        return pods[0] if len(pods) == 1 and enforced_demand(pods[0], cache.config.placement) else None

    def _nodes(self, obj: Json, is_pvc: bool) -> list[str]:
        """Where the pod could run after this write. Empty if the write does not narrow that."""
        if is_pvc:
            return [node] if (node := annotations_of(obj).get(keys.SELECTED_NODE)) else []
        return nodes_within(self._cache, [allowed]) if (allowed := nodes_allowed_by(obj)) else []

    async def decide(self, pod: Pod, nodes: list[str], dry_run: bool = False) -> None:
        """Raises DoesNotFit, BeyondCap, SentBack or ApiError."""
        if not nodes:
            return
        binder = self._binder
        attempt = binder.begin(pod, nodes[0])
        await binder.check_cap(attempt)
        if len(nodes) != 1 or dry_run:
            refusals = [each for node in nodes if isinstance(each := check_fit(self._cache, pod, node), Unschedulable)]
            if len(refusals) == len(nodes):
                raise DoesNotFit(refusals[0])
            return
        if pod.claim_pending and len(pod.pvcs) == 1:
            await binder.send_back(attempt)

        async def reserve_and_nominate(_is_retry: bool) -> None:
            """The entry settles a race for the node. The nomination then keeps the room while a volume is provisioned,
            which can take longer than an entry lasts."""
            entry, _ = await binder.reserve(await binder.cancel_earlier_attempts(attempt, read_pod=True))
            await self._store.client.nominate(entry, attempt.node)

        with suppress(Unbindable):
            await retry(reserve_and_nominate, self._cache.clock)
