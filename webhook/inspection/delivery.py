"""What the nodes' agents say is enforced, for `status` and `explain`."""

from collections.abc import Mapping

from webhook.cluster.pods import Pod
from webhook.domain.delivery import Report, problems_of, read_report
from webhook.domain.objects import Json, dig, includes, is_ready, labels_of
from webhook.inspection.installation import SERVER_LABELS

_AGENT_LABELS = SERVER_LABELS | {"app.kubernetes.io/component": "agent"}
OFF = "no agent enforces on this node; see the chart value agent.enforce"
_STALE = "the node has no ready agent, so this is its last reading"


class Delivery:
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

    def _caveat(self, node: str) -> Json:
        return {"caveat": _STALE} if self._has_chart and node not in self._ready_agents else {}

    def of_node(self, name: str, pods: Mapping[str, Pod]) -> Json:
        """`pods` are the node's, by UID. Those that the agent has a problem with are listed."""
        if (report := self._reports.get(name)) is None:
            return {"enforced": False, "reason": OFF, "pods": []}
        problems = problems_of(report)
        troubled = [
            {"pod": pods[uid].title, "reason": each["problem"]}
            for uid, each in report.get("pods", {}).items()
            if uid in pods and "problem" in each and not any(each["problem"] in text for text in problems)
        ]
        troubled.sort(key=lambda each: each["pod"])
        return {"enforced": not problems, "reason": "; ".join(problems), "pods": troubled} | self._caveat(name)

    def of_pod(self, pod: Pod, level: str) -> Json:
        """What a bound pod is guaranteed."""
        report = self._reports.get(pod.node)
        result: Json = {"enforced": False, "level": level, "requestedMbps": pod.demand.mbps, "guaranteedMbps": 0}
        if report is None:
            return result | {"reason": OFF}
        result |= self._caveat(pod.node)
        problems = "; ".join(problems_of(report))
        if not pod.demand.mbps:
            return result | {"enforced": not problems, "reason": problems}
        if (own := report.get("pods", {}).get(pod.uid)) is None:
            return result | {"reason": problems or "the agent has no class for the pod yet; it may have no address"}
        return result | {
            "enforced": "problem" not in own,
            "guaranteedMbps": own.get("mbps", 0),
            "nic": own.get("nic"),
            "capped": own.get("capped", False),
            "reason": own.get("problem", ""),
        }
