"""Who uses the network: pods and nodes, the busiest first."""

from collections.abc import Mapping, Sequence

from webhook.apiserver import kinds
from webhook.domain import keys
from webhook.domain.errors import BerthError
from webhook.domain.objects import Json
from webhook.inspection.cluster import Cluster
from webhook.inspection.page import Page
from webhook.inspection.traffic import Figures, figures_by_node

_MOST_ROWS = 20
_NONE = "No agent has reported traffic. Set the chart value agent.enabled or agent.enforce, and wait a minute."


def read_for_top(
    cluster: Cluster, berth_namespace: str, namespace: str | None, selector: str
) -> tuple[dict[str, Figures], set[str] | None]:
    """Returns each node's figures, and the pods that match the selector if there is one."""
    leases = cluster.labelled(kinds.LEASE, berth_namespace, keys.USAGE, f"the traffic stored in {berth_namespace}")
    pods = cluster.labelled(kinds.POD, namespace or "", selector, "the pods' labels") if selector else None
    if cluster.not_read:
        raise BerthError("there is nothing to show without that")
    titles = {f"{each['metadata'].get('namespace') or 'default'}/{each['metadata']['name']}" for each in pods or ()}
    return figures_by_node(leases), None if pods is None else titles


def _total(row: Json) -> float:
    return float((row["sentMbps"] or 0) + (row["receivedMbps"] or 0))


def _node(name: str, figures: Figures) -> Json:
    traffic, links = figures.traffic, figures.traffic["links"]
    return {
        "node": name,
        "linkMbps": sum(each.speed for each in links),
        "requestedMbps": sum(each.requested for each in traffic["pods"]),
        "sentMbps": round(sum(each.sent for each in links), 1),
        "receivedMbps": round(sum(each.received for each in links), 1),
        "droppedPackets": sum(each.dropped for each in links),
        "shaped": traffic["shaped"],
        "idle": traffic["idle"],
        "ageSeconds": figures.age,
        "outdated": figures.are_outdated,
    }


def top(by_node: Mapping[str, Figures], namespace: str | None, titles: set[str] | None) -> Json:
    """With a namespace or a selector, the nodes are those that have such a pod."""
    prefix = f"{namespace}/" if namespace else ""
    pods = [
        {
            "pod": each.pod,
            "node": name,
            "requestedMbps": each.requested,
            "sentMbps": each.sent,
            "receivedMbps": each.received,
            "peakSentMbps": each.peak_sent,
            "peakReceivedMbps": each.peak_received,
            "droppedPackets": each.dropped,
            "ageSeconds": figures.age,
        }
        for name, figures in by_node.items()
        for each in figures.traffic["pods"]
        if each.pod.startswith(prefix) and (titles is None or each.pod in titles)
    ]
    names = {each["node"] for each in pods} if namespace or titles is not None else by_node
    nodes = [_node(name, figures) for name, figures in by_node.items() if name in names]
    pods.sort(key=lambda row: (-_total(row), row["pod"]))
    nodes.sort(key=lambda row: (-_total(row), row["node"]))
    return {"pods": pods, "nodes": nodes, "reportingNodes": len(by_node)}


def _cells(row: Json, *fields: str) -> list[str]:
    return ["-" if row[field] is None else f"{row[field]:.10g}" for field in fields]


def _age(node: Json) -> str:
    seconds = node["ageSeconds"]
    text = f"{seconds}s" if seconds < 120 else f"{seconds // 60}m" if seconds < 7200 else f"{seconds // 3600}h"
    return text + (" (idle since)" if node["idle"] else " (outdated)" if node["outdated"] else "")


def _show_table(page: Page, title: str, headers: Sequence[str], rows: Sequence[Sequence[str]], of: list[Json]) -> None:
    page.heading(title)
    page.table(headers, rows)
    page.rest(of, _MOST_ROWS)


def show_top(page: Page, result: Json) -> None:
    pods, nodes = result["pods"], result["nodes"]
    if not nodes:
        page.heading("No pod matches." if result["reportingNodes"] else _NONE)
        return
    by_name, rates = {node["node"]: node for node in nodes}, ("requestedMbps", "sentMbps", "receivedMbps")
    pod_rows = [
        [
            pod["pod"],
            pod["node"],
            *_cells(pod, *rates, "peakSentMbps", "peakReceivedMbps", "droppedPackets"),
            _age(by_name[pod["node"]]),
        ]
        for pod in page.few(pods, _MOST_ROWS)
    ]
    headers = "POD", "NODE", "REQUESTED", "SENT", "RECEIVED", "PEAK SENT", "PEAK RECEIVED", "DROPPED", "AGE"
    _show_table(page, "Pods, in Mbps over 10 s, and packets dropped so far", headers, pod_rows, pods)
    node_rows = [
        [
            node["node"],
            *_cells(node, "linkMbps", *rates, "droppedPackets"),
            "yes" if node["shaped"] else "no",
            _age(node),
        ]
        for node in page.few(nodes, _MOST_ROWS)
    ]
    _show_table(
        page, "Nodes", ("NODE", "LINK", "REQUESTED", "SENT", "RECEIVED", "DROPPED", "SHAPED", "AGE"), node_rows, nodes
    )
