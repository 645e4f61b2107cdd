"""The server's own periodic checks, for its metrics and conditions."""

import re

from webhook.cluster.api import Api
from webhook.cluster.cache import ClusterCache
from webhook.cluster.pacing import Pacer
from webhook.reports.audit import Finding, audited_nodes, node_findings, pod_findings


def _minor(version: str) -> int | None:
    found = re.match(r"v?1\.([0-9]{1,4})", version)
    return int(found[1]) if found else None


class Monitor:
    def __init__(self, cache: ClusterCache) -> None:
        self.findings: list[Finding] = []
        self.scheduler_versions_behind = 0
        self._cache = cache
        self._stale_before: set[Finding] = set()

    async def audit(self) -> None:
        cache = self._cache
        await cache.wait_for_sync()
        findings: list[Finding] = []
        pacer = Pacer()
        for node in audited_nodes(cache):
            findings += node_findings(cache, node, {})
            await pacer.yield_if_due()
        for pod in list(cache.pods.values()):
            findings += pod_findings(cache, pod)
            await pacer.yield_if_due()
        # An entry whose bind is in flight looks stale for a moment, so report it only if two audits find it.
        stale = {finding for finding in findings if finding.kind == "stale_claim"}
        self.findings = [finding for finding in findings if finding not in stale or finding in self._stale_before]
        self._stale_before = stale

    async def compare_versions(self, api: Api, scheduler: str) -> None:
        ours, theirs = _minor(scheduler), _minor((await api.call("GET", "/version")).get("gitVersion", ""))
        self.scheduler_versions_behind = 0 if ours is None or theirs is None else theirs - ours
