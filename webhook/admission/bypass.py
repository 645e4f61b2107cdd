"""Checks a pod that gets a node without being bound: it has spec.nodeName, or becomes a worker while running."""

from webhook.cluster.cache import ClusterCache
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.fit import check_fit
from webhook.domain import fit, schemas
from webhook.domain.errors import Refusal, quoted


def check_node(cache: ClusterCache, obj: schemas.Pod, warnings: list[str], refusals: list[Refusal]) -> None:
    """This reads only the cache and reserves nothing, so it cannot catch two such pods that arrive together."""
    pod = cache.read_pod(obj)
    if pod.finished:
        return
    if pod.demand.mbps and not pod.nic:
        warnings.append("spec.nodeName is set, so no NIC is allocated; the request counts against each NIC of the node")
    if pod.nic or not cache.inventory(pod.node).source:
        pod = pod._replace(demand=pod.demand._replace(mbps=0))
    # In an observed namespace the refusal becomes a warning. A guard has refused a forbidden worker already.
    answer = check_fit(cache, pod, pod.node, demand=enforced_demand(pod, cache.config.placement, assume_enforced=True))
    if isinstance(answer, fit.Unschedulable) and answer is not fit.FORBIDDEN:
        message = f"spec.nodeName is {quoted(pod.node)}: {answer.message}; let the scheduler choose"
        refusals.append(Refusal("node_unavailable", message))
