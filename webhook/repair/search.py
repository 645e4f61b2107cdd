"""Searches every sequence of moves for a better repair than a given one, within a limit on the work.

A repair is better if it leaves less excess, or as much with fewer moves. A move that does not lower the excess only
makes room for later ones. The search allows no such move at first, then one, and so on.
"""

from collections.abc import Sequence

from webhook.repair.moves import Move, Mover, has_room
from webhook.repair.violations import excess

MAX_CHECKS = 200_000  # Of a pod against a node. Counting these, not seconds, gives every run the same plan.


class _OutOfWork(Exception):
    pass


class Search:
    def __init__(self, mover: Mover, moves: Sequence[Move], left: int, floor: int) -> None:
        """`moves` leave the excess `left`, and no repair leaves less than `floor`."""
        self._mover, self._model, self._floor = mover, mover.model, floor
        self._pods = sorted(mover.pods.values(), key=lambda pod: mover.ranks[pod.uid])
        self.best, self._left = list(moves), left
        self._checks = MAX_CHECKS
        self._seen: set[frozenset[tuple[str, str, str]]] = set()
        self._limited = False

    def run(self, start: int) -> bool:
        """`start` is the excess now. Returns whether the search was completed, so that `best` is the best."""
        if len(self._pods) * len(self._model.nodes) > MAX_CHECKS:
            return False
        for spare in range(len(self._pods) + 1):
            self._seen, self._limited = set(), False
            try:
                self._extend([], frozenset(), start, spare)
            except (_OutOfWork, RecursionError):
                return False
            if not self._limited:
                break
        return True

    def _extend(self, path: list[Move], state: frozenset[tuple[str, str, str]], left: int, spare: int) -> None:
        if (left, len(path)) < (self._left, len(self.best)):
            self.best, self._left = path, left
        if self._left == self._floor and len(path) + max(left - self._floor, 1) >= len(self.best):
            return
        model, moved = self._model, {move.pod.uid for move in path}
        for pod in (pod for pod in self._pods if pod.uid not in moved):
            source, pod_filter = model.nodes[pod.node], self._mover.filter(pod)
            before = excess(source)
            with model.trial():
                model.remove_pod(pod)
                gain = before - excess(source)
                self._checks -= len(model.nodes) + len(source.pods)
                if self._checks < 0:
                    raise _OutOfWork
                for target in [node for node in model.nodes.values() if has_room(pod_filter, node)]:
                    with model.trial():
                        nic = pod_filter.place(pod, target).nic
                        self._mover.waiting.take([source])
                        reached = state | {(pod.uid, target.name, nic)}
                        if (target is source and nic == pod.nic) or reached in self._seen:
                            continue
                        if not (gain or spare):
                            self._limited = True
                            break
                        self._seen.add(reached)
                        self._extend([*path, Move(pod, target.name)], reached, left - gain, spare - (not gain))
