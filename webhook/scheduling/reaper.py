"""Frees what claims no longer need, and rebuilds lost ones. The clock says when to look, never what is true."""

import asyncio
import time
from contextlib import suppress

import structlog

from webhook.cluster.errors import ApiError
from webhook.cluster.pacing import Pacer
from webhook.cluster.records import Pod
from webhook.domain.fit import Occupant
from webhook.scheduling.ledger import Ledger, NoRoom
from webhook.scheduling.release import release

log = structlog.get_logger()

GRACE_SECONDS = 2.0  # A bind and the watch normally agree by then.
OVERDUE_SECONDS = 6.0  # Longer than the scheduler waits for a bind.
_LASTING_SECONDS, _SELDOM_SECONDS = 60.0, 10.0
_TICK_SECONDS = 0.1
_WORKERS = 8


class Reaper:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._view = ledger, ledger.view
        self.due: dict[str, float] = dict.fromkeys([*self._view.claims, *self._view.bound], 0.0)
        # By node: since when each entry, or (as None) the claim itself, has been in doubt.
        self._doubts: dict[str, dict[Occupant | None, float]] = {}
        self._departed: dict[str, set[str]] = {}
        self._pacer = Pacer()
        self._view.on_change.append(self._look_soon)
        self._view.on_departure.append(self._note_departure)

    def _look_soon(self, node: str) -> None:
        self.due[node] = 0.0

    def _note_departure(self, pod: Pod) -> None:
        for node in self._view.claimed_by.get(pod.uid, ()):
            self._departed.setdefault(node, set()).add(pod.uid)
            self._look_soon(node)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if not self._view.synced:
                continue
            now = time.monotonic()
            # Room that a pod has left comes before routine, of which there is much after a start.
            nodes = sorted((node for node, when in self.due.items() if when <= now), key=self._departed.__contains__)
            batch = nodes[-500:]
            async with asyncio.TaskGroup() as group:
                for _ in range(min(_WORKERS, len(batch))):
                    group.create_task(self._work(batch, now + 1), name="reaper-worker")

    async def _work(self, nodes: list[str], until: float) -> None:
        while nodes and (now := time.monotonic()) < until:
            with suppress(TimeoutError):
                async with asyncio.timeout(OVERDUE_SECONDS):
                    await self.tend(nodes.pop(), now)
            await self._pacer.share()

    async def tend(self, node: str, now: float) -> None:
        self.due.pop(node, None)
        before, departed = self._doubts.pop(node, {}), self._departed.pop(node, ())
        doubts = {doubt: before.get(doubt, now) for doubt in self._in_doubt(node)}
        if not doubts:
            return
        self._doubts[node] = doubts
        # A pod whose labels were taken off stays in doubt for life, and is looked at less often.
        self.due[node] = now + (GRACE_SECONDS if now - max(doubts.values()) < _LASTING_SECONDS else _SELDOM_SECONDS)
        ripe = [
            doubt
            for doubt, since in doubts.items()
            if now - since >= GRACE_SECONDS or (doubt and doubt.uid in departed)
        ]
        entries = [doubt for doubt in ripe if doubt]
        try:
            if entries:
                await release(self._ledger, node, entries, [e for e in entries if now - doubts[e] >= OVERDUE_SECONDS])
            elif ripe:
                claim = self._view.claims.get(node)
                await (self._ledger.retire(claim) if claim and not claim.fault else self._ledger.rebuild(node))
        except (ApiError, NoRoom) as error:
            log.warning("claim could not be tended", node=node, error=str(error))

    def _in_doubt(self, node: str) -> list[Occupant | None]:
        view = self._view
        claim, bound, placement = view.claims.get(node), view.bound.get(node, {}), view.config.placement
        if claim is None:
            enforcing = placement.route != "none" and placement.mode == "enforce"
            return [None] if bound and enforcing else []
        if claim.fault:
            return [None] if self._ledger.may_rebuild(claim) else []
        if not claim.entries:
            return [] if node in view.nodes or bound else [None]
        return [entry for entry in claim.entries if entry.uid not in bound]
