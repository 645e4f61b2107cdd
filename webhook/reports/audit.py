"""Finds what is wrong in a cluster, whether or not Berth is installed there."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from webhook.cluster.records import Pod
from webhook.cluster.view import View
from webhook.domain import keys
from webhook.domain.datasets import Mode
from webhook.domain.fit import Site

ADVICE = {
    "shared_node": "Delete all but one of the workers, so that they are scheduled again through Berth.",
    "oversold_nic": "Delete or move pods until the NIC has room. Berth evicts nobody, and places no more there.",
    "missed_webhook": "Delete the pod when its cache can be spared; its replacement is mutated and routed.",
    "unallocated_bandwidth": "Create the pod again without spec.nodeName, for a scheduler that calls Berth.",
    "forbidden_level": "Change the pod's level, or add its namespace to qos.allowedNamespaces.",
    "label_mismatch": "Correct the Dataset, or the label in the StatefulSet's template. The label is what holds.",
    "stale_claim": "A running Berth frees it within 15 s. If Berth was removed, delete the Lease.",
    "unreadable_claim": "Upgrade Berth if the format is newer. Else delete the Lease, and it is rebuilt from the pods.",
    "broken_inventory": "Correct the node's inventory or the reservation. Until then it takes no bandwidth pods.",
}


class Finding(NamedTuple):
    kind: str
    subject: str
    detail: str


def _names(titles: list[str], most: int = 6) -> str:
    return ", ".join(sorted(titles)[:most]) + f" and {len(titles) - most} more" * (len(titles) > most)


def audited_nodes(view: View) -> list[str]:
    return sorted({*view.nodes, *view.bound, *view.claims})


def node_findings(view: View, node: str, unrelated: Mapping[str, str]) -> Iterator[Finding]:
    pods = view.bound.get(node, {})
    workers = [pod for pod in pods.values() if pod.demand.mode]
    if len(workers) > 1 and any(pod.demand.mode is Mode.EXCLUSIVE for pod in workers):
        yield Finding("shared_node", node, _names([f"{pod.title} ({pod.demand.mode})" for pod in workers]))
    inventory = view.inventory(node)
    if inventory.fault:
        yield Finding("broken_inventory", node, f"{inventory.fault}: {inventory.detail}")
    usage = Site(inventory, tuple(pod.occupant() for pod in pods.values())).usage(certain=True)
    for nic in inventory.nics:
        if (used := sum(usage[nic.id].values())) > nic.allocatable:
            yield Finding("oversold_nic", node, f"{nic.id} has {nic.allocatable} Mbps, and {used} are allocated")
    reported = {held.uid for held in inventory.allocations}
    for pod in pods.values():
        if pod.demand.mbps and not pod.nic and pod.uid not in reported:
            yield Finding("unallocated_bandwidth", pod.title, f"asks for {pod.demand.mbps} Mbps on {node}, with no NIC")
    if claim := view.claims.get(node):
        if claim.fault:
            yield Finding("unreadable_claim", node, claim.fault)
        for entry in claim.entries:
            waiting = view.waiting.get(entry.uid)
            if entry.uid not in pods and unrelated.get(entry.uid) != node:
                state = "is not bound (or its bind is in flight)" if waiting else "is not on the node"
                yield Finding("stale_claim", node, f"{entry.namespace}/{entry.name} {state}")


def pod_findings(view: View, pod: Pod) -> Iterator[Finding]:
    if pod.forbidden_level:
        yield Finding("forbidden_level", pod.title, f"{pod.forbidden_level} is not allowed in its namespace")
    if pod.demand.mode is None:
        return
    if not pod.admitted:
        yield Finding("missed_webhook", pod.title, f"a worker without the annotation {keys.APPLIED}")
    dataset = view.datasets_by_id.get((pod.namespace, pod.dataset))
    if dataset and dataset.mode is not pod.demand.mode:
        detail = f"scheduled as {pod.demand.mode}, but Dataset {dataset.name} is {dataset.mode}"
        yield Finding("label_mismatch", pod.title, detail)


class Shortfall(NamedTuple):
    """What it would take for the bound workers to be Exclusive where they say so."""

    to_move: int
    free_nodes: int

    @property
    def more_nodes(self) -> int:
        return max(0, self.to_move - self.free_nodes)


def shortfall(view: View) -> Shortfall:
    """Shared workers stay where they are, and each Exclusive one gets a node to itself."""
    to_move, used = 0, set()
    for node, pods in view.bound.items():
        if modes := [pod.demand.mode for pod in pods.values() if pod.demand.mode]:
            used.add(node)
            to_move += modes.count(Mode.EXCLUSIVE) - (Mode.SHARED not in modes)
    return Shortfall(to_move, len(view.nodes.keys() - used))


def audit(view: View, unrelated: Mapping[str, str]) -> list[Finding]:
    findings = [finding for node in audited_nodes(view) for finding in node_findings(view, node, unrelated)]
    findings += [finding for pod in view.pods.values() for finding in pod_findings(view, pod)]
    return sorted(findings, key=lambda finding: (list(ADVICE).index(finding.kind), finding))
