"""What applying a workload, or draining nodes, would create and delete."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from webhook.domain.datasets import Placement
from webhook.domain.objects import Json, dig
from webhook.planning.growth import NO_MORE_NODES, MoreNodes
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod
from webhook.planning.owners import WorkloadKey
from webhook.planning.resizing import as_created
from webhook.planning.workloads import Workload, asks_for_more, pinned, replicas_to_create


@dataclass
class Change:
    key: WorkloadKey
    workload: Workload | None  # None for the pods of drained nodes.
    replicas: int
    kept: list[ModelPod]  # Replicas that stay where they are.
    new: list[ModelPod]  # The rest, in the order of their creation.
    gone: list[ModelPod] = field(default_factory=list)  # Pods that are deleted at once.
    rolled: list[ModelPod] = field(default_factory=list)  # Pods that are deleted one by one, as new ones run.
    scaled_away: list[ModelPod] = field(
        default_factory=list
    )  # Those of `gone` for which others could have been picked.
    # What the plan finds:
    left: list[ModelPod] = field(default_factory=list)  # New pods that would not run.
    needs_room: list[ModelPod] = field(default_factory=list)  # Those of them that more nodes might help.
    reasons: Counter[str] = field(default_factory=Counter)  # What the nodes say to the first of those.
    blocked_by: list[str] = field(default_factory=list)  # Causes that are no node's.
    is_capped: bool = False  # Some pods would not even be created.
    more_nodes: MoreNodes = NO_MORE_NODES
    not_checked: list[str] = field(default_factory=list)

    @property
    def placeable(self) -> int:
        return len(self.kept) + len(self.new) - len(self.left)


def applying(model: ClusterModel, workload: Workload) -> Change:
    """Drained nodes must have been removed from the model."""
    pod_set, rollout = workload.pod_set, workload.pod_set.rollout
    counted = sum(not pod.terminating or model.owners.replaces_once_gone(pod) for pod in workload.existing)
    wanted = replicas_to_create(model, workload, counted)
    running = [pod for pod in workload.existing if pod.node in model.nodes and not pod.terminating]
    replaced = {
        pod.uid
        for pod in running
        if pod.uid in workload.outdated
        or asks_for_more(model, workload.template, as_created(pod, model.owners.controller(pod)))
    }
    if pod_set.on_every_node:
        by_node = {pod.node: pod for pod in running}
        pairs = [(by_node.get(pod.nominated), pod) for pod in wanted]
    elif pod_set.has_ordinals or not pod_set.path:
        by_name = {pod.name: pod for pod in running}
        pairs = [(by_name.get(pod.name), pod) for pod in wanted]
    else:
        running.sort(key=lambda pod: pod.uid in replaced)
        pairs = [(running[index] if index < len(running) else None, pod) for index, pod in enumerate(wanted)]
    kept = [old for old, _ in pairs if old and old.uid not in replaced]
    change = Change(workload.key, workload, len(wanted), kept, [], not_checked=list(workload.not_checked))
    if workload.refusals:
        return change
    # A StatefulSet first adds its missing pods, and then replaces the others from the highest ordinal down.
    updates = [(old, new) for old, new in reversed(pairs) if old and old.uid in replaced]
    change.new = [new for old, new in pairs if old is None] + [new for _, new in updates]
    if rollout.all_first or rollout.pods_to_keep(len(wanted)) > 0:
        change.rolled = [old for old, _ in updates]
    staying = {pod.uid for pod in (*kept, *change.rolled)}
    change.gone = [pod for pod in workload.existing if pod.uid not in staying]
    if 0 < len(wanted) < len(running) and not (pod_set.has_ordinals or pod_set.on_every_node):
        change.scaled_away = running[len(wanted) :]
    if updates and rollout.not_checked:
        change.not_checked.append(rollout.not_checked)
    if dead := sum(model.cache.nodes[pod.node].unready for pod in kept):
        change.not_checked.append(f"what becomes of its {dead} pod(s) on nodes that are not ready")
    return change


def draining(model: ClusterModel, pods: Iterable[ModelPod]) -> list[Change]:
    """One change for each workload whose pods would have to run elsewhere."""
    changes: dict[WorkloadKey, Change] = {}
    for pod in sorted(pods, key=lambda pod: (pod.demand.placement is not Placement.EXCLUSIVE, pod.title)):
        if pod.tied_to_node or (pod.terminating and not model.owners.replaces_once_gone(pod)):
            continue
        chain = model.owners.chain(pod) or [WorkloadKey(pod.namespace, "", "Pod", pod.name)]
        key = chain[1] if chain[0].kind == "ReplicaSet" and len(chain) > 1 else chain[0]
        change = changes.setdefault(key, Change(key, None, 0, [], []))
        change.replicas += 1
        change.gone.append(pod)
        change.new.append(replacement_of(model, pod))
        change.not_checked += _why_it_may_differ(pod, model.owners.controller(pod))
    return list(changes.values())


def _why_it_may_differ(pod: ModelPod, controller: Json | None) -> Iterator[str]:
    if pod.controller and pod.may_be_resized and not dig(controller, "spec", "template"):
        yield "the size of the replacements, since a pod may have been resized and its template is not known"
    latest, own = dig(controller, "status", "updateRevision"), pod.labels.get("controller-revision-hash")
    if latest and own and not str(latest).endswith(own):
        yield "what has changed in its template, other than sizes, since its pods were created"


def replacement_of(model: ClusterModel, pod: ModelPod) -> ModelPod:
    pod = as_created(pod._replace(terminating=False), model.owners.controller(pod))
    named = dig(model.owners.controller(pod), "spec", "template", "spec", "nodeName")
    return pinned(pod, named) if named and isinstance(named, str) else pod
