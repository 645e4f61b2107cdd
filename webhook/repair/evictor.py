"""Evicts one pod, and sees its replacement onto a node."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from webhook.apiserver import kinds
from webhook.apiserver.api import Api, Query
from webhook.apiserver.client import LiveClient
from webhook.apiserver.errors import ApiError
from webhook.domain.fit import REASON_PREFIX
from webhook.domain.objects import Json, dig, scheduler_message
from webhook.planning.objects import ModelPod
from webhook.repair.lock import Lock, Stop
from webhook.repair.obstacles import AGAIN, Obstacle
from webhook.repair.replacement import DRY_RUN, Skip, pods_of
from webhook.repair.taints import Taints

POLL_SECONDS = 0.25


class Outcome(StrEnum):
    UNKNOWN = "unknown"  # The API server's answer to the eviction was lost.
    TERMINATING = "terminating"
    NOT_RECREATED = "notRecreated"
    PENDING = "pending"
    BOUND = "bound"


@dataclass
class Eviction:
    pod: ModelPod
    controller: Json
    others: set[str]  # The UIDs of the controller's pods before it.
    outcome: Outcome = Outcome.UNKNOWN
    detail: str = "it is not known whether it was evicted"
    replacement: Json | None = None

    @property
    def node(self) -> str:
        return dig(self.replacement, "spec", "nodeName") or ""

    async def look(self, api: Api) -> None:
        """Find out what has become of the pod."""
        pods = await pods_of(api, self.controller)
        new = [
            each
            for each in pods
            if each["metadata"]["uid"] not in self.others and "deletionTimestamp" not in each["metadata"]
        ]
        if self.controller["kind"].endswith("StatefulSet"):
            new = [each for each in new if each["metadata"]["name"] == self.pod.name]
        self.replacement = max(new, key=lambda each: bool(dig(each, "spec", "nodeName")), default=None)
        old = next((each for each in pods if each["metadata"]["uid"] == self.pod.uid), None)
        if self.node:
            self.outcome, self.detail = (
                Outcome.BOUND,
                f"its replacement {dig(self.replacement, 'metadata', 'name')} is bound to {self.node}",
            )
        elif self.replacement:
            said = scheduler_message(self.replacement) or "no scheduler has tried it"
            self.outcome, self.detail = Outcome.PENDING, f"its replacement is not bound: {said}"
        elif old is None:
            self.outcome, self.detail = Outcome.NOT_RECREATED, "its controller has created no replacement"
        elif "deletionTimestamp" in old["metadata"]:
            self.outcome, self.detail = Outcome.TERMINATING, "it is still terminating"


class Evictor:
    def __init__(self, api: Api, lock: Lock, taints: Taints, check_interrupted: Callable[[], None]) -> None:
        self._api, self._lock, self._taints, self.check_interrupted = api, lock, taints, check_interrupted
        self.evictions: list[Eviction] = []

    async def pause(self) -> None:
        self.check_interrupted()
        await asyncio.sleep(POLL_SECONDS)

    async def why_not_evictable(self, pod: ModelPod) -> ApiError | None:
        try:
            await _post_eviction(self._api, pod.namespace, pod.name, pod.uid, DRY_RUN)
        except ApiError as error:
            return error
        return None

    async def evict(self, pod: ModelPod, controller: Json, target: str) -> Eviction:
        """Raises Skip if the API server refuses, and Stop if it is not known what it did."""
        eviction = Eviction(pod, controller, {each["metadata"]["uid"] for each in await pods_of(self._api, controller)})
        await self._lock.renew()
        self.check_interrupted()
        self.evictions.append(eviction)
        try:
            await _post_eviction(self._api, pod.namespace, pod.name, pod.uid)
        except ApiError as error:
            if not 400 <= error.status < 500:
                raise Stop(f"the eviction of {pod.title} got no clear answer: {error}") from None
            self.evictions.pop()
            raise Skip(Obstacle(f"it cannot be evicted: {error}", AGAIN)) from None
        eviction.outcome, eviction.detail = Outcome.TERMINATING, "it is still terminating"
        message = (
            f"{REASON_PREFIX}`berth repair` evicted the pod from {pod.node}; {target} has room for its replacement"
        )
        with suppress(ApiError):  # The user may have no right to create Events.
            await LiveClient(self._api, "").record_event(pod.namespace, pod.name, pod.uid, "RepairEvicted", message)
        return eviction

    async def see_through(self, eviction: Eviction, target: str, deadline: float) -> None:
        """The target stays tainted until the replacement is nominated for it. From then on the scheduler and Berth keep
        its room from pods of equal and lower priority. Raises Stop at the deadline."""
        was_nominated = False
        while True:
            await eviction.look(self._api)
            # A ReplicaSet does not wait for the old pod to go, but the next move may need its room.
            if eviction.node and await self._is_gone(eviction.pod):
                return
            if asyncio.get_running_loop().time() > deadline:
                late = "it is still terminating" if eviction.node else eviction.detail
                raise Stop(f"{eviction.pod.title} was evicted, but at the timeout {late}")
            if not eviction.node and (new := eviction.replacement) and scheduler_message(new):
                if was_nominated:  # A round later, so that the scheduler has seen it.
                    await self._taints.keep_only(self._taints.nodes - {target})
                if not dig(new, "status", "nominatedNodeName"):
                    await self._nominate(new, target)
                was_nominated = True
            await self.pause()

    async def _is_gone(self, pod: ModelPod) -> bool:
        found = await self._api.find(kinds.POD.path(pod.namespace, pod.name))
        return found is None or found["metadata"]["uid"] != pod.uid

    async def _nominate(self, pod: Json, node: str) -> None:
        meta = pod["metadata"]
        patch = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": {"nominatedNodeName": node}}
        with suppress(ApiError):  # The pod has changed, or the user has no right to. It is scheduled all the same.
            await self._api.call("PATCH", kinds.POD.path(meta["namespace"], meta["name"]) + "/status", patch)


async def _post_eviction(api: Api, namespace: str, name: str, uid: str, query: Query | None = None) -> None:
    """Raises ApiError: 429 if a disruption budget forbids it, and 409 if the name now belongs to another pod."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    await api.call("POST", f"{kinds.POD.path(namespace, name)}/eviction", eviction, query)
