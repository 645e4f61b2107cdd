"""The result of `berth plan`."""

from collections.abc import Sequence

from webhook.cluster.reader import ClusterReader
from webhook.domain.errors import BadInput, quoted, suggestion
from webhook.domain.objects import Json, dig
from webhook.inspection.admitted import Admitted
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.health import why_nothing_is_advertised
from webhook.inspection.workloads import workload_of
from webhook.planning.changes import Change
from webhook.planning.filters import NOT_ADVERTISED
from webhook.planning.growth import MoreNodes
from webhook.planning.model import ClusterModel
from webhook.planning.planner import Plan, plan
from webhook.planning.selectors import parse_selector
from webhook.planning.workloads import Workload
from webhook.reports import drain
from webhook.workloads.pod_set import PodSet
from webhook.workloads.reader import describe_not_expanded

_MAX_PODS = 150_000  # The most that Kubernetes supports in a cluster.


def check_total(pod_sets: Sequence[PodSet], nodes: int = 0) -> None:
    if (total := sum(nodes if each.on_every_node else each.replicas or 0 for each in pod_sets)) > _MAX_PODS:
        raise BadInput(f"the workloads have {total:,} replicas together; allowed: {_MAX_PODS:,}, as in a cluster")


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


def plan_workloads(report: ClusterReport, workloads: Sequence[Workload], without: Sequence[str] = ()) -> Plan:
    """The model's plan, with what Berth's own state and other admission add to it."""
    result = plan(report.model, workloads, without, report.health.outage)
    for change in (change for change in result.changes if change.new):
        namespace_labels = ClusterReader(report.cache).namespace_labels(change.key.namespace)
        change.not_checked += report.other_admission.not_checked(namespace_labels, change.new[0].labels)
        if NOT_ADVERTISED.message in change.reasons:
            change.blocked_by.append(why_nothing_is_advertised(report.cache))
        if report.health.switched_off and change.new[0].demand:
            change.not_checked.append(
                "what happens with the emergency switch on; it was planned as if Berth were called"
            )
    return result


def plan_report(
    report: ClusterReport,
    admitted: Sequence[Admitted],
    without: list[str],
    not_expanded: Sequence[Json] = (),
    not_read: Sequence[str] = (),
) -> Json:
    """`not_read` has what could not be read from the files or the cluster."""
    model, members = report.model, report.members
    workloads: dict[object, Workload] = {}
    for number, each in enumerate(admitted):
        workload = workload_of(model, members, each, number)
        is_named = dig(workload.pod_set.obj, "metadata", "name")
        workloads[(workload.key, workload.pod_set.part) if is_named else number] = workload  # The last one counts.
    check_total([each.pod_set for each in workloads.values()], len(model.nodes))
    obstacles, stuck = list(drain.obstacles(model, without)), list(drain.cannot_move(model, without))
    lost = drain.caches_lost(model, [pod for name in without for pod in model.nodes[name].pods.values()])
    warnings = [f"{each.pod_set.name}: {text}" for each in admitted if each.pod_set for text in each.warnings]
    changes, not_checked = plan_workloads(report, list(workloads.values()), without)
    not_checked += [*not_read, *map(describe_not_expanded, not_expanded)]
    if obstacles or stuck:
        not_checked.append("what becomes of the pods that cannot be evicted or moved")
    entries = list(map(_workload_json, changes))
    return {
        "fits": all(each["placeable"] == each["replicas"] and not each["refusals"] for each in entries),
        "complete": not not_checked and not any(each["notChecked"] for each in entries),
        "workloads": entries,
        "without": without,
        "cachesLost": lost,
        "cannotMove": stuck,
        "warnings": list(dict.fromkeys(warnings + obstacles)),
        "notExpanded": list(not_expanded),
        "notChecked": list(dict.fromkeys(not_checked)),
    }


def _workload_json(change: Change) -> Json:
    key, workload = change.key, change.workload
    refusals = list(workload.refusals) if workload else []
    is_helped = not (change.more_nodes.unhelped or refusals or change.is_capped)
    return {
        "name": f"{key.namespace}/{key.name}",
        "kind": key.kind,
        "part": workload.pod_set.part if workload else "",
        "runtime": workload.pod_set.made_by if workload else "",
        "replicas": change.replicas,
        "running": len(change.kept),
        "placeable": change.placeable,
        "moreNodes": change.more_nodes.total if is_helped else None,
        "like": like_json(change.more_nodes),
        "reasons": [{"reason": reason, "nodes": count} for reason, count in change.reasons.most_common()],
        "blockedBy": change.blocked_by,
        "refusals": refusals,
        "notChecked": list(dict.fromkeys(change.not_checked)),
    }
