"""Removes claim entries that are no longer needed, and rebuilds claims that were deleted.

Timers trigger checks; only a live read justifies a release.
"""

import structlog

from webhook.apiserver.queue import WorkQueue
from webhook.claims.release import release
from webhook.claims.store import ClaimStore, DoesNotFit
from webhook.cluster.pods import Pod
from webhook.domain.fit import Occupant

log = structlog.get_logger()

GRACE_SECONDS = 2.0  # By then, the watch normally shows the pod of a successful bind.
OVERDUE_SECONDS = 6.0  # Longer than the scheduler waits for a bind.
_LONG_MISMATCH_SECONDS, _SLOW_RECHECK_SECONDS = 60.0, 10.0
_DELAY_SECONDS = 0.1  # A bind changes its node several times, and one check serves for all.

# An entry whose pod the cache does not show on the node. None stands for the claim as a whole.
Mismatch = Occupant | None


class ClaimCollector:
    def __init__(self, store: ClaimStore) -> None:
        self._store, self._cache, self._clock = store, store.cache, store.cache.clock
        self.queue = WorkQueue("collector", self.reconcile, self._clock)
        self._first_seen: dict[str, dict[Mismatch, float]] = {}  # By node.
        self._removed_pods: dict[str, set[str]] = {}  # By node: UIDs that have left the cache since the last check.
        # By node: pods that a live read found running there, although the cache does not track them.
        self.untracked: dict[str, set[str]] = {}
        for node in (*self._cache.claims, *self._cache.bound):
            self.queue.add(node)
        self._cache.on_node_change(lambda node: self.queue.add(node, _DELAY_SECONDS))
        self._cache.on_pod_removed(self._note_removed)

    def _note_removed(self, pod: Pod) -> None:
        for node in self._cache.reserved_nodes.get(pod.uid, ()):
            self._removed_pods.setdefault(node, set()).add(pod.uid)
            self.queue.add_first(node)  # Ahead of the many checks after a start.

    async def reconcile(self, node: str) -> None:
        # 1. Compare the claim with the pods in the cache, and note since when each mismatch has lasted.
        now = self._clock.now()
        before, removed = self._first_seen.pop(node, {}), self._removed_pods.pop(node, ())
        first_seen = {mismatch: before.get(mismatch, now) for mismatch in self._mismatches(node)}
        if not first_seen:
            self.untracked.pop(node, None)
            return
        # 2. Plan the next check. A running pod whose worker label was removed mismatches for life; check it less often.
        self._first_seen[node] = first_seen
        recent = now - max(first_seen.values()) < _LONG_MISMATCH_SECONDS
        self.queue.add(node, GRACE_SECONDS if recent else _SLOW_RECHECK_SECONDS)
        # 3. Act on mismatches that have outlasted the grace period, or whose pod was seen to be deleted.
        due = [
            mismatch
            for mismatch, since in first_seen.items()
            if now - since >= GRACE_SECONDS or (mismatch and mismatch.uid in removed)
        ]
        entries = [mismatch for mismatch in due if mismatch]
        try:
            if entries:
                overdue = {entry for entry in entries if now - first_seen[entry] >= OVERDUE_SECONDS}
                self.untracked[node] = await release(self._store, node, entries, overdue)
            elif due:
                await self._mend(node)
        except DoesNotFit as error:  # The claim cannot be read.
            log.warning("claim could not be reconciled", node=node, error=str(error))

    async def _mend(self, node: str) -> None:
        claim = self._cache.claims.get(node)
        if claim is None or claim.fault:
            await self._store.rebuild(node)
        elif pods := self._without_entries(node):
            await self._store.adopt(node, pods)
        elif not claim.entries:
            await self._store.delete_empty(claim)

    def _without_entries(self, node: str) -> list[Pod]:
        """StatefulSets' workers that were bound without Berth, as while it was switched off."""
        cache = self._cache
        pods = cache.bound.get(node, {}).values() if self._is_enforcing() else ()
        return [pod for pod in pods if pod.owner and node not in cache.reserved_nodes.get(pod.uid, ())]

    def _is_enforcing(self) -> bool:
        placement = self._cache.config.placement
        return placement.route != "none" and placement.mode == "enforce"

    def _mismatches(self, node: str) -> list[Mismatch]:
        cache = self._cache
        claim, bound = cache.claims.get(node), cache.bound.get(node, {})
        if claim is None:
            return [None] if bound and self._is_enforcing() else []
        if claim.fault:
            return [None] if self._store.may_rebuild(claim) else []
        if stale := [entry for entry in claim.entries if entry.uid not in bound]:
            return [*stale]
        in_use = node in cache.nodes or bound or claim.limit is not None or cache.node_info(node).holds
        return [None] if not in_use or self._without_entries(node) else []
