"""The volume webhook: decides when a scheduler binds a WaitForFirstConsumer volume, just before the pod's Binding.

A volume that is bound to a node stays there. If Berth then refused that node, the pod could run nowhere.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from webhook.admission.review import AdmissionReview, reply
from webhook.admission.verdict import Verdict
from webhook.apiserver import kinds
from webhook.apiserver.errors import ApiError, retry
from webhook.apiserver.events import EventRecorder
from webhook.binding.outcomes import BIND_SECONDS, report_failure
from webhook.binding.steps import BeyondCap, SentBack, Unbindable, require_room_under_cap, reserve_only_here
from webhook.claims.store import ClaimStore, DoesNotFit
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.fit import check_fit
from webhook.cluster.pods import Pod
from webhook.cluster.volumes import nodes_within
from webhook.domain import keys, schemas
from webhook.domain.errors import Refusal
from webhook.domain.fit import REASON_PREFIX, Unschedulable
from webhook.domain.objects import Json, annotations_of, dig
from webhook.domain.volumes import nodes_allowed_by
from webhook.returning.tracker import SENT_BACK, ReturnTracker

_WATCH_SECONDS = 3.0  # A review does not name the pod, so it cannot be read if the watch is behind.


class VolumeWebhook:
    def __init__(
        self,
        store: ClaimStore,
        events: EventRecorder | None,
        returns: ReturnTracker,
        on_denied: Callable[[Pod, str], None],
    ) -> None:
        self._store, self._cache, self._events, self._returns = store, store.cache, events, returns
        self._on_denied = on_denied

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
                events = None if request.get("dryRun") else self._events
                message, outcome = report_failure(error, pod.namespace, pod.name, pod.uid, nodes[0], events)
                verdict = Verdict.denied(obj, [Refusal("berth", message.removeprefix(REASON_PREFIX))])
                self._on_denied(pod, nodes[0])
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

        await cache.wait_for_watch(lambda: users() or cache.other_pod_waits_for(namespace, name), _WATCH_SECONDS)
        pods = users()
        return pods[0] if len(pods) == 1 and enforced_demand(pods[0], cache.config.placement) else None

    def _nodes(self, obj: Json, is_pvc: bool) -> list[str]:
        """Where the pod could run after this write. Empty if the write does not narrow that."""
        if is_pvc:
            return [node] if (node := annotations_of(obj).get(keys.SELECTED_NODE)) else []
        return nodes_within(self._cache, [allowed]) if (allowed := nodes_allowed_by(obj)) else []

    async def decide(self, pod: Pod, nodes: list[str], dry_run: bool = False) -> None:
        """Raises DoesNotFit, BeyondCap, SentBack or ApiError."""
        if nodes:
            await require_room_under_cap(self._cache, pod)
        if len(nodes) != 1 or dry_run:
            refusals = [each for node in nodes if isinstance(each := check_fit(self._cache, pod, node), Unschedulable)]
            if nodes and len(refusals) == len(nodes):
                raise DoesNotFit(refusals[0])
            return
        (node,) = nodes
        if pod.claim_pending and len(pod.pvcs) == 1 and await self._returns.should_send_back(pod, node):
            raise SentBack(SENT_BACK)

        async def reserve_and_nominate(_is_retry: bool) -> None:
            """The entry settles a race for the node. The nomination then keeps the room while a volume is provisioned,
            which can take longer than an entry lasts."""
            entry, _ = await reserve_only_here(self._store, pod, node, read_first=True)
            await self._store.client.nominate(entry, node)

        with suppress(Unbindable):
            await retry(reserve_and_nominate, self._cache.clock)
