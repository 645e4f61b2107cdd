"""Tries a repair's next moves again, with the pods that would really be created, and the cluster as it is now."""

from collections.abc import Mapping, Sequence

from webhook.planning.filters import PodFilter
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod
from webhook.planning.placing import place_pending
from webhook.repair.moves import Move, Waiting
from webhook.repair.violations import excess


class Replay:
    def __init__(self, model: ClusterModel, replacements: Mapping[str, ModelPod]) -> None:
        """`replacements` are by the UID of the pod that each would replace."""
        self._model, self._replacements = model, replacements

    def first_failure(self, moves: Sequence[Move], spare: str = "") -> Move | None:
        """The first move whose target has no room, nor the node `spare`."""
        with self._model.trial():
            waiting = self._place_waiting()
            return next((move for move in moves if not self._make(move, waiting, spare)), None)

    def helps(self, moves: Sequence[Move]) -> bool:
        """Whether the first move mends its node, or makes room that one of the others can then use."""
        model, first = self._model, moves[0]
        with model.trial():
            before = excess(source := model.nodes[first.pod.node])
            if not self._make(first, self._place_waiting(), ""):
                return False
            if excess(source) < before:
                return True
        # A pod's topology spread can need a move from another node than its target.
        last = next((index for index, move in enumerate(moves) if index and move.target == source.name), len(moves) - 1)
        return last > 0 and self.first_failure(moves[: last + 1]) is None

    def harmful_nodes(self, moves: Sequence[Move]) -> set[str]:
        """The nodes that would take the first move's pod, but that one of the other moves needs."""
        first, harmful = moves[0], set()
        for name in {name for move in moves[1:] for name in (move.pod.node, move.target)} - {
            first.pod.node,
            first.target,
        }:
            elsewhere = first._replace(target=name)
            if self.first_failure([elsewhere, *moves[1:]], spare=first.target) not in (None, elsewhere):
                harmful.add(name)
        return harmful

    def _place_waiting(self) -> Waiting:
        model = self._model
        if model.pending:
            place_pending(model, model.pending)
        (waiting := Waiting(model, model.pending)).take(model.nodes.values())
        return waiting

    def _make(self, move: Move, waiting: Waiting, spare: str) -> bool:
        model = self._model
        source = model.nodes.get(move.pod.node)
        if source is None or move.pod.uid not in source.pods:
            return False
        model.remove_pod(source.pods[move.pod.uid])
        new = self._replacements[move.pod.uid]
        pod_filter = PodFilter(model, new, assume_enforced=True)
        for name in (move.target, spare):
            if name in model.nodes and pod_filter.rejects(model.nodes[name]) is None:
                pod_filter.place(new, model.nodes[name])
                waiting.take([source])
                return True
        return False
