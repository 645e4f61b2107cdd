"""The server's own periodic checks, for its metrics and conditions."""

from webhook.claims.collector import ClaimCollector
from webhook.clock import Pacer
from webhook.cluster.cache import ClusterCache
from webhook.inspection.findings import Finding, audited_nodes, node_findings, pod_findings
from webhook.inspection.namespaces import UsageByNamespace
from webhook.inspection.usage import Usage


class Monitor:
    def __init__(self, cache: ClusterCache, collector: ClaimCollector) -> None:
        self._collector = collector
        self.findings: list[Finding] = []
        self.usage, self.by_namespace = Usage(), UsageByNamespace()
        self._cache = cache
        self._stale_before: set[Finding] = set()

    async def audit(self) -> None:
        cache = self._cache
        await cache.wait_for_sync()
        findings: list[Finding] = []
        pacer, usage, by_namespace = Pacer(), Usage(), UsageByNamespace()
        for node in audited_nodes(cache):
            findings += node_findings(cache, node, dict.fromkeys(self._collector.untracked.get(node, ()), node))
            by_namespace.add_node(cache, node)
            if node in cache.nodes:
                usage.add_node(cache, node)
            await pacer.yield_if_due()
        for pod in list(cache.pods.values()):
            findings += pod_findings(cache, pod)
            await pacer.yield_if_due()
        # An entry whose bind is in flight looks stale for a moment, so report it only if two audits find it.
        stale = {finding for finding in findings if finding.kind == "stale_claim"}
        self.findings = [finding for finding in findings if finding not in stale or finding in self._stale_before]
        self._stale_before, self.usage, self.by_namespace = stale, usage, by_namespace
