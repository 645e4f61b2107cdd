"""Every node's state, boiled down so that a filter costs a dictionary look-up a node.

`Site.judge` is the rule. This is an index of its answers, and a property test holds the two together.
"""

from collections.abc import Callable, Sequence
from itertools import filterfalse
from typing import NamedTuple

from webhook.cluster.view import View
from webhook.domain import fit
from webhook.domain.datasets import Mode
from webhook.domain.fit import Demand, Misfit, Site
from webhook.domain.nics import ANYWHERE, HOST_ONLY, NOT_HOST

_RESTRICTIONS = (ANYWHERE, HOST_ONLY, NOT_HOST)
_NO_NICS = 0, -1


class Sorting(NamedTuple):
    """Nodes that pass; and, with reasons, those that do not now and those that never would."""

    passed: list[str]
    failed: dict[str, str]
    unresolvable: dict[str, str]

    def refuse(self, node: str, misfit: Misfit) -> None:
        (self.unresolvable if misfit.permanent else self.failed)[node] = misfit.reason


def _restriction(demand: Demand) -> str:
    return demand.namespace_type if demand.namespace_type in _RESTRICTIONS else ANYWHERE


def _store(table: dict[str, str], node: str, misfit: Misfit | None) -> bool:
    """Returns whether the node was closed and no longer is."""
    if misfit:
        table[node] = misfit.reason
        return False
    return table.pop(node, None) is not None


class Board:
    def __init__(self, view: View) -> None:
        self.view = view
        self.on_room: Callable[[str], None] = lambda node: None
        self._stale: set[str] = set()
        self._closed: dict[Mode | None, dict[str, str]] = {mode: {} for mode in (*Mode, None)}
        self._unreadable: dict[str, str] = {}
        self._nic_faults: dict[str, str] = {}
        # By restriction, then node: the most that one NIC has free, and the most that one could have.
        self._room: dict[str, dict[str, tuple[int, int]]] = {restriction: {} for restriction in _RESTRICTIONS}
        self._stale.update(view.nodes, view.bound, view.claims, view.reports)
        view.on_change.append(self._stale.add)

    def refresh(self, most: int | None = None) -> bool:
        """Catch up with the view, by at most so many nodes. Returns whether any are left."""
        for _ in range(min(len(self._stale), most or len(self._stale))):
            node = self._stale.pop()
            if self._update(node, self.view.site(node)):
                self.on_room(node)
        return bool(self._stale)

    def _update(self, node: str, site: Site) -> bool:
        opened = _store(self._unreadable, node, fit.UNREADABLE if site.unreadable else None)
        for mode in Mode:
            opened |= _store(self._closed[mode], node, site.conflict(mode))
        fault = site.nic_fault()
        _store(self._nic_faults, node, None if fault is fit.NO_INVENTORY else fault)
        free = {} if fault else site.free()
        for restriction in _RESTRICTIONS:
            had, _ = self._room[restriction].pop(node, _NO_NICS)
            if not fault:
                nics = [nic for nic in site.inventory.nics if nic.suits(restriction)]
                has = max((free[nic.id] for nic in nics), default=0)
                self._room[restriction][node] = has, max((nic.allocatable for nic in nics), default=0)
                opened |= has > had
        return opened

    def sort(self, demand: Demand, uid: str, nodes: Sequence[str]) -> Sorting:
        if not demand:
            return Sorting(list(nodes), {}, {})
        self.refresh()
        sorting = self._sort_by_bandwidth(demand, nodes) if demand.mbps else self._sort_by_mode(demand, nodes)
        if self._unreadable:
            for node in self._unreadable.keys() & nodes:
                self._correct(sorting, node, fit.UNREADABLE)
        pod = self.view.pods.get(uid)
        for node in {*self.view.claimed_by.get(uid, ()), pod.node if pod else ""} - {""}:  # It never blocks itself.
            if node in nodes:
                self._correct(sorting, node, self.view.site(node).without(uid).judge(demand))
        return sorting

    def _sort_by_mode(self, demand: Demand, nodes: Sequence[str]) -> Sorting:
        closed = self._closed[demand.mode]
        passed = list(filterfalse(closed.__contains__, nodes))
        # As a rule anti-affinity has removed every closed node, or the pod lacks it and all of them are offered.
        if len(passed) == len(nodes):
            return Sorting(passed, {}, {})
        if len(passed) + len(closed) == len(nodes):
            return Sorting(passed, closed.copy(), {})
        return Sorting(passed, {node: closed[node] for node in nodes if node in closed}, {})

    def _sort_by_bandwidth(self, demand: Demand, nodes: Sequence[str]) -> Sorting:
        passed, failed, unresolvable = sorting = Sorting([], {}, {})
        mbps, no_room = demand.mbps, fit.NO_ROOM.reason
        room = self._room[_restriction(demand)].get
        for node in nodes:
            free, largest = room(node, _NO_NICS)
            if free >= mbps:
                passed.append(node)
            elif largest >= mbps:
                failed[node] = no_room
            elif largest < 0:
                unresolvable[node] = self._nic_faults.get(node, fit.NO_INVENTORY.reason)
            else:
                unresolvable[node] = fit.TOO_SMALL.reason
        if demand.mode:
            fitting, held, _ = self._sort_by_mode(demand, [*passed, *failed])
            return Sorting([node for node in fitting if node not in failed], failed | held, unresolvable)
        return sorting

    @staticmethod
    def _correct(sorting: Sorting, node: str, answer: object) -> None:
        if sorting.failed.pop(node, None) is None and sorting.unresolvable.pop(node, None) is None:
            sorting.passed.remove(node)
        if isinstance(answer, Misfit):
            sorting.refuse(node, answer)
        else:
            sorting.passed.append(node)

    def score(self, demand: Demand, nodes: Sequence[str]) -> list[int]:
        """0 to 10: the share of a NIC left free. With a preferred kind of NIC, having one outweighs that."""
        self.refresh()
        room = self._room[_restriction(demand)]
        prefers = demand.namespace_type.endswith("_preferred")
        liked = self._room.get(demand.namespace_type.removesuffix("_preferred"), {})
        scores = []
        for node in nodes:
            free, largest = room.get(node, _NO_NICS)
            share = max(free - demand.mbps, 0) / max(largest, 1)
            has_liked = liked.get(node, _NO_NICS)[0] >= demand.mbps
            scores.append(round(4 * share) + 6 * has_liked if prefers else round(10 * share))
        return scores
