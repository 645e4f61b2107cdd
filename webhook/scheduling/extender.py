"""The extender's four verbs, from kube-scheduler's JSON to its JSON."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog

from webhook.cluster.errors import ApiError
from webhook.cluster.records import Pod, read_pod
from webhook.cluster.store import Store
from webhook.cluster.view import View
from webhook.domain import shapes
from webhook.domain.errors import BadInput
from webhook.domain.fit import SIGNATURE
from webhook.domain.tree import Json, dig
from webhook.scheduling import wire
from webhook.scheduling.bind import BindRequest, Unbindable, bind
from webhook.scheduling.board import Board
from webhook.scheduling.filter import filter_nodes, misfit_on
from webhook.scheduling.ledger import Ledger, NoRoom
from webhook.scheduling.policy import demand_of
from webhook.scheduling.reaper import Reaper
from webhook.scheduling.release import catch_up
from webhook.scheduling.waker import Waker

log = structlog.get_logger()

BIND_SECONDS = 4.5  # The scheduler gives up at 5.
_UNSYNCED = SIGNATURE + "not synced with the cluster yet"
_MAX_RECENT = 2048


Answer = tuple[Any, str]  # The reply, and a word for the metrics.


class Extender:
    def __init__(self, view: View, store: Store, on_offer: Callable[[Json], None] | None = None) -> None:
        self.view = view
        self.board = Board(view)
        self.ledger = Ledger(view, store)
        self.reaper = Reaper(self.ledger)
        self.waker = Waker(self.board, self.ledger)
        self._on_offer = on_offer
        self._recent: dict[str, Pod] = {}  # Pods just filtered, which the watch may not show yet.
        view.on_departure.append(self._forget)
        self._troubles: deque[tuple[BindRequest, str, str]] = deque(maxlen=256)

    def _forget(self, pod: Pod) -> None:
        self._recent.pop(pod.uid, None)

    def _offer(self, args: Any) -> tuple[Pod, list[str]]:
        shapes.check(wire.Offer, args)
        names = args.get("NodeNames")
        if names is None:
            if args.get("Nodes") is None:
                raise BadInput("NodeNames or Nodes is missing")
            names = [node["metadata"]["name"] for node in args["Nodes"].get("items") or ()]
        return read_pod(args["Pod"], self.view.config), names

    async def filter(self, args: Any) -> Answer:
        pod, names = self._offer(args)
        if not self.view.synced:
            return {"Error": _UNSYNCED}, "error"
        if self._on_offer:
            self._on_offer(args["Pod"])
        elif pod.version and pod.uid not in self.view.pods:
            self._recent[pod.uid] = pod
            if len(self._recent) > _MAX_RECENT:
                del self._recent[next(iter(self._recent))]
        if names == [pod.nominated] and misfit_on(self.view, pod, pod.nominated):
            with suppress(ApiError, NoRoom, TimeoutError):
                async with asyncio.timeout(1):
                    await catch_up(self.ledger, pod.nominated)
        passed, failed, unresolvable = filter_nodes(self.board, pod, names)
        if passed:
            self.waker.forget(pod.uid)
        else:
            self.waker.refused(pod.uid)
        reply: Json = {"FailedNodes": failed, "FailedAndUnresolvableNodes": unresolvable, "Error": ""}
        if args.get("NodeNames") is None:
            kept = set(passed)
            reply["Nodes"] = {"items": [n for n in args["Nodes"].get("items") or () if n["metadata"]["name"] in kept]}
        else:
            reply["NodeNames"] = passed
        return reply, "passed" if passed else "refused"

    async def prioritize(self, args: Any) -> Answer:
        pod, names = self._offer(args)
        demand = demand_of(pod, self.view.config)
        scores = self.board.score(demand, names) if demand.mbps else [0] * len(names)
        return [{"Host": name, "Score": score} for name, score in zip(names, scores, strict=True)], "scored"

    async def preempt(self, args: Any) -> Answer:
        shapes.check(wire.Preemption, args)
        pod = read_pod(args["Pod"], self.view.config)
        offered = args.get("NodeNameToMetaVictims") or args.get("NodeNameToVictims") or {}
        kept = {}
        for node, victims in offered.items() if self.view.synced else ():
            uids = [str(victim.get("UID") or dig(victim, "metadata", "uid")) for victim in victims.get("Pods") or ()]
            if not misfit_on(self.view, pod, node, uids):
                violations = victims.get("NumPDBViolations", 0)
                kept[node] = {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": violations}
        return {"NodeNameToMetaVictims": kept}, "passed" if kept else "refused"

    async def bind(self, args: Any) -> Answer:
        shapes.check(wire.Bind, args)
        request = BindRequest(args["PodNamespace"], args["PodName"], args.get("PodUID", ""), args["Node"])
        for field in ("PodNamespace", "PodName", "Node"):
            if not args[field]:
                raise BadInput(f"{field} is empty")
        if not self.view.synced:
            return {"Error": _UNSYNCED}, "error"
        recent = self._recent.pop(request.uid, None)
        known = self.view.pods.get(request.uid) or recent
        if known and (known.namespace, known.name) != (request.namespace, request.name):
            known = None
        started = time.monotonic()
        try:
            async with asyncio.timeout(BIND_SECONDS):
                await bind(self.ledger, request, known)
            return {"Error": ""}, "bound"
        except NoRoom as error:
            outcome, reason, cause = "refused", "BindRefused", str(error).removeprefix(SIGNATURE)
        except Unbindable as error:
            outcome, reason, cause = "obsolete", "", str(error)
        except (ApiError, TimeoutError) as error:
            outcome, reason, cause = "error", "BindFailed", str(error) or "the API server did not answer in time"
        message = f"{SIGNATURE}not bound to {request.node}: {cause}"
        log.warning(
            "not bound", pod=f"{request.namespace}/{request.name}", node=request.node, cause=cause,
            seconds=round(time.monotonic() - started, 3),
        )  # fmt: skip
        if reason:
            self._troubles.append((request, reason, message))
        return {"Error": message}, outcome

    async def report_troubles(self) -> None:
        """Turn failed binds into Events, at a pace that cannot add to an API server's woes."""
        while True:
            await asyncio.sleep(0.1)
            if self._troubles:
                request, reason, message = self._troubles.popleft()
                with suppress(ApiError):
                    await self.ledger.store.report(request.namespace, request.name, request.uid, reason, message)
