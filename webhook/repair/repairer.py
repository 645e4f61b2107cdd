"""Carries out a repair, one move at a time.

The scheduler, not the plan, picks each replacement's node. So the nodes are read again before each move, and the rest
is planned anew whenever a pod turns out to be stuck, or the next move no longer helps.
"""

import asyncio
from collections.abc import Callable, Sequence

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.errors import ApiError
from webhook.planning.filters import PodFilter
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod
from webhook.repair.evictor import Evictor
from webhook.repair.lock import Stop
from webhook.repair.moves import Move
from webhook.repair.obstacles import AGAIN, Obstacle, of_its_rules, unready_predecessor
from webhook.repair.planner import Repair, plan_repair
from webhook.repair.replacement import Replacement, ReplacementDryRun, Skip, as_model_pods, pods_of
from webhook.repair.replay import Replay
from webhook.repair.taints import Taints
from webhook.repair.violations import excess

_LOOK_AHEAD = 20  # How many of the next moves each move takes care not to spoil.
_NO_ROOM = Obstacle(
    "no node has room for the replacement that its controller would create", "Check its template, or add a node."
)
_MOVED = Obstacle("it has been moved once in this run", "Run the repair again.")


class Repairer:
    def __init__(
        self,
        api: Api,
        model: ClusterModel,
        dry_run: ReplacementDryRun,
        evictor: Evictor,
        taints: Taints,
        timeout: float,
    ) -> None:
        self._api, self._model, self._dry_run = api, model, dry_run
        self._evictor, self._taints, self._timeout = evictor, taints, timeout
        self._replacements: dict[str, Replacement] = {}
        self._new_pods: dict[str, ModelPod] = {}
        self._replay = Replay(model, self._new_pods)
        self.skipped: dict[str, Obstacle] = {}  # By UID.
        self._moved: dict[str, Obstacle] = {}

    async def run(self, announce: Callable[[Repair], None], say: Callable[[str], None]) -> None:
        """Raises Stop or ApiError if it cannot go on."""
        while (repair := await self._checked_plan()).moves:
            announce(repair)
            for index, move in enumerate(repair.moves):
                step = f"[{index + 1}/{len(repair.moves)}]"
                try:
                    if not await self._move(repair.moves[index : index + _LOOK_AHEAD], step, say):
                        if not index:  # A new plan could be the same one.
                            raise Skip(Obstacle("the cluster changed, and its move no longer helped", AGAIN))
                        break
                except Skip as skip:
                    say(f"{step} leaving {move.pod.title}: {skip}")
                    self.skipped[move.pod.uid] = skip.obstacle
                    break
            await self._taints.keep_only(set())

    async def _checked_plan(self) -> Repair:
        """A plan in which every move has passed its dry runs, so that no pod makes room for one that cannot move."""
        while True:
            repair, before = plan_repair(self._model, excluded=self.skipped | self._moved), len(self.skipped)
            for pod, _ in repair.moves:
                self._evictor.check_interrupted()
                try:
                    await self._forecast(pod)
                    if error := await self._evictor.why_not_evictable(pod):
                        raise Skip(Obstacle(f"it cannot be evicted: {error}", AGAIN))
                except Skip as skip:
                    self.skipped[pod.uid] = skip.obstacle
            if len(self.skipped) == before:
                if (failed := self._replay.first_failure(repair.moves)) is None:
                    return repair
                if failed.pod.uid in self._model.replacements:
                    self.skipped[failed.pod.uid] = _NO_ROOM
                else:  # Its template has changed, so plan with what that asks for.
                    self._model.replacements[failed.pod.uid] = self._new_pods[failed.pod.uid]

    async def _forecast(self, pod: ModelPod) -> Replacement:
        replacement = self._replacements[pod.uid] = await self._dry_run.replacement_of(pod)
        self._new_pods[pod.uid] = replacement.pod
        if obstacle := of_its_rules(self._model, self._model.nodes[pod.node].pods[pod.uid], replacement.pod):
            raise Skip(obstacle)
        return replacement

    async def _move(self, moves: Sequence[Move], step: str, say: Callable[[str], None]) -> bool:
        """Make the first of the moves. Returns False, having evicted nothing, if it would not help."""
        pod, target = moves[0]
        deadline = asyncio.get_running_loop().time() + self._timeout
        await self._wait_until_it_may_go(pod, deadline)
        # Once the nodes are tainted, what is read of them stays true.
        await self._taints.keep_only({pod.node, target})
        await self._refresh(pod, {pod.node, target})
        if pod.uid not in self._model.nodes[pod.node].pods:
            return False
        replacement = await self._forecast(pod)
        if not self._replay.helps(moves):
            return False
        await self._taints.keep_only({pod.node, target, *self._replay.harmful_nodes(moves)})
        was_broken = excess(self._model.nodes[pod.node])
        eviction = await self._evictor.evict(pod, replacement.controller, target)
        say(f"{step} evicted {pod.title} from {pod.node}")
        await self._evictor.see_through(eviction, target, deadline)
        say(f"{step} {eviction.detail}")
        self._moved[(eviction.replacement or {})["metadata"]["uid"]] = _MOVED
        node = eviction.node
        before = excess(self._model.nodes[node]) if node in self._model.nodes else 0
        for name in {pod.node, node}:
            await self._read_node(name)
        if excess(self._model.nodes[node]) > before:
            raise Stop(f"the replacement for {pod.title} made {node} shared or oversold")
        if node == pod.node != target and excess(self._model.nodes[node]) >= was_broken:
            raise Stop(f"the replacement for {pod.title} came back to {node}")
        return True

    async def _wait_until_it_may_go(self, pod: ModelPod, deadline: float) -> None:
        """Until an earlier move's replacement is ready, it may use up a budget, or hold up an ordered StatefulSet."""
        controller = self._replacements[pod.uid].controller
        while True:
            cause: ApiError | str | None = await self._evictor.why_not_evictable(pod)
            if isinstance(cause, ApiError) and cause.status != 429:
                raise Skip(Obstacle(f"it cannot be evicted: {cause}", AGAIN))
            if not cause and controller["kind"].endswith("StatefulSet"):
                name = unready_predecessor(pod, controller, as_model_pods(await pods_of(self._api, controller)))
                cause = name and f"its StatefulSet would not recreate it while {name} is not ready"
            if not cause:
                return
            if asyncio.get_running_loop().time() > deadline:
                raise Skip(Obstacle(f"after {self._timeout:g} s it could not be evicted: {cause}", AGAIN))
            await self._evictor.pause()

    async def _refresh(self, pod: ModelPod, nodes: set[str]) -> None:
        """Read these nodes and the pending pods again, and any node that could change the pod's spread or affinity."""
        model, api = self._model, self._api
        if PodFilter(model, pod).topology_keys or pod.constraints.affinity:
            listed = await api.items(kinds.POD.path(pod.namespace), {"fieldSelector": kinds.UNFINISHED})
            now = {(each.uid, each.node, each.terminating) for each in as_model_pods(listed) if each.node}
            known = (
                each for node in model.nodes.values() for each in node.pods.values() if each.namespace == pod.namespace
            )
            nodes = nodes | {node for _, node, _ in now ^ {(each.uid, each.node, each.terminating) for each in known}}
        for name in nodes:
            await self._read_node(name)
        model.reload_pending(await api.items(kinds.POD.path(), {"fieldSelector": f"spec.nodeName=,{kinds.UNFINISHED}"}))

    async def _read_node(self, name: str) -> None:
        if (node := await self._api.find(kinds.NODE.path(name=name))) is None:
            raise Stop(f"the node {name} has been deleted")
        pods = await self._api.items(kinds.POD.path(), {"fieldSelector": f"{kinds.on_node(name)},{kinds.UNFINISHED}"})
        self._model.reload_node(node, pods)
