"""The result of `berth plan`."""

from collections.abc import Sequence

from webhook.cluster.reader import ClusterReader
from webhook.domain.errors import BadInput, quoted, suggestion
from webhook.domain.objects import Json, dig
from webhook.domain.selectors import parse_selector
from webhook.inspection.admitted import Admitted
from webhook.inspection.caches import caches_lost, show_caches_lost
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.health import why_nothing_is_advertised
from webhook.inspection.page import Page
from webhook.inspection.workloads import check_total, workload_of
from webhook.planning.changes import Change
from webhook.planning.filters import NOT_ADVERTISED
from webhook.planning.growth import describe_like, like_json
from webhook.planning.model import ClusterModel
from webhook.planning.planner import Plan, plan
from webhook.planning.workloads import Workload
from webhook.reports import drain
from webhook.workloads.reader import describe_not_expanded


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
    leaving = [pod for name in without for pod in model.nodes[name].pods.values()]
    lost = caches_lost(model, leaving, list(drain.waiting_workers(model, without)))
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


def show_plan(page: Page, result: Json) -> None:
    if result["without"]:
        page.line(f"Without {len(result['without'])} node(s): {page.joined(result['without'])}")
    workloads = sorted(result["workloads"], key=lambda each: each["placeable"] == each["replicas"])
    for workload in page.few(workloads, 40):
        _show_workload(page, workload)
    page.rest(workloads, 40)
    show_caches_lost(page, result["cachesLost"])
    stuck = [f"{each['pod']} on {each['node']}: {each['reason']}" for each in result["cannotMove"]]
    page.section(f"Workers that cannot move: {len(stuck)}", stuck, "red")
    page.line()
    for warning in page.few(result["warnings"]):
        page.line(f"warning: {warning}", "yellow")
    page.rest(result["warnings"])
    page.line(*_verdict(page, result))


def _verdict(page: Page, result: Json) -> tuple[str, str]:
    items = list(
        dict.fromkeys([*result["notChecked"], *(text for each in result["workloads"] for text in each["notChecked"])])
    )
    shown = page.few(items)
    left_out = f" Not checked: {'; '.join(shown)}" + f"; and {len(items) - len(shown)} more" * (shown != items) + "."
    if not result["fits"]:
        return "Not everything fits." + left_out * bool(items), "bold red"
    return (f"What was checked fits.{left_out}", "bold yellow") if items else ("Everything fits.", "bold green")


def _show_workload(page: Page, workload: Json) -> None:
    running = f" ({workload['running']} already run)" * bool(workload["running"])
    which = f", {workload['part']}" * bool(workload["part"]) + f", from its {workload['runtime']}" * bool(
        workload["runtime"]
    )
    page.heading(
        f"{workload['kind']} {workload['name']}{which}: {workload['placeable']} of {workload['replicas']} fit{running}"
    )
    for refusal in workload["refusals"]:
        page.line(f"  refused: {refusal}", "red")
    if workload["placeable"] < workload["replicas"] and not workload["refusals"]:
        page.line("  What stops the rest:")
        for cause in workload["blockedBy"]:
            page.line(f"    {cause}", "red")
        for each in page.few(workload["reasons"]):
            page.line(f"    {each['nodes']} node(s): {each['reason']}", "red")
        page.rest(workload["reasons"])
        if workload["moreNodes"] is None:
            page.line("  More nodes like the existing ones would not make all of them fit.", "cyan")
        elif workload["moreNodes"]:
            page.line(f"  More nodes needed: {describe_like(workload['like'])}", "cyan")
        else:
            page.line("  They would fit on the nodes that the other workloads need.", "cyan")
    page.not_checked(workload["notChecked"], "  ")
