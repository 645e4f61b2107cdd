"""The result of `berth plan`."""

from collections.abc import Iterator, Sequence

from webhook.domain.datasets import RUNTIME_KINDS
from webhook.domain.errors import BadInput, quoted, suggestion
from webhook.domain.objects import Json, dig
from webhook.planning.growth import MoreNodes
from webhook.planning.model import ClusterModel
from webhook.planning.plan import Outcome, plan
from webhook.planning.selectors import parse_selector
from webhook.reports.manifests import Admitted, templates_at_any_depth, workload_of


def nodes_named(model: ClusterModel, given: Sequence[str]) -> list[str]:
    """Each is a node's name or, if it has an operator, a label selector."""
    names: set[str] = set()
    for text in given:
        if text in model.nodes:
            found = [text]
        elif any(sign in text for sign in "=!(/"):
            selector = parse_selector(text, "--without")
            found = [node.name for node in model.nodes.values() if selector.matches(node.labels)]
        else:
            raise BadInput(f"--without: there is no node {quoted(text)}{suggestion(text, model.nodes)}")
        if not found:
            raise BadInput(f"--without: no node has the labels {quoted(text)}")
        names.update(found)
    return sorted(names)


def like_json(more_nodes: MoreNodes) -> list[Json]:
    return [{"node": name, "count": count} for name, count in more_nodes.like.items()]


def plan_report(model: ClusterModel, admitted: Sequence[Admitted], others: Sequence[Json], without: list[str]) -> Json:
    """`others` are the objects among the manifests that have no pod template in a usual place."""
    workloads = {(workload := workload_of(model, each)).key: workload for each in admitted}  # The last one counts.
    warnings = [f"{dig(each.obj, 'metadata', 'name')}: {text}" for each in admitted for text in each.verdict.warnings]
    warnings += _obstacles_to_draining(model, without)
    outcomes = plan(model, list(workloads.values()), without)
    not_checked = ["ResourceQuotas, LimitRanges and other webhooks"]
    if sum(bool(outcome.new) for outcome in outcomes) > 1:
        not_checked.append("other orders of arrival: workloads were placed by priority, and then as listed")
    not_checked += [
        f"the pods of {obj['kind']} {dig(obj, 'metadata', 'name')}; give the workloads that its controller creates"
        for obj in others
        if obj["kind"] in RUNTIME_KINDS.values() or any(templates_at_any_depth(obj))
    ]
    return {
        "fits": all(outcome.placeable == outcome.replicas and not outcome.refusals for outcome in outcomes),
        "workloads": list(map(_workload_json, outcomes)),
        "without": without,
        "warnings": list(dict.fromkeys(warnings)),
        "notChecked": not_checked,
    }


def _obstacles_to_draining(model: ClusterModel, nodes: list[str]) -> Iterator[str]:
    for pod in (pod for name in nodes for pod in model.nodes[name].pods.values() if not pod.tied_to_node):
        if pod.controller is None:
            yield f"{pod.title} has no controller, so nothing would recreate it"
        elif cause := model.objects.blocking_budget(pod):
            yield f"{pod.title} cannot be evicted now: {cause}"


def _workload_json(outcome: Outcome) -> Json:
    namespace, kind, name = outcome.key
    return {
        "name": f"{namespace}/{name}",
        "kind": kind,
        "replicas": outcome.replicas,
        "running": outcome.running,
        "placeable": outcome.placeable,
        "moreNodes": None if outcome.more_nodes.unhelped or outcome.refusals else outcome.more_nodes.total,
        "like": like_json(outcome.more_nodes),
        "reasons": [{"reason": reason, "nodes": count} for reason, count in outcome.reasons.most_common()],
        "refusals": list(outcome.refusals),
        "notChecked": list(dict.fromkeys(outcome.not_checked)),
    }
