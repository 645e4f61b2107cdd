"""Finds a node pool's NICs, for `berth autoscaler-config`."""

from collections.abc import Collection, Iterator

from webhook.autoscaling import pools
from webhook.autoscaling.pools import INSTANCE_TYPE, PROVIDERS, Machine
from webhook.cluster.cache import ClusterCache
from webhook.cluster.nodes import Node, inventory_of
from webhook.config.network import Network
from webhook.domain import keys
from webhook.domain.errors import BadInput
from webhook.domain.nics import Interface, Inventory
from webhook.domain.objects import Json
from webhook.domain.selectors import LabelSelector
from webhook.files.documents import to_yaml

_WHERE = {
    "aws": "tags of the Auto Scaling group",
    "azure": "scale set's tags. Up to 1.36 it misreads the _ in the resource's name, so also keep one node",
    "gce": "AUTOSCALER_ENV_VARS in the template's kube-env, and keep what is there. node_labels replaces the "
    "template's own labels, so it must also list all by which pods select the pool",
}
_FOR_NEW_NODES = (
    "Cluster Autoscaler: add this taint to those of new nodes' kubelets. Leave it out if your provider would replace "
    "the running nodes for it."
)
_FOR_AN_EMPTY_POOL = (
    "Karpenter: only while the NodePool has no nodes, since it would replace them: add these to its manifest, beside "
    "its own labels and startup taints. Do not use `kubectl patch`, which replaces the list."
)


def autoscaler_config(cache: ClusterCache, selector: LabelSelector, requests: Collection[int]) -> Json:
    if not cache.config.advertises:
        raise BadInput("network.advertise is off, so Berth gives a new node no bandwidth that an autoscaler could see")
    if any(negated or len(values or ()) != 1 for _, values, negated in selector.requirements):
        raise BadInput("--selector may only have the form KEY=VALUE, since it names one pool")
    pool = dict(sorted((key, value) for key, values, _ in selector.requirements for value in values or ()))
    nodes = {name: node for name, node in cache.nodes.items() if selector.matches(node.labels)}
    found = [(node.labels, cache.inventory(name)) for name, node in nodes.items()]
    found += _described(cache.config.network, pool, {labels.get(INSTANCE_TYPE) for labels, _ in found}, bool(nodes))
    machines = {pools.machine_of(labels, each) for labels, each in found if any(nic.allocatable for nic in each.nics)}
    if not machines:
        cause = f"no node of the pool ({len(nodes)}) has a usable NIC" if nodes else "no node has these labels"
        raise BadInput(f"--selector: {cause}; start one with the agent, or describe the pool in network.links")
    names = {node.labels.get(keys.KARPENTER_POOL, "") for node in nodes.values()}
    # An overlay cannot match a label that only the nodes have.
    matched = {keys.KARPENTER_POOL: min(names)} if len(names) == 1 and all(names) else pool
    return {
        "nodes": len(nodes),
        "notes": list(_notes(machines, requests)),
        "karpenter": pools.for_karpenter(matched, machines, has_nodes=any(names)),
        "clusterAutoscaler": pools.for_cluster_autoscaler(pool, machines),
    }


def _described(
    network: Network, pool: dict[str, str], running_types: set[str | None], has_nodes: bool
) -> Iterator[tuple[dict[str, str], Inventory]]:
    """The machines that only the config describes: other instance types, or an empty pool's one sort."""
    selectors = [*(each.node_labels for each in network.links), *(each.node_labels for each in network.inventories)]
    named = {each[INSTANCE_TYPE] for each in selectors if INSTANCE_TYPE in each} - running_types
    candidates = [{INSTANCE_TYPE: name} | pool for name in sorted(named)] + [pool] * (not has_nodes)
    for labels in candidates:
        inventory = inventory_of(Node(labels), None, network)
        if not inventory.source:  # An agent will report its NICs, and network.links may give their speed.
            inventory = (
                inventory_of(Node(labels, (Interface("eth0", 0),)), None, network)
                if network.shared_limit(labels)
                else inventory
            )
        yield labels, inventory


def _notes(machines: Collection[Machine], requests: Collection[int]) -> Iterator[str]:
    if len({machine.nics for machine in machines}) > 1:
        yield "The pool's nodes have different NICs. Where one figure stands for several, it is the smallest."
    if any(len(machine.nics) > 1 for machine in machines):
        yield "A node with several NICs is given as its largest one, so a burst may start more nodes than it keeps."
    if all(types := sorted({machine.instance_type for machine in machines})):
        yield (
            f"For a bandwidth pod, Karpenter can launch only these instance types: {', '.join(types)}. "
            "To add one, give its speed in network.links, and run this again."
        )
    largest = max(machine.mbps for machine in machines)
    for mbps in sorted({each for each in requests if each > largest}):
        yield f"A request of {mbps} Mbps fits no NIC of this pool, so no node is added for it."


def as_yaml(result: Json, provider: str | None) -> str:
    parts: list[tuple[str, Json]] = []
    notes = list(result["notes"])
    if karpenter := result.get("karpenter"):
        if karpenter["nodePool"]["spec"]["template"]["spec"]:
            parts.append((_FOR_AN_EMPTY_POOL, karpenter["nodePool"]))
        else:
            notes.append("Karpenter: leave the NodePool as it is. A change to its template would replace its nodes.")
        needs = "Karpenter: apply this. It needs version 1.7 or later, with the feature gate NodeOverlay."
        parts += [(needs, overlay) for overlay in karpenter["nodeOverlays"]]
    if settings := result.get("clusterAutoscaler"):
        taint = {"register-with-taints": settings["startupTaint"]}
        parts.append((_FOR_NEW_NODES, taint))
        for name in [provider] if provider else PROVIDERS:
            parts.append((f"Cluster Autoscaler on {name}: add this to the {_WHERE[name]}.", settings[name]))
    return "".join(f"# {note}\n" for note in notes) + "---\n".join(
        f"# {comment}\n{to_yaml(document)}" for comment, document in parts
    )
