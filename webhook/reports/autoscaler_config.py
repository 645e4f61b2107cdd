"""Finds a node pool's NICs, for `berth autoscaler-config`."""

from collections.abc import Collection

from webhook.advertising.requests import Requests
from webhook.autoscaling import pools
from webhook.autoscaling.pools import PROVIDERS
from webhook.cluster.cache import ClusterCache
from webhook.cluster.nodes import Node, inventory_of
from webhook.domain import keys
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json
from webhook.domain.selectors import LabelSelector
from webhook.files.documents import to_yaml

_WHERE = {
    "aws": "tags of the Auto Scaling group",
    "azure": "scale set's tags. Up to 1.36 it misreads the _ in the resource's name, so also keep one node",
    "gce": "kube-env of the instance template",
}


def autoscaler_config(cache: ClusterCache, selector: LabelSelector, requests: Collection[int]) -> Json:
    if not cache.config.advertises:
        raise BadInput("network.advertise is off, so Berth gives a new node no bandwidth that an autoscaler could see")
    if any(negated or len(values or ()) != 1 for _, values, negated in selector.requirements):
        raise BadInput("--selector may only have the form KEY=VALUE, since it names one pool")
    pool = dict(sorted((key, value) for key, values, _ in selector.requirements for value in values or ()))
    nodes = {name: node for name, node in cache.nodes.items() if selector.matches(node.labels)}
    found = [(node.labels, cache.inventory(name)) for name, node in nodes.items()]
    found = found or [(pool, inventory_of(Node(pool), None, cache.config.network))]
    machines = {pools.machine_of(labels, each) for labels, each in found if any(nic.allocatable for nic in each.nics)}
    if not machines:
        cause = f"no node of the pool ({len(nodes)}) has a usable NIC" if nodes else "no node has these labels"
        raise BadInput(f"--selector: {cause}; start one with the agent, or describe the pool in network.inventories")
    if len(names := {node.labels.get(keys.KARPENTER_POOL, "") for node in nodes.values()}) == 1 and all(names):
        pool = {keys.KARPENTER_POOL: names.pop()}  # An overlay cannot match a label that only the nodes have.
    # A request that no NIC holds gets affinity, and needs no figure to keep it away.
    largest = max(max(machine.nics) for machine in machines)
    sizes = sorted({*requests, *(mbps for mbps, rule in cache.index(Requests).counts if mbps <= largest or not rule)})
    notes = []
    if len({machine.nics for machine in machines}) > 1:
        notes.append("The pool's nodes have different NICs. Where one figure stands for several, it is the smallest.")
    if any(len(machine.nics) > 1 for machine in machines):
        basis = f"requests of {', '.join(map(str, sizes))} Mbps" if sizes else "no known request"
        notes.append(f"Nodes have several NICs, so the figures depend on sizes: {basis}. Name others with --request.")
    return {
        "nodes": len(nodes),
        "notes": notes,
        "karpenter": pools.for_karpenter(pool, machines, sizes),
        "clusterAutoscaler": pools.for_cluster_autoscaler(machines, sizes),
    }


def as_yaml(result: Json, provider: str | None) -> str:
    parts: list[tuple[str, Json]] = []
    if karpenter := result.get("karpenter"):
        parts.append(("Karpenter: merge this into the NodePool.", karpenter["nodePool"]))
        needs = "Karpenter: apply this. It needs version 1.7 or later, with the feature gate NodeOverlay."
        parts += [(needs, overlay) for overlay in karpenter["nodeOverlays"]]
    if settings := result.get("clusterAutoscaler"):
        taint = {"register-with-taints": settings["startupTaint"]}
        parts.append(("Cluster Autoscaler: give the group's kubelets this flag.", taint))
        for name in [provider] if provider else PROVIDERS:
            parts.append((f"Cluster Autoscaler on {name}: add this to the {_WHERE[name]}.", settings[name]))
    notes = "".join(f"# {note}\n" for note in result["notes"])
    return notes + "---\n".join(f"# {comment}\n{to_yaml(document)}" for comment, document in parts)
