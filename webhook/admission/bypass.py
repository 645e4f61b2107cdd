"""Checks a pod that gets a node without being bound: it has spec.nodeName, or becomes a worker while running."""

from webhook.cluster.cache import ClusterCache
from webhook.domain import fit, schemas
from webhook.domain.errors import Refusal, quoted


def check_node(cache: ClusterCache, obj: schemas.Pod, warnings: list[str], refusals: list[Refusal]) -> None:
    """This reads only the cache and reserves nothing, so it cannot catch two such pods that arrive together."""
    pod = cache.read_pod(obj)
    if pod.finished:
        return
    node, demand = cache.node_info(pod.node), pod.demand
    if demand.mbps and not pod.nic:
        warnings.append("spec.nodeName is set, so no NIC is allocated; the request counts against each NIC of the node")
    if pod.nic or node.nic_fault() is fit.NO_INVENTORY:
        demand = demand._replace(mbps=0)
    if isinstance(answer := fit.check_fit(node, demand, [pod.uid]), fit.Unschedulable):
        message = f"spec.nodeName is {quoted(pod.node)}: {answer.message}; let the scheduler choose"
        refusals.append(Refusal("node_unavailable", message))
