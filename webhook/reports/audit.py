"""The parts of the audit that need every pod, and so are made by the command and not by the server."""

from collections.abc import Iterator
from itertools import groupby

from webhook.domain.objects import Json
from webhook.domain.resources import CPU, MEMORY, shown
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.findings import ADVICE, HARMLESS, OVERCOMMITTED, Finding, audit
from webhook.inspection.page import Page
from webhook.planning.growth import describe_like, like_json
from webhook.planning.model import ClusterModel
from webhook.repair.planner import plan_repair
from webhook.reports.pinned import pinned_volume


def _overcommitted(model: ClusterModel) -> Iterator[Finding]:
    for node in model.nodes.values():
        over = [
            f"{name}: {shown(name, node.requested[name])} requested of {shown(name, offered)}"
            for name, offered in (node.allocatable or {}).items()
            if name in (CPU, MEMORY) and node.requested[name] > offered
        ]
        if over:
            schedulers = sorted({pod.constraints.scheduler for pod in node.pods.values()})
            yield Finding(OVERCOMMITTED, node.name, f"{'; '.join(over)} (schedulers: {', '.join(schedulers)})")


def _free_nodes(model: ClusterModel, moving: set[str]) -> int:
    """Nodes without workers whose labels and taints suit a worker that must move, or else any worker."""
    workers = [pod for node in model.nodes.values() for pod in node.workers]
    selections = {pod.constraints.selection for pod in workers if pod.uid in moving or not moving}
    return sum(
        any(not each.rejects(node.name, node.labels, node.taints) for each in selections)
        if selections
        else not node.taints
        for node in model.nodes.values()
        if not node.workers
    )


def full_audit(report: ClusterReport) -> Json:
    model = ClusterModel(report.cache, report.objects, with_claims=False, for_repair=True)
    findings = [*audit(report.cache, report.unrelated), *_overcommitted(model), *report.compliance.findings()]
    if any(pod.claims and pod.demand for pod in model.pending):
        findings += filter(None, (pinned_volume(report.model, pod) for pod in report.model.pending))
    repair = plan_repair(model, any_pod=True)
    leaving = [*(move.pod for move in repair.moves), *(each.pod for each in repair.stuck if each.pod)]
    moving = {pod.uid for pod in leaving if pod.demand.placement}
    return {
        "findings": [
            finding._asdict() | {"advice": ADVICE[finding.kind], "needsAction": finding.kind not in HARMLESS}
            for finding in findings
        ],
        "nodes": len(model.nodes),
        "workersToMove": len(moving),
        "freeNodes": _free_nodes(model, moving),
        "moreNodesNeeded": repair.more_nodes.total,
        "like": like_json(repair.more_nodes),
        "podsNoNewNodeHelps": repair.more_nodes.unhelped,
    }


def show_audit(page: Page, result: Json) -> None:
    findings = result["findings"]
    page.line(
        f"Findings: {len(findings) or 'none'} (nodes: {result['nodes']})",
        "bold red" if any(finding["needsAction"] for finding in findings) else "bold green",
    )
    for kind, grouped in groupby(findings, lambda finding: finding["kind"]):
        group = list(grouped)
        page.heading(f"{kind}: {len(group)}")
        for finding in page.few(group):
            page.line(f"  {finding['subject']}: {finding['detail']}")
        page.rest(group)
        page.line(f"  What to do: {group[0]['advice']}", "cyan")
    which = f": {describe_like(result['like'])}" * bool(result["like"])
    page.heading(f"Exclusivity would take {result['moreNodesNeeded']} more node(s){which}")
    page.line(f"  workers to move: {result['workersToMove']}; free nodes that they may use: {result['freeNodes']}")
    if result["podsNoNewNodeHelps"]:
        page.line(
            f"  {result['podsNoNewNodeHelps']} pod(s) must move, and no new node would take them; see `berth repair`",
            "red",
        )
