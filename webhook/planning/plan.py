"""Whether workloads would fit, perhaps without some of the nodes."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from webhook.domain.datasets import Placement
from webhook.planning.filters import PodFilter
from webhook.planning.growth import NO_MORE_NODES, Growth, MoreNodes
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod
from webhook.planning.placing import Placer, place_nominated, place_pending
from webhook.planning.workloads import Workload, is_replaced, replicas_to_create

Key = tuple[str, str, str]  # A workload's namespace, kind and name.


@dataclass
class Outcome:
    key: Key
    replicas: int
    running: int  # Replicas that stay where they are.
    new: list[ModelPod]  # The rest.
    left: list[ModelPod] = field(default_factory=list)  # Those of them that found no node.
    reasons: Counter[str] = field(default_factory=Counter)
    more_nodes: MoreNodes = NO_MORE_NODES
    not_checked: list[str] = field(default_factory=list)
    refusals: Sequence[str] = ()

    @property
    def placeable(self) -> int:
        return self.running if self.refusals else self.replicas - len(self.left)


def _key(pod: ModelPod) -> Key:
    return pod.namespace, *pod.workload


def plan(model: ClusterModel, workloads: Sequence[Workload], without: Collection[str] = ()) -> list[Outcome]:
    """One outcome for each workload, and then for each other workload that has pods on the nodes in `without`."""
    growth = Growth(model)  # Before any node is removed, so that it can suggest their like.
    existing: dict[Key, list[ModelPod]] = {}
    for node in model.nodes.values():
        for pod in node.pods.values():
            existing.setdefault(_key(pod), []).append(pod)
    displaced = [pod for name in without for pod in model.nodes[name].pods.values()]
    for name in without:
        model.remove_node(model.nodes[name])
    given = {workload.key for workload in workloads}
    outcomes = [_difference(model, workload, existing.get(workload.key, [])) for workload in workloads]
    outcomes += _displaced(model, [pod for pod in displaced if _key(pod) not in given])
    nominated, other_pending = [], []
    for pod in model.pending:
        if _key(pod) in given:
            model.remove_pending_pod(pod)  # One of the workload's new replicas stands for it.
        elif pod.nominated in model.nodes and pod.uid not in model.cache.reserved_nodes:
            nominated.append(pod)
        else:
            other_pending.append(pod)
    place_pending(model, other_pending)

    placer = Placer(model)
    lowest = min((pod.priority for pods in existing.values() for pod in pods), default=0)
    reasons: dict[Hashable, Counter[str]] = {}
    for outcome in sorted(outcomes, key=lambda each: -each.new[0].priority if each.new else 0):
        if outcome.new:
            place_nominated(model, nominated, before=outcome.new[0])
        outcome.left = placer.place(outcome.new)
        outcome.not_checked += [what for pod in outcome.new[:1] + outcome.new[-1:] for what in model.not_modelled(pod)]
        if placer.depends_on_first_choice:
            outcome.not_checked.append("where the scheduler puts the first replica; the count is for its worst choice")
        if placer.depends_on_order:
            outcome.not_checked.append("whether another replica takes the node of one that has a volume there")
        if outcome.left:
            pod_filter = PodFilter(model, outcome.left[0])
            outcome.reasons = reasons[pod_filter.shape] = reasons.get(pod_filter.shape) or pod_filter.reasons()
            outcome.not_checked += ["preemption of pods with a lower priority"] * (outcome.left[0].priority > lowest)
        if outcome.new and len(PodFilter(model, outcome.new[0]).topology_keys) > 1:
            outcome.not_checked.append("the order in which the scheduler fills overlapping topology domains")
    for outcome in outcomes:
        if outcome.left:
            outcome.more_nodes = growth.make_room(outcome.left)
    return outcomes


def _difference(model: ClusterModel, workload: Workload, existing: list[ModelPod]) -> Outcome:
    """Remove the workload's pods that applying it would replace or scale away."""
    existing = [pod for pod in existing if not pod.terminating]
    pending = sum(_key(pod) == workload.key for pod in model.pending)
    wanted = replicas_to_create(model, workload, len(existing) + pending)
    running = [pod for pod in existing if pod.node in model.nodes]
    kept = [pod for pod in running if not is_replaced(model, pod, workload.template)]
    if workload.names_its_pods:
        staying = {pod.name for pod in kept} & {pod.name for pod in wanted}
        kept, new = [pod for pod in kept if pod.name in staying], [pod for pod in wanted if pod.name not in staying]
    elif workload.kind == "DaemonSet":
        served = {pod.node for pod in kept} & {pod.nominated for pod in wanted}
        kept, new = [pod for pod in kept if pod.node in served], [pod for pod in wanted if pod.nominated not in served]
    else:
        kept, new = kept[: len(wanted)], wanted[len(kept) :]
    if workload.refusals:
        return Outcome(workload.key, len(wanted), len(kept), [], refusals=workload.refusals)
    uids = {pod.uid for pod in kept}
    for pod in running:
        if pod.uid not in uids:
            model.remove_pod(pod)
    outcome = Outcome(workload.key, len(wanted), len(kept), new)
    if new and workload.kind == "Deployment" and len(kept) < min(len(running), len(wanted)):
        outcome.not_checked.append("room for the extra pods of a rolling update (maxSurge)")
    return outcome


def _displaced(model: ClusterModel, pods: list[ModelPod]) -> list[Outcome]:
    by_workload: dict[Key, list[ModelPod]] = {}
    for pod in sorted(pods, key=lambda pod: (pod.demand.placement is not Placement.EXCLUSIVE, pod.title)):
        if not pod.tied_to_node and not pod.terminating:
            by_workload.setdefault(_key(pod), []).append(pod)
    return [Outcome(key, len(members), 0, members) for key, members in by_workload.items()]
