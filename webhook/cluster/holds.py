"""Where each StatefulSet worker last ran, and which nodes are kept for one now. It follows the claims in the cache."""

from collections.abc import Callable, Iterable, Mapping

from webhook.clock import Clock
from webhook.domain.claims import Claim
from webhook.domain.departures import REMEMBER_SECONDS, Departure
from webhook.domain.fit import Occupant


def _title(pod: Occupant | Departure) -> str:
    return f"{pod.namespace}/{pod.name}"


def _titles(claim: Claim | None) -> set[str]:
    if claim is None:
        return set()
    return {_title(entry) for entry in claim.entries if entry.placement} | set(map(_title, claim.departures))


class HoldIndex:
    def __init__(self, claims: Mapping[str, Claim], clock: Clock, seconds: int, changed: Callable[[str], None]) -> None:
        self._claims, self._clock, self._changed = claims, clock, changed
        self.seconds = seconds
        self._nodes: dict[str, tuple[str, ...]] = {}  # By pod title: the nodes whose claims mention it.
        self._active: dict[str, tuple[Departure, ...]] = {}
        self.active: Mapping[str, tuple[Departure, ...]] = self._active  # By node.

    def previous_node(self, title: str, uid: str = "") -> str:
        """Where the pod before this one ran, or "". A pod is often recreated before its claim entry is released."""
        for node, entry in self.entries_named(title):
            if entry.uid != uid:
                return node
        node, departure = self._last_departure(title)
        return node if departure and self._clock.wall() - departure.left < REMEMBER_SECONDS else ""

    def entries_named(self, title: str) -> list[tuple[str, Occupant]]:
        nodes = self._nodes.get(title, ())
        return [(node, entry) for node in nodes for entry in self._claims[node].entries if _title(entry) == title]

    def kept_for_others(self, node: str, priority: int, title: str) -> tuple[Departure, ...]:
        return tuple(hold for hold in self._active.get(node, ()) if hold.keeps_out(priority, title))

    def update(self, node: str, old: Claim | None, new: Claim | None) -> None:
        before, after = _titles(old), _titles(new)
        for title in before - after:
            if others := tuple(other for other in self._nodes.pop(title) if other != node):
                self._nodes[title] = others
        for title in after - before:
            self._nodes[title] = (*self._nodes.get(title, ()), node)
        self._refresh({node, *(other for title in before | after for other in self._nodes.get(title, ()))})

    def expire(self) -> None:
        self._refresh(list(self._active))

    def _refresh(self, nodes: Iterable[str]) -> None:
        now = self._clock.wall()
        for node in nodes:
            claim = self._claims.get(node)
            capped = (
                d._replace(until=min(d.until, d.left + self.seconds)) for d in (claim.departures if claim else ())
            )
            holds = tuple(each for each in capped if self._is_held(node, each, now))
            if holds != self._active.get(node, ()):
                self._active[node] = holds
                if not holds:
                    del self._active[node]
                self._changed(node)

    def _is_held(self, node: str, departure: Departure, now: float) -> bool:
        """A hold also ends, with no write, once the replacement has an entry anywhere."""
        return (
            departure.left - self.seconds < now < departure.until  # A wrong clock cannot make it last for long.
            and self.seconds > 0
            and not self.entries_named(departure.title)
            and self._last_departure(departure.title)[0] == node
        )

    def _last_departure(self, title: str) -> tuple[str, Departure | None]:
        found = [(n, d) for n in self._nodes.get(title, ()) for d in self._claims[n].departures if d.title == title]
        return max(found, key=lambda pair: pair[1].left) if found else ("", None)
