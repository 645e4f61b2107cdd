"""Touches refused pods when room appears. Left alone, the scheduler would not try them for five minutes.

A pod is touched at most twice for each opening. Nothing is stored: that Berth refused a pod stands in its
PodScheduled condition, and at a start every node counts as just opened.
"""

import asyncio
import time

import structlog

from webhook.cluster.errors import ApiError
from webhook.cluster.records import Pod
from webhook.domain.fit import Demand
from webhook.scheduling.board import Board
from webhook.scheduling.ledger import Ledger
from webhook.scheduling.policy import barred, demand_of

log = structlog.get_logger()

TICK_SECONDS = 0.1
ROUND_SECONDS = 1.0
# The first touch is wasted if the scheduler then asks a replica that lags, and that replica dies.
SECOND_TOUCH_SECONDS = 10.0
OPENING_SECONDS = 30.0
MAX_TOUCHES = 100


class Waker:
    def __init__(self, board: Board, ledger: Ledger) -> None:
        self._board, self._ledger, self._view = board, ledger, ledger.view
        self._openings: dict[str, float] = {}
        self._tried: dict[str, float] = {}  # When this replica last refused or touched each pod.
        board.on_room = self._open
        self._view.on_departure.append(lambda pod: self.forget(pod.uid))

    def _open(self, node: str) -> None:
        if node in self._view.nodes:
            self._openings[node] = time.monotonic()

    def open_all(self) -> None:
        self._openings = dict.fromkeys(self._view.nodes, time.monotonic())

    def refused(self, uid: str) -> None:
        self._tried[uid] = time.monotonic()

    def forget(self, uid: str) -> None:
        self._tried.pop(uid, None)

    async def run(self) -> None:
        while not self._view.synced:
            await asyncio.sleep(TICK_SECONDS)
        self.open_all()
        while True:
            while self._board.refresh(20):
                await asyncio.sleep(0)
            pods = await self.choose(time.monotonic())
            await asyncio.gather(*map(self._touch, pods))
            await asyncio.sleep(ROUND_SECONDS if pods else TICK_SECONDS * (1 + len(self._openings) / 500))

    async def choose(self, now: float) -> list[Pod]:
        """A few pods for each opening; more as it stays open, since the first may not fit for others' reasons."""
        chosen: list[Pod] = []
        for demand, pods in self._waiting().items() if self._openings else ():
            await asyncio.sleep(0)
            times = [self._openings[node] for node in self._board.sort(demand, "", list(self._openings)).passed]
            if not times:
                continue
            latest = max(t + SECOND_TOUCH_SECONDS if now - t >= SECOND_TOUCH_SECONDS else t for t in times)
            due = [pod for pod in pods if self._tried.get(pod.uid, 0) < latest]
            due.sort(key=lambda pod: (-pod.priority, self._tried.get(pod.uid, 0)))
            chosen += due[: len(times) * 2 ** max(0, min(int(now - min(times)), 7))]
        if not chosen:
            self._expire(now)
        return sorted(chosen, key=lambda pod: -pod.priority)[:MAX_TOUCHES]

    def _waiting(self) -> dict[Demand, list[Pod]]:
        view = self._view
        groups: dict[Demand, list[Pod]] = {}
        for uid, pod in view.waiting.items():
            # A touch would make the Binding of a claim in flight fail.
            idle = uid not in view.claimed_by and not pod.terminating
            if idle and (pod.refused or uid in self._tried) and not barred(pod, view.config):
                groups.setdefault(demand_of(pod, view.config), []).append(pod)
        return groups

    def _expire(self, now: float) -> None:
        self._openings = {node: when for node, when in self._openings.items() if now - when < OPENING_SECONDS}
        waiting = self._view.waiting
        self._tried = {uid: when for uid, when in self._tried.items() if uid in waiting or now - when < OPENING_SECONDS}

    async def _touch(self, pod: Pod) -> None:
        """At the cached version, so that a pod which has moved on is left alone."""
        started = time.monotonic()
        try:
            async with asyncio.timeout(5):
                await self._ledger.store.touch(pod.occupant())
            self._ledger.counts["touched"] += 1
        except (ApiError, TimeoutError) as error:
            if not isinstance(error, ApiError) or error.passing:
                return  # It is still due.
            if error.status != 404:
                log.warning("pod could not be woken", pod=pod.title, error=str(error))
        self._tried[pod.uid] = max(started, self._tried.get(pod.uid, 0))
