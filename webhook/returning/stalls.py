"""Whether a worker's wait for its node can end well. The cache has no budgets or other pods, so this reads them."""

from collections import Counter

from webhook.apiserver import kinds
from webhook.apiserver.client import ClusterClient
from webhook.cluster.pods import Pod
from webhook.domain.objects import Json, controller_of, dig, labels_of
from webhook.domain.resources import pod_requests, read_allocatable
from webhook.domain.selectors import read_selector


def _stays_in_a_drain(pod: Json) -> bool:
    return dig(controller_of(pod), "kind") in ("DaemonSet", "Node")


async def why_waiting_is_in_vain(client: ClusterClient, worker: Pod, name: str) -> str:
    """An empty string if it can end well."""
    node, pods = await client.read_node(name), await client.all_pods_on(name)
    free = Counter(read_allocatable(dig(node, "status", "allocatable") or {}))
    # A node that is down may report none of an extended resource, and has it again when it is back.
    known = {resource for resource, amount in free.items() if amount}
    for pod in filter(_stays_in_a_drain, pods):
        free.subtract(pod_requests(pod))
    for resource, amount in worker.requests:
        if resource in known and amount > free[resource]:
            return f"the node would not have enough {resource} for it"
    undrained = [
        pod
        for pod in pods
        if pod["metadata"]["namespace"] == worker.namespace and pod["metadata"]["name"] != worker.name
        if not pod["metadata"].get("deletionTimestamp") and not _stays_in_a_drain(pod)
    ]
    if not undrained or not dig(node, "spec", "unschedulable"):
        return ""
    own = labels_of(await client.read_pod(worker.namespace, worker.name) or {})
    for budget in await client.list_objects(kinds.BUDGET, worker.namespace):
        selector = read_selector(dig(budget, "spec", "selector"))
        if selector and selector.matches(own) and not dig(budget, "status", "disruptionsAllowed"):
            for pod in (each for each in undrained if selector.matches(labels_of(each))):
                blocked, budget_name = pod["metadata"]["name"], budget["metadata"]["name"]
                return f"until it runs, the PodDisruptionBudget {budget_name} keeps {blocked} from being drained"
    return ""
