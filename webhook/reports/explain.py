"""What Berth does to a pod and why, and what each node says to the pod."""

from itertools import groupby
from typing import NamedTuple

from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.pods import Pod
from webhook.cluster.shapes import NodeShapes
from webhook.config.model import Config
from webhook.domain import fit, keys, schemas
from webhook.domain.objects import Json, annotations_of, labels_of, scheduler_message
from webhook.inspection.admitted import Admitted, model_pod
from webhook.inspection.caches import dataset_name
from webhook.inspection.cluster_report import ClusterReport
from webhook.inspection.delivery import OFF
from webhook.inspection.findings import ADVICE
from webhook.inspection.health import dead_node_advice, why_nothing_is_advertised
from webhook.inspection.page import Page
from webhook.inspection.workloads import workload_of
from webhook.planning.filters import BERTHS_TERM, NOT_ADVERTISED, OTHERS_TERM, PodFilter, Rejection, Rule
from webhook.planning.model import ClusterModel, ModelNode
from webhook.planning.objects import ModelPod
from webhook.planning.placing import place_nominated
from webhook.planning.workloads import Workload, replica
from webhook.reports.changes import change_json, describe_change, edits_no_longer_made
from webhook.reports.pinned import pinned_volume
from webhook.reports.plan import plan_workloads
from webhook.reports.reading import show_reading
from webhook.reports.status import why_not_scheduled


class Refused(NamedTuple):
    reason: str
    rule: Rule
    by_berth: bool  # By its filter, or by something that it added to the pod.


def explain(admitted: Admitted, report: ClusterReport) -> Json:
    """A pod that exists is checked as it is stored, since that is what the scheduler reads."""
    exists, verdict, model = admitted.exists, admitted.verdict, report.model
    pod, modelled = model.cache.read_pod(admitted.final), model_pod(model, admitted, admitted.final)
    is_refused = bool(admitted.refusals) and not exists
    workload = None if exists or is_refused else workload_of(model, report.members, admitted)
    if workload:  # A replica that has no volume yet stands for all.
        modelled = replica(model, workload, -1)._replace(uid=modelled.uid, name=modelled.name)
    allowed, refused = ([], {}) if is_refused else _ask_nodes(admitted, modelled, model)
    not_checked = [] if is_refused else [*model.not_modelled(modelled), *admitted.not_checked]
    if is_refused:
        conclusion = "Berth would refuse the pod." if verdict.refusals else "The pod would not be created."
    elif pod.node and not exists:
        conclusion = f"The pod names node {pod.node}, so no scheduler sees it."
    elif pod.node in model.nodes and model.cache.nodes[pod.node].unready:
        conclusion = f"The pod is bound to {pod.node}, which is not ready. {dead_node_advice(pod.node)}"
    elif pod.node:
        conclusion = f"The pod is bound to {pod.node}."
    elif not model.nodes:
        conclusion = "No nodes are known."
    elif report.health.outage and enforced_demand(pod, model.config.placement):
        conclusion = f"The pod has {len(allowed)} node(s) with room, but {report.health.outage}."
    elif exists and (wait := why_not_scheduled(model.cache, pod)):
        conclusion = f"The pod is not scheduled, because {wait}"
    elif not allowed and (pinned := pinned_volume(model, modelled)):
        conclusion = f"{_without_room(admitted, refused)} Its {pinned.detail}. {ADVICE[pinned.kind]}"
    elif allowed:
        conclusion = _with_room(admitted, model, len(allowed), bool(not_checked))
    elif pod.demand.mbps and not model.cache.index(NodeShapes).most_mbps:
        conclusion = f"The pod {'waits' if exists else 'would wait'}, because {fit.NO_BANDWIDTH}."
    elif any(why.reason == NOT_ADVERTISED.message for why in refused):
        conclusion = f"No node advertises bandwidth for the pod. {why_nothing_is_advertised(model.cache)}"
    else:
        conclusion = _without_room(admitted, refused)
    if model.nodes and workload:
        conclusion += _about_replicas(report, workload, conclusion, not_checked)
    why = "done when the pod was created, but not by this config"
    outdated = edits_no_longer_made(admitted.final, verdict.edits, why) if exists else []
    return {
        "pod": pod.title,
        "part": admitted.pod_set.part if admitted.pod_set else "",
        "exists": exists,
        "mutated": pod.admitted if exists else bool(verdict.edits) and not verdict.observed,
        "changes": [change_json(edit) for edit in [*verdict.edits, *outdated] if edit.value != {}],
        "warnings": admitted.warnings,
        "refusals": admitted.refusals,
        "allocation": allocation(admitted.final, model.config, pod),
        "allowed": allowed,
        "refused": [
            {"reason": why.reason, "rule": why.rule, "byBerth": why.by_berth, "nodes": nodes}
            for why, nodes in refused.items()
        ],
        "notChecked": list(dict.fromkeys(not_checked)),
        "conclusion": conclusion,
    }


def allocation(obj: schemas.Pod, config: Config, pod: Pod) -> Json:
    if not pod.demand.mbps:
        return {}
    annotations, unknown = annotations_of(obj), "" if pod.node else None
    shown = [key for key in config.network.result_keys if key != keys.ALLOCATION]
    return {key: annotations.get(key, unknown) for key in shown} | dict(pod.attributes)


def _ask_nodes(admitted: Admitted, pod: ModelPod, model: ClusterModel) -> tuple[list[str], dict[Refused, list[Json]]]:
    allowed: list[str] = []
    refused: dict[Refused, list[Json]] = {}
    with model.trial():
        if pod.node in model.nodes and (itself := model.nodes[pod.node].pods.get(pod.uid)):
            model.remove_pod(itself)
        place_nominated(model, model.pending, before=pod)
        final, as_written = PodFilter(model, pod), PodFilter(model, model_pod(model, admitted, admitted.as_written))
        for node in model.nodes.values():
            if (rejection := final.rejects(node)) is None:
                allowed.append(node.name)
                continue
            rejection, by_berth = _blame(rejection, as_written.rejects(node), final.berth_rejects(node))
            why = Refused(rejection.message, rejection.rule, by_berth)
            refused.setdefault(why, []).append({"name": node.name, "heldBy": _holders(model, final, node, rejection)})
    return allowed, refused


def _blame(found: Rejection, as_written: Rejection | None, filtered: Rejection | None) -> tuple[Rejection, bool]:
    """The reason to show, and whether it is Berth's. The other two are the node's answers to the pod without Berth's
    edits, and from Berth's filter alone."""
    if found.rule is Rule.BERTH or found in (BERTHS_TERM, NOT_ADVERTISED):
        return found, True
    if found.rule not in (Rule.NODE_AFFINITY, Rule.ANTI_AFFINITY):
        return found, False
    if as_written and as_written is not BERTHS_TERM and as_written.rule is not Rule.BERTH:
        # The node was out of reach anyway. A taint is no longer the reason, since Berth has added a toleration.
        return found if as_written.rule is Rule.TAINTS else as_written, False
    cause = ", because of a label that Berth added" if found is OTHERS_TERM else ", as Berth changed it"
    return filtered or found._replace(message=found.message + cause), True


def _holders(model: ClusterModel, pod_filter: PodFilter, node: ModelNode, rejection: Rejection) -> list[str]:
    if (why := rejection.unschedulable) is None:
        return []
    info = pod_filter.node_info(node)
    if why.code == fit.KEPT:
        return sorted(f"pod {hold.title}" for hold in info.holds)
    if why is fit.NO_ROOM:
        held = {f"pod {o.namespace}/{o.name}" for o in info.occupants if o.mbps}
        return sorted(held | {f"pod {allocation.pod}" for allocation in info.inventory.allocations})
    holders = set()
    for worker in info.conflicting_workers(pod_filter.pod.demand.placement) if why in (fit.HELD, fit.OCCUPIED) else ():
        title, pod = f"pod {worker.namespace}/{worker.name}", model.cache.pods.get(worker.uid)
        is_worker = pod and pod.demand.placement
        holders.add(
            f"Dataset {dataset_name(model.cache, pod.namespace, pod.dataset)} ({title})" if pod and is_worker else title
        )
    return sorted(holders)


def _about_replicas(report: ClusterReport, workload: Workload, said: str, not_checked: list[str]) -> str:
    """It adds to `not_checked`."""
    with report.model.trial():
        (change,), _ = plan_workloads(report, [workload])
    not_checked += change.not_checked
    blocked = "".join(f" But {cause.rstrip('.')}." for cause in change.blocked_by if cause not in said)
    if not workload.pod_set.path:
        return blocked
    running = f", of which {len(change.kept)} already run" * bool(change.kept)
    more = " `berth plan` says what the rest need." * bool(change.needs_room)
    return f"{blocked} Of {change.replicas} replicas, {change.placeable} would fit{running}.{more}"


def _with_room(admitted: Admitted, model: ClusterModel, allowed: int, partly_checked: bool) -> str:
    fits = f"The pod fits on {allowed} of {len(model.nodes)} nodes"
    if not admitted.exists:
        return f"{fits}."
    if not (said := scheduler_message(admitted.final)):
        scheduler = model_pod(model, admitted, admitted.final).constraints.scheduler
        return f"{fits}, but no scheduler has tried it. Is {scheduler} running?"
    if fit.REASON_PREFIX in said:
        cause = "Berth refused its last attempt, so room has appeared since, or Berth runs with another config"
    elif partly_checked:
        cause = "the cause is probably a rule that was not checked"
    else:
        cause = "room has appeared since its last attempt, or the scheduler has a rule that Berth does not know"
    return f"{fits}, but is not bound: {cause}. The scheduler says: {said}"


def _without_room(admitted: Admitted, refused: dict[Refused, list[Json]]) -> str:
    waits = "The pod waits" if admitted.exists else "The pod would wait"
    said = scheduler_message(admitted.final)
    quote = f" The scheduler says: {said}" * bool(said)
    ours = {why.reason: len(nodes) for why, nodes in refused.items() if why.by_berth}
    if any(why.rule is Rule.GATES for why in refused):
        return f"{waits} for its scheduling gates to be removed, so the cause is not Berth's."
    if ours:
        nodes = f"the {sum(ours.values())} node(s) that it could otherwise use"
        text = f"{waits} because of Berth, which refuses {nodes}: {'; '.join(ours)}."
        if (
            "anti-affinity" in said
            and keys.APPLIED in annotations_of(admitted.final)
            and keys.DATASET in labels_of(admitted.final)
        ):
            text += " The anti-affinity that the scheduler names includes the terms that Berth adds to workers."
        return text + quote
    if fit.REASON_PREFIX in said:
        return f"{waits}: Berth refused its last attempt, and now no node passes the scheduler's own rules.{quote}"
    return f"{waits}: no node passes the scheduler's own rules, so the cause is not Berth's.{quote}"


def show_explanations(page: Page, results: list[Json]) -> None:
    for result in results:
        page.heading(f"Pod {result['pod']}" + f" ({result.get('part')})" * bool(result.get("part")))
        missed = result["exists"] and not result["mutated"] and result["changes"]
        page.heading("Changes (not made: the pod did not go through the webhook)" if missed else "Changes")
        for (stage, why), changes in groupby(result["changes"], lambda change: (change["stage"], change["why"])):
            page.line(f"  {stage}: {why}", "cyan")
            for change in changes:
                page.line(f"    {describe_change(change)}")
        if not result["changes"]:
            page.line("  none")
        for warning in result["warnings"]:
            page.line(f"  warning: {warning}", "yellow")
        for refusal in result["refusals"]:
            page.line(f"  refused: {refusal}", "red")
        if result["allocation"]:
            page.heading("Network allocation")
            for key, value in result["allocation"].items():
                page.line(f"  {key}: {'unknown until bind' if value is None else value or '-'}")
        if "bandwidth" in result:
            _show_bandwidth(page, result["bandwidth"])
        if "reading" in result:
            show_reading(page, result["reading"])
        _show_nodes(page, result)
        page.not_checked(result["notChecked"], "  ")
        page.heading(result["conclusion"])


def _show_nodes(page: Page, result: Json) -> None:
    if result["allowed"] or result["refused"]:
        page.heading("Nodes")
        page.line(f"  {len(result['allowed'])} allowed: {page.joined(result['allowed']) or '-'}", "green")
    for group in result["refused"]:
        page.line(
            f"  {len(group['nodes'])} refused by {'Berth' if group['byBerth'] else 'the scheduler'}: {group['reason']}",
            "red",
        )
        if not any(node["heldBy"] for node in group["nodes"]):
            page.line(f"    {page.joined([node['name'] for node in group['nodes']])}")
            continue
        for node in page.few(group["nodes"]):
            page.line(f"    {node['name']}  {page.joined(node['heldBy'], 3)}".rstrip())
        page.rest(group["nodes"])


def _show_bandwidth(page: Page, found: Json) -> None:
    if not found["requestedMbps"] and found["reason"] == OFF:
        return
    page.heading("Bandwidth")
    if not found["enforced"]:
        page.line(
            f"  {found['guaranteedMbps']:g} of {found['requestedMbps']} Mbps are guaranteed: {found['reason']}",
            "yellow",
        )
    elif found["requestedMbps"]:
        more = "and it is capped there" if found["capped"] else f"and it borrows what is idle as {found['level']}"
        page.line(f"  {found['requestedMbps']} Mbps are guaranteed on {found['nic']}, {more}", "green")
    else:
        page.line(f"  It requests none, and shares what is unsold or idle as {found['level']}")
    requested, receiving = found["requestedMbps"], found["receiving"]
    if requested and receiving["enforced"]:
        page.line(f"  It can {'also ' * found['enforced']}receive {requested} Mbps", "green")
    elif requested and receiving["reason"] != found["reason"]:
        guaranteed = f"{receiving['guaranteedMbps']:g} of {requested} Mbps are guaranteed"
        page.line(f"  For receiving, {guaranteed}: {receiving['reason']}", "yellow")
