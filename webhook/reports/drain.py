"""What stops a drain: pods that cannot be evicted, and workers that could run nowhere else."""

from collections.abc import Iterator

from webhook.domain.objects import Json
from webhook.planning.changes import replacement_of
from webhook.planning.filters import PodFilter
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod


def cannot_move(model: ClusterModel, nodes: list[str]) -> Iterator[Json]:
    """The workers that no other node would take even if it were empty, or that nothing would create again."""
    others = [model.nodes[name] for name in model.nodes.keys() - nodes]
    reasons: dict[object, str] = {}
    for pod in (pod for name in nodes for pod in model.nodes[name].workers):
        pod_filter = PodFilter(model, replacement_of(model, pod))
        if pod_filter.node_rules not in reasons:
            said = set()
            for node in others:
                if (rejection := pod_filter.rejects_even_if_empty(node)) is None:
                    reasons[pod_filter.node_rules] = ""
                    break
                said.add(rejection.message)
            else:
                reasons[pod_filter.node_rules] = f"no other node suits it: {'; '.join(sorted(said)) or 'there is none'}"
        reason = reasons[pod_filter.node_rules]
        if pod.controller is None or pod.tied_to_node:
            reason = "nothing would create it on another node"
        if reason:
            yield {"pod": pod.title, "node": pod.node, "reason": reason}


def obstacles(model: ClusterModel, nodes: list[str]) -> Iterator[str]:
    for pod in (pod for name in nodes for pod in model.nodes[name].pods.values() if not pod.tied_to_node):
        if pod.controller is None:
            yield f"{pod.title} has no controller, so nothing would recreate it"
        elif cause := model.objects.blocking_budget(pod):
            yield f"{pod.title} cannot be evicted now: {cause}"


def waiting_workers(model: ClusterModel, nodes: list[str]) -> Iterator[ModelPod]:
    """Those that will wait for their nodes. One does not if its budget would then keep another pod from leaving."""
    placement = model.config.placement
    for name in nodes if placement.wait_for_node_seconds and placement.route != "none" else ():
        leaving = [pod for pod in model.nodes[name].pods.values() if not pod.tied_to_node]
        for pod in model.nodes[name].workers:
            known = model.cache.pods.get(pod.uid)
            stalls = (
                sum(each.namespace == pod.namespace and budget.selector.matches(each.labels) for each in leaving)
                > max(budget.disruptions_allowed, 1)
                for budget in model.objects.budgets.get(pod.namespace, {}).values()
                if budget.selector and budget.selector.matches(pod.labels)
            )
            if known and known.owner and not placement.observes(pod.namespace) and not any(stalls):
                yield pod
