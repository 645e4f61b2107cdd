"""Finds what is wrong in a cluster, whether or not Berth is installed there."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from webhook.cluster.cache import ClusterCache
from webhook.cluster.nodes import Node
from webhook.cluster.pods import Pod
from webhook.domain import keys
from webhook.domain.fit import Demand, NodeInfo, Unschedulable, check_demand
from webhook.domain.nics import cannot_pack

# Only the command can find these: the server keeps no ordinary pods and no volumes.
OVERCOMMITTED, PINNED = "overcommitted_node", "pinned_volume"
UNKNOWN_POLICY, POLICY_VIOLATION = "unknown_policy", "policy_violation"
GUARD_VIOLATION, REMOVED_SCHEDULER = "guard_violation", "removed_scheduler"
FOUND_ONLY_BY_THE_COMMAND = (OVERCOMMITTED, PINNED, UNKNOWN_POLICY, POLICY_VIOLATION, GUARD_VIOLATION)
NO_INVENTORY = "no_inventory"
NO_SCHEDULER = (
    "it waits for the scheduler that Berth no longer runs; follow the steps to upgrade to 0.4.0 in CHANGELOG.md"
)
ADVICE = {
    "shared_node": "Run `berth repair`. It lists the fewest moves, each with a node that has room.",
    "oversold_nic": "Run `berth repair`. Until then Berth evicts nobody, and places no more on that NIC.",
    REMOVED_SCHEDULER: "Create the pod again, or delete it if it has a controller.",
    "missed_webhook": "Nothing, unless its node is shared: Berth counts it, and its replacement will be mutated.",
    "unallocated_bandwidth": "Create the pod again without spec.nodeName, for a scheduler that calls Berth.",
    "forbidden_level": "It cannot be created again. Change its level, or add its namespace to qos.allowedNamespaces.",
    "label_mismatch": "Correct the Dataset, or the label in the StatefulSet's template. Berth schedules by the label.",
    "stale_claim": "A running Berth frees it within 15 s. If Berth was removed, delete the Lease.",
    "unreadable_claim": "Upgrade Berth if the format is newer. Else delete the Lease, and it is rebuilt from the pods.",
    "broken_inventory": "Correct the node's inventory or the reservation. Until then it takes no bandwidth pods.",
    "unknown_speed": "Give the node's speed in network.links. Until then no pod is moved for that NIC.",
    NO_INVENTORY: "Make its agent run, or delete the node. Then restart Cluster Autoscaler, which remembers it.",
    "repair_taint": "If no `berth repair --apply` is running, one was killed. Run it again, which removes the taint.",
    PINNED: "Make room on that node. Or delete the PVC and then the pod, which gives up the data in that volume.",
    OVERCOMMITTED: "Delete a pod there, or its kubelet will fail one. Two schedulers on one node can cause this.",
    UNKNOWN_POLICY: "Correct the label, or add the policy. Until then no pod can be created there.",
    POLICY_VIOLATION: "It keeps running, but its replacement must comply. Change the workload, label or policy.",
    GUARD_VIOLATION: "It cannot be created again. Change the annotation, or allow it under qos in the config.",
}
# These make the state Error.
ERRORS = ("shared_node", "oversold_nic", "unreadable_claim", "broken_inventory", REMOVED_SCHEDULER)
HARMLESS = ("missed_webhook",)  # Their remedy is to do nothing.


class Finding(NamedTuple):
    kind: str
    subject: str
    detail: str


def _names(titles: list[str], most: int = 6) -> str:
    return ", ".join(sorted(titles)[:most]) + f" and {len(titles) - most} more" * (len(titles) > most)


def audited_nodes(cache: ClusterCache) -> list[str]:
    return sorted({*cache.nodes, *cache.bound, *cache.claims})


def _is_expected_to_report(cache: ClusterCache, node: Node) -> bool:
    """Karpenter does not finish a node until it has the resource that the node was launched for."""
    is_unfinished = keys.KARPENTER_POOL in node.labels and keys.KARPENTER_INITIALIZED not in node.labels
    is_awaited = is_unfinished and any(pod.demand.mbps for pod in cache.pending.values())
    return not node.unready and (keys.NO_INVENTORY in node.labels or is_awaited)


def node_findings(cache: ClusterCache, node: str, unrelated: Mapping[str, str]) -> Iterator[Finding]:
    pods = cache.bound.get(node, {})
    workers = [pod for pod in pods.values() if pod.demand.placement]
    inventory = cache.inventory(node)
    running = NodeInfo(inventory, tuple(pod.occupant() for pod in pods.values()))
    if any(
        isinstance(check_demand(running, Demand(pod.demand.placement), [pod.uid]), Unschedulable) for pod in workers
    ):
        yield Finding("shared_node", node, _names([f"{pod.title} ({pod.demand.placement})" for pod in workers]))
    if inventory.fault:
        yield Finding("broken_inventory", node, f"{inventory.fault}: {inventory.detail}")
    elif not inventory.source and node in cache.nodes and _is_expected_to_report(cache, cache.nodes[node]):
        yield Finding(NO_INVENTORY, node, "it is ready, but no agent has reported its NICs")
    usage = running.usage(certain=True)
    for nic in inventory.nics:
        if (used := sum(usage[nic.id].values())) > nic.allocatable and not nic.has_unknown_speed:
            yield Finding("oversold_nic", node, f"{nic.id} has {nic.allocatable} Mbps, and {used} are allocated")
    unknown = [nic.id for nic in inventory.nics if nic.has_unknown_speed]
    if unknown and len(unknown) == len(inventory.nics):
        yield Finding("unknown_speed", node, f"speed unknown for {', '.join(unknown)}, so the node offers no bandwidth")
    elif in_use := [name for name in unknown if any(running.usage()[name].values())]:
        yield Finding("unknown_speed", node, f"speed unknown for {', '.join(in_use)}, on which pods may have bandwidth")
    if node in cache.nodes and any(taint.key == keys.REPAIR for taint in cache.nodes[node].taints):
        yield Finding("repair_taint", node, f"the taint {keys.REPAIR} keeps new pods off it")
    unplaced, free = running.unplaced_and_free()
    if unplaced and free and not unknown and min(free) >= 0 and cannot_pack(unplaced, free):
        detail = f"requests of {sum(unplaced)} Mbps have no known NIC, and do not fit into what the NICs have free"
        yield Finding("oversold_nic", node, f"{detail}: {', '.join(map(str, free))}")
    reported = {held.uid for held in inventory.allocations}
    for pod in pods.values():
        if pod.demand.mbps and not pod.nic and pod.uid not in reported:
            yield Finding("unallocated_bandwidth", pod.title, f"asks for {pod.demand.mbps} Mbps on {node}, with no NIC")
    if claim := cache.claims.get(node):
        if claim.fault:
            yield Finding("unreadable_claim", node, claim.fault)
        for entry in claim.entries:
            waiting = cache.pending.get(entry.uid)
            if entry.uid not in pods and unrelated.get(entry.uid) != node:
                state = "is not bound (or its bind is in flight)" if waiting else "is not on the node"
                yield Finding("stale_claim", node, f"{entry.namespace}/{entry.name} {state}")


def pod_findings(cache: ClusterCache, pod: Pod) -> Iterator[Finding]:
    if pod.forbidden_level:
        yield Finding("forbidden_level", pod.title, f"{pod.forbidden_level} is not allowed in its namespace")
    if pod.lacks_scheduler and not pod.terminating:
        yield Finding(REMOVED_SCHEDULER, pod.title, NO_SCHEDULER)
    if pod.demand.placement is None:
        return
    if not pod.admitted:
        yield Finding("missed_webhook", pod.title, f"a worker without the annotation {keys.APPLIED}")
    dataset = cache.datasets_by_id.get((pod.namespace, pod.dataset))
    if dataset and dataset.placement is not pod.demand.placement:
        detail = f"scheduled as {pod.demand.placement}, but Dataset {dataset.name} is {dataset.placement}"
        yield Finding("label_mismatch", pod.title, detail)


def audit(cache: ClusterCache, unrelated: Mapping[str, str]) -> list[Finding]:
    findings = [finding for node in audited_nodes(cache) for finding in node_findings(cache, node, unrelated)]
    findings += [finding for pod in cache.pods.values() for finding in pod_findings(cache, pod)]
    return sorted(findings, key=lambda finding: (list(ADVICE).index(finding.kind), finding))
