"""`berth repair --apply`. However it ends, it removes its taints and reports every pod that it evicted."""

import signal
import sys
from collections.abc import Callable
from types import FrameType

from webhook.admission.review import PodRequest
from webhook.cluster.reader import ClusterReader
from webhook.domain import schemas
from webhook.domain.errors import BerthError, printable
from webhook.domain.objects import Json, dig
from webhook.inspection.caches import caches_lost
from webhook.inspection.cluster import LiveCluster
from webhook.inspection.preview import preview
from webhook.inspection.session import Session
from webhook.repair.evictor import Eviction, Evictor, Outcome
from webhook.repair.lock import Lock, Stop
from webhook.repair.moves import Move
from webhook.repair.obstacles import AGAIN, Obstacle
from webhook.repair.planner import NOTHING_TO_DO, Repair, plan_repair
from webhook.repair.reading import read_for_repair
from webhook.repair.repairer import Repairer
from webhook.repair.replacement import ReplacementDryRun, Skip
from webhook.repair.report import is_clean, move_json, repair_report
from webhook.repair.taints import Taints
from webhook.terminal import complain


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _eviction_json(eviction: Eviction) -> Json:
    return move_json(Move(eviction.pod, eviction.node)) | {
        "to": eviction.node or None,
        "replacement": dig(eviction.replacement, "metadata", "name"),
        "outcome": eviction.outcome,
        "detail": eviction.detail,
    }


class RepairRun:
    def __init__(self, session: Session, cluster: LiveCluster, timeout: float) -> None:
        self._session, self._cluster, self._timeout = session, cluster, timeout
        self._lock, self._taints = Lock(cluster.api), Taints(cluster.api)
        self._evictor = Evictor(cluster.api, self._lock, self._taints, self._check_interrupted)
        self._repairer: Repairer | None = None
        self._signal = 0

    def run(self) -> tuple[Json, int]:
        """The result, and the exit status."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        causes = [cause for step in (self._repair, self._remove_taints, self._unlock) if (cause := _attempt(step))]
        result = self._report(causes)
        if causes:
            complain(f"stopped: {'; '.join(causes)}")
        is_done = is_clean(result | {"moves": result["remaining"]}) and all(each["to"] for each in result["evicted"])
        return result, 128 + self._signal if self._signal else int(bool(causes) or not is_done)

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        """No call is cut short, so that it is known what was done. A second signal ends the command at once."""
        self._signal = number
        signal.signal(number, signal.SIG_DFL)

    def _check_interrupted(self) -> None:
        if self._signal:
            raise Stop(f"interrupted by {signal.Signals(self._signal).name}")

    def _repair(self) -> None:
        cluster = self._cluster
        cluster.wait(self._lock.acquire())
        cluster.wait(self._taints.adopt_leftovers())
        self._remove_taints()
        model = read_for_repair(self._session)
        dry_run = ReplacementDryRun(cluster.api, model, self._admit_offline)
        self._repairer = Repairer(cluster.api, model, dry_run, self._evictor, self._taints, self._timeout)
        cluster.wait(self._repairer.run(self._announce, _say))

    def _remove_taints(self) -> None:
        self._cluster.wait(self._taints.keep_only(set()))

    def _unlock(self) -> None:
        self._cluster.wait(self._lock.release())

    def _admit_offline(self, pod: Json, namespace: str) -> schemas.Pod:
        request = PodRequest(schemas.parse(schemas.Pod, pod), namespace)
        verdict = preview(self._session.chain, request, ClusterReader(self._session.report.cache))
        if verdict.refusals:
            raise Skip(Obstacle(f"Berth would refuse its replacement: {verdict.message}", AGAIN))
        return schemas.parse(
            schemas.Pod, {**verdict.result, "metadata": verdict.result["metadata"] | {"namespace": namespace}}
        )

    def _announce(self, repair: Repair) -> None:
        _say(f"{len(repair.moves)} move(s) planned")
        for each in caches_lost(self._session.report.model, [move.pod for move in repair.moves]):
            _say(f"  {each['dataset']} will lose the caches of {each['workers']} of its {each['of']} worker(s)")

    def _report(self, causes: list[str]) -> Json:
        """What is there now, not what should be. It adds to `causes` if the cluster cannot be read."""
        session, evictions = self._session, self._evictor.evictions
        skipped, before = self._repairer.skipped if self._repairer else {}, session.report.model
        result = repair_report(before, NOTHING_TO_DO)
        try:
            for eviction in evictions:
                self._cluster.wait(eviction.look(self._cluster.api))
            model = read_for_repair(session)
            model.replacements = before.replacements
            result = repair_report(model, plan_repair(model, excluded=skipped))
        except BerthError as error:
            if not evictions and self._repairer is None:
                raise
            causes.append(f"the cluster could not be read again: {error}")
        stuck = next((each["reason"] for each in result["stuck"] if skipped or before.replacements), None)
        return result | {
            "moves": [move_json(Move(each.pod, each.node)) for each in evictions if each.outcome is Outcome.BOUND],
            "evicted": list(map(_eviction_json, evictions)),
            "remaining": result["moves"],
            "cachesLost": caches_lost(before, [each.pod for each in evictions]),
            "stopped": "; ".join(causes) or stuck,
        }


def _attempt(step: Callable[[], None]) -> str | None:
    """Returns why the step failed, if it did."""
    try:
        step()
    except BerthError as error:
        return str(error)
    return None
