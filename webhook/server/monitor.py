"""The server's own periodic checks, for its metrics and conditions."""

import re

from webhook.cluster.api import Api
from webhook.cluster.pacing import Pacer
from webhook.cluster.view import View
from webhook.reports.audit import Finding, audited_nodes, node_findings, pod_findings


def _minor(version: str) -> int | None:
    found = re.match(r"v?1\.([0-9]{1,4})", version)
    return int(found[1]) if found else None


class Monitor:
    def __init__(self, view: View) -> None:
        self.findings: list[Finding] = []
        self.behind = 0
        self._view = view
        self._stale_before: set[Finding] = set()

    async def audit(self) -> None:
        view = self._view
        if not view.synced:
            return
        findings: list[Finding] = []
        pacer = Pacer()
        for node in audited_nodes(view):
            findings += node_findings(view, node, {})
            await pacer.share()
        for pod in list(view.pods.values()):
            findings += pod_findings(view, pod)
            await pacer.share()
        # A bind in flight looks stale for a moment, so it must be seen twice.
        stale = {finding for finding in findings if finding.kind == "stale_claim"}
        self.findings = [finding for finding in findings if finding not in stale or finding in self._stale_before]
        self._stale_before = stale

    async def compare_versions(self, api: Api, scheduler: str) -> None:
        ours, theirs = _minor(scheduler), _minor((await api.call("GET", "/version")).get("gitVersion", ""))
        self.behind = 0 if ours is None or theirs is None else theirs - ours
