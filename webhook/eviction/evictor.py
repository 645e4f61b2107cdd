"""Evicts the pods of a repair, one at a time.

The scheduler, not the plan, picks each replacement's node. So the model is updated after each move, and a pod is
evicted only if a node that was just read has room for its replacement.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.client import post_eviction
from webhook.apiserver.errors import ApiError
from webhook.domain import schemas
from webhook.domain.objects import Json, dig, scheduler_message
from webhook.eviction.replacement import DRY_RUN, Replacement, Surprise, foretell_replacement
from webhook.eviction.taints import tainted
from webhook.planning.filters import PodFilter
from webhook.planning.model import ClusterModel
from webhook.planning.moves import Move
from webhook.planning.objects import ModelPod
from webhook.planning.violations import excess

_POLL_SECONDS = 0.5


class Evictor:
    def __init__(self, api: Api, model: ClusterModel, timeout: float, say: Callable[[str], None]) -> None:
        self._api, self._model, self._timeout, self._say = api, model, timeout, say
        self._waiting_for = ""
        self.evicted = 0
        self.made: list[Move] = []  # Each with the node that the replacement really got.

    async def carry_out(self, moves: Sequence[Move]) -> str | None:
        """Returns why it stopped early, or None."""
        try:
            # Check every move first, so that a plan which cannot be finished is not started.
            for pod, _ in moves:
                await foretell_replacement(self._api, self._model, pod)
                await self._check_eviction(pod)
            for number, move in enumerate(moves, 1):
                await self._move(move, f"[{number}/{len(moves)}]")
        except (Surprise, ApiError) as error:
            return str(error)
        return None

    async def _move(self, move: Move, step: str) -> None:
        pod, model = move.pod, self._model
        was_broken = excess(model.nodes[pod.node])
        await self._read_node(pod.node)
        if was_broken and not excess(model.nodes[pod.node]):
            raise Surprise(f"{pod.node} no longer needs repair")
        replacement = await foretell_replacement(self._api, model, pod)
        target = await self._find_room(move, replacement.pod)
        could_return = target != pod.node and self._fits(pod, replacement.pod, pod.node)
        known = {each["metadata"]["uid"] for each in await self._siblings(pod, replacement)}
        self._say(f"{step} evicting {pod.title} from {pod.node}")
        async with tainted(self._api, pod.node) if could_return else nullcontext():
            try:
                async with asyncio.timeout(self._timeout):
                    await self._evict(pod)
                    bound = await self._wait_for_replacement(pod, replacement, known)
            except TimeoutError:
                raise Surprise(f"after {self._timeout:g} s, {self._waiting_for}") from None
        node = bound["spec"]["nodeName"]
        self.made.append(Move(pod, node))
        self._say(f"{step} its replacement {bound['metadata']['name']} is bound to {node}")
        before = excess(model.nodes[node]) if node in model.nodes else 0
        for name in {pod.node, node}:
            await self._read_node(name)
        if excess(model.nodes[node]) > before:
            raise Surprise(f"the replacement for {pod.title} made {node} shared or oversold")
        if node == pod.node != target and excess(model.nodes[node]) >= was_broken:
            raise Surprise(f"the replacement for {pod.title} came back to {node}")

    def _fits(self, old: ModelPod, new: ModelPod, node: str) -> bool:
        model = self._model
        with model.trial():
            if present := model.nodes[old.node].pods.get(old.uid):
                model.remove_pod(present)
            return PodFilter(model, new, assume_enforced=True).rejects(model.nodes[node]) is None

    async def _find_room(self, move: Move, new: ModelPod) -> str:
        for node in [move.target, *(name for name in self._model.nodes if name != move.pod.node)]:
            if self._fits(move.pod, new, node):
                await self._read_node(node)
                if self._fits(move.pod, new, node):
                    return node
        raise Surprise(f"no node has room for the replacement of {move.pod.title}, so it was not evicted")

    async def _read_node(self, name: str) -> None:
        if (node := await self._api.find(kinds.NODE.path(name=name))) is None:
            raise Surprise(f"the node {name} has been deleted")
        pods = await self._api.items(kinds.POD.path(), {"fieldSelector": f"spec.nodeName={name},{kinds.UNFINISHED}"})
        self._model.reload_node(node, pods)

    async def _check_eviction(self, pod: ModelPod) -> None:
        try:
            await post_eviction(self._api, pod.namespace, pod.name, pod.uid, DRY_RUN)
        except ApiError as error:
            raise Surprise(f"{pod.title} cannot be evicted: {error}") from None

    async def _evict(self, pod: ModelPod) -> None:
        """An earlier move may have used up the pod's disruption budget, until that replacement is ready."""
        while True:
            self._waiting_for = f"{pod.title} has not been evicted"
            try:
                await post_eviction(self._api, pod.namespace, pod.name, pod.uid)
                self.evicted += 1
                return
            except ApiError as error:
                if error.status != 429:
                    raise Surprise(f"{pod.title} cannot be evicted: {error}") from None
                self._waiting_for += f": {error}"
                await asyncio.sleep(2 * _POLL_SECONDS)

    async def _siblings(self, pod: ModelPod, replacement: Replacement) -> list[Json]:
        def is_sibling(obj: Json) -> bool:
            return any(each["uid"] == replacement.owner_uid for each in obj["metadata"].get("ownerReferences", ()))

        return await self._api.items(kinds.POD.path(pod.namespace), {"labelSelector": replacement.selector}, is_sibling)

    async def _wait_for_replacement(self, pod: ModelPod, replacement: Replacement, known: set[str]) -> Json:
        while True:
            siblings = await self._siblings(pod, replacement)
            new = [each for each in siblings if each["metadata"]["uid"] not in known]
            if any(each["metadata"]["uid"] == pod.uid for each in siblings):
                self._waiting_for = f"{pod.title} is still terminating"
            elif not new:
                self._waiting_for = f"the controller of {pod.title} has created no replacement"
            elif bound := next((each for each in new if dig(each, "spec", "nodeName")), None):
                return bound
            else:
                said = scheduler_message(schemas.parse(schemas.Pod, new[0])) or "no scheduler has tried it"
                self._waiting_for = f"the replacement for {pod.title} is not bound: {said}"
            await asyncio.sleep(_POLL_SECONDS)
