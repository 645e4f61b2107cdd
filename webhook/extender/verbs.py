"""The scheduler extender's four verbs. Filter, prioritize and preempt advise from the cache; only bind decides."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from webhook.apiserver.errors import ApiError
from webhook.apiserver.memory import InMemoryClient
from webhook.binding.outcomes import BIND_SECONDS, BeyondCap, Unbindable, report_failure
from webhook.binding.steps import Binder
from webhook.claims.release import forget_deleted_pods
from webhook.claims.store import DoesNotFit
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.node_index import FilterResult, NodeIndex
from webhook.cluster.pods import Pod
from webhook.domain import schemas
from webhook.domain.bounded import drop_oldest
from webhook.domain.errors import BadInput, BerthError
from webhook.domain.fit import REASON_PREFIX
from webhook.domain.objects import Json
from webhook.extender import wire
from webhook.extender.bind import BindRequest, bind
from webhook.extender.preemption import victims_needed
from webhook.extender.requeuer import PodRequeuer
from webhook.returning.departures import previous_node_of
from webhook.returning.predecessor import release_predecessor

_NOT_SYNCED = REASON_PREFIX + "not synced with the cluster yet"
_LOOK_FURTHER = REASON_PREFIX + "the worker's previous node has room"
_MAX_RECENT = 2048

Answer = tuple[Any, str]  # The response body, and the outcome label for the metrics.


def _reply(args: wire.FilterArgs, result: FilterResult) -> Answer:
    reply: Json = {"FailedNodes": result.failed, "FailedAndUnresolvableNodes": result.unresolvable, "Error": ""}
    if args.get("NodeNames") is None:
        kept = set(result.passed)
        reply["Nodes"] = {"items": [node for node in wire.nodes(args) if node["metadata"]["name"] in kept]}
    else:
        reply["NodeNames"] = result.passed
    return reply, "passed" if result.passed else "refused"


class Extender:
    def __init__(self, binder: Binder) -> None:
        store = self._store = binder.store
        self._binder, self._cache, self._returns = binder, binder.cache, binder.returns
        self.index = store.cache.index(NodeIndex)
        self.requeuer = PodRequeuer(store.cache, store.client, self.index)
        self._recent: dict[str, Pod] = {}  # Pods from filter calls that the watch has not shown yet. Saves bind a read.
        store.cache.on_pod_removed(self._forget)

    def _forget(self, pod: Pod) -> None:
        self._recent.pop(pod.uid, None)

    def _remember(self, pod: Pod, obj: schemas.Pod) -> None:
        if isinstance(self._store.client, InMemoryClient):
            self._store.client.add_if_missing(obj)
        elif pod.version and pod.uid not in self._cache.pods:
            self._recent[pod.uid] = pod
            drop_oldest(self._recent, _MAX_RECENT)

    async def filter(self, body: object) -> Answer:
        args = wire.filter_args(body)
        pod, names = self._cache.read_pod(args["Pod"]), wire.node_names(args)
        if not self._cache.synced:
            return {"Error": _NOT_SYNCED}, "error"
        self._cache.activity.note()
        self._remember(pod, args["Pod"])
        if previous := await self._previous_node_with_room(pod, names):
            names = [previous]
        elif names == [pod.nominated] and self._returns.should_look_further(pod):
            return _reply(args, FilterResult([], dict.fromkeys(names, _LOOK_FURTHER), {}))
        passed, failed, unresolvable = self.index.filter(pod, names)
        if names == [pod.nominated] and not passed:
            with suppress(ApiError, DoesNotFit, TimeoutError):
                async with asyncio.timeout(1):
                    await forget_deleted_pods(self._store, pod.nominated)
            passed, failed, unresolvable = self.index.filter(pod, names)
        if passed:
            self.requeuer.forget(pod.uid)
        else:
            self.requeuer.note_rejected(pod.uid)
            if self._cache.may_preempt(pod):
                # These nodes passed the scheduler's own filters, so its preemption would find no victims there. It
                # would fail with a different message each time, rewrite the pod, and so retry it without end.
                # The nominated node is the exception: calling it unresolvable would start a second preemption.
                unresolvable |= {node: reason for node, reason in failed.items() if node != pod.nominated}
                failed = {node: reason for node, reason in failed.items() if node == pod.nominated}
        return _reply(args, FilterResult(passed, failed, unresolvable))

    async def _previous_node_with_room(self, pod: Pod, names: Sequence[str]) -> str | None:
        """A recreated worker is offered only this node, since a preference can be outweighed."""
        node = previous_node_of(self._cache, pod) if enforced_demand(pod, self._cache.config.placement) else ""
        if not node or node not in names:
            return None
        with suppress(ApiError, DoesNotFit, TimeoutError):
            async with asyncio.timeout(2):
                await release_predecessor(self._store, pod)
        return node if self.index.filter(pod, [node]).passed else None

    async def prioritize(self, body: object) -> Answer:
        args, config = wire.filter_args(body), self._cache.config
        demand, names = enforced_demand(self._cache.read_pod(args["Pod"]), config.placement), wire.node_names(args)
        scores = self.index.score(demand, names) if demand.mbps else [0] * len(names)
        return [{"Host": name, "Score": score} for name, score in zip(names, scores, strict=True)], "scored"

    async def preempt(self, body: object) -> Answer:
        """Keep the candidate nodes on which the pod would fit once the victims are gone. It may add victims."""
        args, cache = schemas.parse(wire.PreemptionArgs, body), self._cache
        pod = cache.read_pod(args["Pod"])
        try:
            await self._binder.check_cap(self._binder.begin(pod, ""))
        except BeyondCap:
            return {"NodeNameToMetaVictims": {}}, "refused"
        kept = {}
        for node, victims in wire.victims(args).items() if cache.synced else ():
            uids = victims_needed(cache, pod, node, [victim["UID"] for victim in victims.get("Pods") or ()])
            if uids is not None:
                violations = victims.get("NumPDBViolations", 0)
                kept[node] = {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": violations}
        return {"NodeNameToMetaVictims": kept}, "passed" if kept else "refused"

    async def bind(self, body: object) -> Answer:
        args = schemas.parse(wire.BindArgs, body)
        request = BindRequest(args["PodNamespace"], args["PodName"], args.get("PodUID", ""), args["Node"])
        for field, value in (("PodNamespace", request.namespace), ("PodName", request.name), ("Node", request.node)):
            if not value:
                raise BadInput(f"{field} is empty")
        if not self._cache.synced:
            return {"Error": _NOT_SYNCED}, "error"
        recent = self._recent.pop(request.uid, None)
        cached = self._cache.pods.get(request.uid) or recent
        if cached and (cached.namespace, cached.name) != (request.namespace, request.name):
            cached = None
        try:
            async with asyncio.timeout(BIND_SECONDS):
                await bind(self._binder, request, cached)
        except (DoesNotFit, Unbindable, BerthError, TimeoutError) as error:
            message, outcome = report_failure(error, *request, self._binder.events)
            return {"Error": message}, outcome
        return {"Error": ""}, "bound"
