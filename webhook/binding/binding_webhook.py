"""The Binding webhook: decides a bind when any scheduler posts the Binding.

A Binding does not show its pod's labels, so this webhook gets all of them, and must answer quickly for ordinary pods.
"""

import asyncio
from typing import NamedTuple, Required

import structlog
from typing_extensions import TypedDict

from webhook.admission.review import AdmissionReview, reply
from webhook.admission.verdict import Verdict
from webhook.apiserver.errors import ApiError, retry
from webhook.binding.outcomes import BIND_SECONDS, CHANGES_TOO_OFTEN, StaleVersion, Unbindable, denial, report_failure
from webhook.binding.pending import PendingPods
from webhook.binding.steps import Attempt, Binder, Reservation
from webhook.claims.store import DoesNotFit
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.fit import check_fit
from webhook.cluster.pods import Pod
from webhook.domain import keys, schemas
from webhook.domain.bounded import drop_oldest
from webhook.domain.errors import BadInput, Refusal
from webhook.domain.fit import REASON_PREFIX, Unschedulable
from webhook.domain.objects import Json, annotations_of, dig, labels_of

log = structlog.get_logger()

# With this many `pending` pods in a namespace, ordinary Bindings there are labelled too, so that they skip the policy.
MANY_PENDING = 4
_WATCH_SECONDS = 0.125  # Waiting for the watch is cheaper than reading the pod.
_MAX_REMEMBERED = 10_000
_MANY_FAILED_BINDINGS = 2


class _Target(TypedDict):
    name: str


class Binding(schemas.Object, total=False):
    target: Required[_Target]


class BindingRequest(NamedTuple):
    binding: Binding
    namespace: str
    name: str
    uid: str
    version: str  # The scheduler's own precondition, if it set one.
    node: str
    dry_run: bool
    legacy: bool  # It was posted to the resource `bindings`, where the API server clears the UID before admission.


def read_binding(review: object) -> tuple[str, BindingRequest]:
    request = schemas.parse(AdmissionReview, review)["request"]
    binding = schemas.parse(Binding, request.get("object"), "request.object")
    meta = binding.get("metadata") or {}
    name, node = meta.get("name"), binding["target"]["name"]
    if not name or not node:
        raise BadInput("request.object: a Binding needs metadata.name and target.name")
    namespace = request.get("namespace") or meta.get("namespace") or "default"
    uid, version = meta.get("uid") or "", meta.get("resourceVersion") or ""
    dry_run, legacy = bool(request.get("dryRun")), dig(request, "resource", "resource") == "bindings"
    return request["uid"], BindingRequest(binding, namespace, name, uid, version, node, dry_run, legacy)


class BindingWebhook:
    def __init__(self, binder: Binder) -> None:
        self._binder, self._cache, self._events = binder, binder.cache, binder.events
        self._pending = binder.cache.index(PendingPods)
        self._in_flight: set[str] = set()
        # By UID: how many Bindings this replica has allowed since it last denied one.
        self._decided: dict[str, int] = {}
        binder.cache.on_pod_removed(self._forget)

    def _forget(self, pod: Pod) -> None:
        self._decided.pop(pod.uid, None)

    async def handle(self, review: object) -> tuple[Json, str]:
        """Raises ApiError if it cannot tell whose pod this is. The webhook's failure policy then decides."""
        review_uid, request = read_binding(review)
        deadline = asyncio.get_running_loop().time() + BIND_SECONDS
        try:
            async with asyncio.timeout_at(deadline):
                pod = await self.find_pod(request)
        except TimeoutError:
            raise ApiError(0, "the API server did not answer in time") from None
        try:
            async with asyncio.timeout_at(deadline):
                verdict = await self.decide(request, pod)
            if verdict.observed:
                log.info(
                    verdict.outcome, kind="binding", namespace=request.namespace, name=request.name, node=request.node
                )
            return reply(review_uid, verdict), verdict.outcome
        except (DoesNotFit, Unbindable, ApiError, TimeoutError) as error:
            events = None if request.dry_run else self._events
            message, outcome = report_failure(
                error, request.namespace, request.name, pod.uid if pod else request.uid, request.node, events
            )
            if pod and isinstance(error, DoesNotFit) and not request.dry_run:
                self._binder.on_denied(pod, request.node)
                self._binder.returns.room.note_denied(request.node)
            answer = reply(review_uid, denial(request.binding, message))
            if isinstance(error, StaleVersion):
                answer["response"]["status"] |= {"code": 409, "reason": "Conflict"}
            return answer, outcome

    async def find_pod(self, request: BindingRequest) -> Pod | None:
        """The pod's record, or None if it is an ordinary pod or does not exist."""
        cache, ordinary = self._cache, self._pending.ordinary
        if (uid := request.uid) and cache.synced:
            await cache.wait_for_watch(lambda: uid in cache.pods or uid in ordinary, _WATCH_SECONDS)
            pod = cache.pods.get(uid)
            if pod and (pod.namespace, pod.name) == (request.namespace, request.name):
                return pod
            if uid in ordinary:
                return None
        pod = await self._binder.store.read_pod(request.namespace, request.name, request.uid)
        return pod if pod and pod.tracked else None

    async def decide(self, request: BindingRequest, pod: Pod | None) -> Verdict:
        """Raises DoesNotFit, Unbindable or ApiError."""
        binder, binding = self._binder, request.binding
        attempt = binder.begin(pod, request.node) if pod else None
        if attempt is None or not attempt.demand:
            if not request.dry_run:
                await binder.leave_kept_room(request.namespace, request.name, request.uid, request.node)
            return self._without_a_claim(request, pod)
        if not request.uid and not request.legacy:
            raise Unbindable("the Binding must have the pod's UID in metadata.uid")
        if not self._cache.synced:
            raise ApiError(0, "not synced with the cluster yet")
        await binder.check_cap(attempt)
        if request.dry_run:
            if isinstance(answer := check_fit(self._cache, attempt.pod, request.node), Unschedulable):
                raise DoesNotFit(answer)
            return Verdict.patched(binding, _with_metadata(binding, keys.CLAIM_GRANTED))
        self._cache.activity.note()
        await binder.send_back(attempt)
        await binder.leave_kept_room(request.namespace, request.name, attempt.pod.uid, request.node)
        binder.returns.expect(attempt.pod, attempt.node, attempt.previous_node)
        entry, annotations = await self._reserve(request, attempt)
        if request.version not in ("", entry.version):
            raise StaleVersion("the pod has changed since the resourceVersion in the Binding")
        return Verdict.patched(
            binding, _with_metadata(binding, keys.CLAIM_GRANTED, annotations, entry.version, entry.uid)
        )

    async def _reserve(self, request: BindingRequest, attempt: Attempt) -> Reservation:
        binder, pod = self._binder, attempt.pod
        # Only a caller who knows the UID may cancel an earlier Binding.
        if pod.uid in self._in_flight or (not request.uid and pod.uid in self._cache.reserved_nodes):
            raise Unbindable("another Binding of this pod is being decided")
        # A stale version makes the Binding fail. After any earlier attempt the cache is likely to be behind.
        may_be_stale = pod.failed_before or pod.uid in self._decided or request.version not in ("", pod.version)
        # Any replica may have just nominated a recreated worker's node, and a failed Binding clears the nomination.
        may_be_stale |= bool(attempt.previous_node or pod.gates)

        async def reserve(is_retry: bool) -> Reservation:
            return await binder.reserve(await binder.cancel_earlier_attempts(attempt, may_be_stale or is_retry))

        allowed, self._decided[pod.uid] = self._decided.get(pod.uid, 0), 0
        drop_oldest(self._decided, _MAX_REMEMBERED)
        self._in_flight.add(pod.uid)
        try:
            reservation = await retry(reserve, self._cache.clock)
        finally:
            self._in_flight.discard(pod.uid)
        self._decided[pod.uid] = allowed + 1
        if allowed == _MANY_FAILED_BINDINGS and self._events:
            # Berth does not see why an allowed Binding fails, but this is the cause that it can do nothing about.
            message = f"{REASON_PREFIX}{allowed} allowed Bindings have failed. If with a conflict: {CHANGES_TOO_OFTEN}"
            self._events.record(pod.namespace, pod.name, pod.uid, "BindFailed", message)
        return reservation

    def _without_a_claim(self, request: BindingRequest, pod: Pod | None) -> Verdict:
        """For an ordinary pod, or one in an observed namespace."""
        binding = request.binding
        verdict = Verdict.allowed(binding)
        demand = enforced_demand(pod, self._cache.config.placement, assume_enforced=True) if pod else None
        if pod and isinstance(answer := check_fit(self._cache, pod, request.node, demand=demand), Unschedulable):
            refusal = Refusal(answer.code, f"node {request.node}: {answer.message}")
            verdict = Verdict.denied(binding, [refusal]).as_observed(binding)
        crowded = self._pending.labelled[request.namespace] >= MANY_PENDING
        # The label exempts a Binding from the policy, so the Binding must be tied to this pod by its UID.
        uid = pod.uid if pod else request.uid
        if uid and ((pod and pod.claim_pending) or crowded):
            labelled = Verdict.patched(binding, _with_metadata(binding, keys.CLAIM_NOT_NEEDED, uid=uid))
            return verdict._replace(result=labelled.result, patch=labelled.patch)
        return verdict


def _with_metadata(
    binding: Binding, label: str, annotations: dict[str, str] | None = None, version: str = "", uid: str = ""
) -> Json:
    metadata: Json = {**(binding.get("metadata") or {}), "labels": {**labels_of(binding), keys.CLAIM: label}}
    if annotations:
        metadata["annotations"] = annotations_of(binding) | annotations
    preconditions = {"resourceVersion": version, "uid": uid}
    return {**binding, "metadata": metadata | {key: value for key, value in preconditions.items() if value}}
