"""What the nodes' agents say is enforced, for `status` and `explain`."""

from collections.abc import Mapping

from webhook.cluster.pods import Pod
from webhook.domain.delivery import Direction, DirectionReport, Report, part_for, problems_of, read_report
from webhook.domain.objects import Json, dig, includes, is_ready, labels_of
from webhook.inspection.installation import SERVER_LABELS

_AGENT_LABELS = SERVER_LABELS | {"app.kubernetes.io/component": "agent"}
OFF = "no agent enforces on this node; see the chart value agent.enforce"
_NO_AGENT = "the node has no ready agent, so nothing checks or repairs its classes"


class Delivery:
    """Its results are about sending, and have the same fields for receiving under `receiving`."""

    def __init__(self) -> None:
        self._reports: dict[str, Report] = {}
        self._ready_agents: set[str] = set()
        self._has_chart = False

    def note_node(self, node: Json) -> None:
        if report := read_report(node):
            self._reports[node["metadata"]["name"]] = report

    def note_pod(self, pod: Json) -> None:
        is_agent = includes(labels_of(pod), _AGENT_LABELS)
        self._has_chart |= is_agent or includes(labels_of(pod), SERVER_LABELS)
        if is_agent and is_ready(pod):
            self._ready_agents.add(dig(pod, "spec", "nodeName"))

    def _report(self, node: str) -> Report:
        if node not in self._reports:
            return {"v": 1, "problem": OFF}
        is_unwatched = self._has_chart and node not in self._ready_agents
        return {"v": 1, "problem": _NO_AGENT} if is_unwatched else self._reports[node]

    def of_node(self, name: str, pods: Mapping[str, Pod]) -> Json:
        """`pods` are the node's, by UID. Those that the agent has a problem with are listed."""
        report = self._report(name)
        sending, receiving = (_of_node(part_for(each, report), pods) for each in Direction)
        links = [{"nic": nic, **link} for nic, link in report.get("links", {}).items()]
        return {**sending, "receiving": receiving, "idle": report.get("idle", False), "links": links}

    def of_pod(self, pod: Pod, level: str) -> Json:
        """What a bound pod is guaranteed."""
        sending, receiving = (_of_pod(part_for(each, self._report(pod.node)), pod) for each in Direction)
        return {**sending, "level": level, "requestedMbps": pod.demand.mbps, "receiving": receiving}


def _of_node(report: DirectionReport, pods: Mapping[str, Pod]) -> Json:
    problems = problems_of(report)
    troubled = [
        {"pod": pods[uid].title, "reason": each["problem"]}
        for uid, each in report.get("pods", {}).items()
        if uid in pods and "problem" in each and not any(each["problem"] in text for text in problems)
    ]
    troubled.sort(key=lambda each: each["pod"])
    return {"enforced": not problems, "reason": "; ".join(problems), "pods": troubled}


def _of_pod(report: DirectionReport, pod: Pod) -> Json:
    problems = "; ".join(problems_of(report))
    if not pod.demand.mbps:
        return {"enforced": not problems, "guaranteedMbps": 0, "reason": problems}
    if (own := report.get("pods", {}).get(pod.uid)) is None:
        reason = problems or "the agent has no class for the pod yet; it may have no address"
        return {"enforced": False, "guaranteedMbps": 0, "reason": reason}
    return {
        "enforced": "problem" not in own,
        "guaranteedMbps": own.get("mbps", 0),
        "nic": own.get("nic"),
        "capped": own.get("capped", False),
        "reason": own.get("problem", ""),
    }
