"""Keeps replicas with different configs, as in a rollout, from overwriting each other's node statuses without end.

The lower status stands, since it is safe under both configs. The replica that wants more tries one node now and then.
If that write stays, the other config is gone, and it writes them all.
"""

from webhook.advertising.desired import DesiredNodeStatus
from webhook.clock import Clock
from webhook.cluster.nodes import Node
from webhook.domain.nic_labels import read_value

_TRIAL_SECONDS = 2.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 15.0


def _size(mbps: int | None, labels: dict[str, str | None]) -> tuple[int, ...]:
    return -1 if mbps is None else mbps, *(read_value(labels[key] or "") for key in sorted(labels))


class Disputes:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._written: dict[str, int] = {}  # By node: the hash of the size that this replica last wrote.
        self._yielded: dict[str, None] = {}
        self._trial = ""
        self._pause, self._next = _FIRST_PAUSE_SECONDS, 0.0

    def note_written(self, name: str, desired: DesiredNodeStatus) -> None:
        self._written[name] = hash(_size(desired.mbps or 0, desired.labels))

    def forget(self, name: str) -> None:
        self._written.pop(name, None)
        self._yielded.pop(name, None)

    def should_yield(self, name: str, node: Node, desired: DesiredNodeStatus) -> bool:
        """Whether this replica has written the status already, and another one has lowered it since."""
        size = _size(desired.mbps or 0, desired.labels)
        if self._written.get(name) != hash(size) or size <= _size(node.advertised, node.nic_labels):
            self._yielded.pop(name, None)
            return False
        if not self._yielded and not self._trial:
            self._next = self._clock.now() + self._pause
        self._yielded[name] = None
        return True

    def nodes_to_write_again(self) -> list[str]:
        now, nodes = self._clock.now(), []
        if now < self._next:
            return []
        if self._trial in self._yielded:
            self._trial, self._pause = "", min(self._pause * 2, _LONGEST_PAUSE_SECONDS)
            self._next = now + self._pause
        elif self._trial:
            self._trial, self._pause, nodes = "", _FIRST_PAUSE_SECONDS, list(self._yielded)
        elif self._yielded:
            self._trial, self._next = next(iter(self._yielded)), now + _TRIAL_SECONDS
            nodes = [self._trial]
        for name in nodes:
            self.forget(name)
        return nodes
