"""A quick repair of any number of nodes. It is usually the smallest, but does not search for that."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence

from webhook.planning.model import ModelNode
from webhook.planning.objects import ModelPod
from webhook.repair.moves import Move, Mover
from webhook.repair.violations import excess, removals, staying


class GreedyRepair:
    def __init__(self, mover: Mover) -> None:
        self._mover, self._model = mover, mover.model
        self._ranks = dict(mover.ranks)  # Of the pods that have not moved yet.
        self._moves: list[Move] = []
        self._to_vacate: dict[Hashable, deque[ModelNode]] = {}

    def run(self, broken: Sequence[ModelNode]) -> list[Move]:
        """Makes the moves in the model."""
        # 1. Clean whole nodes with the room that there is.
        left = [node for node in sorted(broken, key=self._urgency) if not self._clean(node, vacate=False)]
        # 2. Clean whole nodes, emptying other nodes for their pods.
        left = [node for node in left if not self._clean(node, vacate=True)]
        # 3. Where a node cannot be cleaned, still move each pod that brings it closer.
        for node in left:
            for uid in sorted(node.pods.keys() & self._ranks.keys(), key=self._ranks.__getitem__):
                if uid in self._ranks and self._is_in_excess(node.pods[uid]):
                    self._all_or_none([node.pods[uid]], self._move_or_vacate)
        return self._moves

    def _urgency(self, node: ModelNode) -> tuple[int, int]:
        """Room goes first to the pods with the fewest nodes to choose from, then to where it saves the most moves."""
        options = removals(staying(node), self._ranks)
        if not options:
            return len(self._model.nodes), 0
        choice = min(len(self._mover.candidates(node.pods[uid])) for uid in options[0])
        larger = [len(option) for option in options if len(option) > len(options[0])]
        return choice, len(options[0]) - min(larger, default=len(self._ranks))

    def _is_in_excess(self, pod: ModelPod) -> bool:
        node = self._model.nodes[pod.node]
        before = excess(node)
        with self._model.trial():
            self._model.remove_pod(pod)
            return excess(node) < before

    def _clean(self, node: ModelNode, *, vacate: bool) -> bool:
        info, ranks = staying(node), {uid: self._ranks[uid] for uid in node.pods if uid in self._ranks}
        options = removals(info, ranks)
        if not vacate and options and options[0]:
            # On a NIC, a pod with nowhere to go can be swapped for others.
            placeable = {uid: rank for uid, rank in ranks.items() if self._mover.destination(node.pods[uid])}
            options = removals(info, placeable)
        move = self._move_or_vacate if vacate else self._move
        return any(self._all_or_none([node.pods[uid] for uid in option], move) for option in options)

    def _all_or_none(self, pods: list[ModelPod], move: Callable[[ModelPod], bool]) -> bool:
        checkpoint, count = self._model.checkpoint(), len(self._moves)
        if all(map(move, pods)):
            return True
        self._model.roll_back(checkpoint)
        for undone in self._moves[count:]:
            self._ranks[undone.pod.uid] = self._mover.ranks[undone.pod.uid]
            self._mover.note_room(self._model.nodes[undone.target])
        del self._moves[count:]
        return False

    def _move(self, pod: ModelPod) -> bool:
        target = self._mover.destination(pod) if pod.uid in self._ranks else None
        if target is None or not self._mover.try_move(pod, target):
            return False
        self._moves.append(Move(pod, target.name))
        del self._ranks[pod.uid]
        self._mover.note_room(self._model.nodes[pod.node])
        return True

    def _move_or_vacate(self, pod: ModelPod) -> bool:
        if self._move(pod):
            return True
        if not pod.demand.placement:  # Only a worker has others in its way.
            return False
        key = self._mover.filter(pod).node_rules, pod.demand
        if key not in self._to_vacate:
            usable = dict.fromkeys(self._mover.candidates(pod))
            self._to_vacate[key] = deque(sorted(usable, key=lambda node: len(self._in_the_way(pod, node))))
        candidates = self._to_vacate[key]
        while candidates:
            node = candidates.popleft()
            others = self._in_the_way(pod, node)
            movable = others and node.name != pod.node and all(other.uid in self._ranks for other in others)
            if movable and self._all_or_none([*others, pod], self._move):
                return True
        return False

    @staticmethod
    def _in_the_way(pod: ModelPod, node: ModelNode) -> list[ModelPod]:
        uids = {each.uid for each in node.info.conflicting_workers(pod.demand.placement)}
        return [other for other in node.pods.values() if other.uid in uids]
