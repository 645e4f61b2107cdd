"""Whether workloads would fit, perhaps without some of the nodes."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from webhook.domain import keys
from webhook.domain.datasets import CACHE_PREFIX, node_label
from webhook.planning.changes import Change, applying, draining
from webhook.planning.filters import PodFilter
from webhook.planning.growth import Growth
from webhook.planning.model import ClusterModel
from webhook.planning.objects import ModelPod
from webhook.planning.order import fits_in_any_order
from webhook.planning.placing import Placer, by_shape, place_nominated, place_pending
from webhook.planning.rollouts import Controllers
from webhook.planning.workloads import Workload

_ORDER = (
    "other orders of arrival, and the scheduler's choice of nodes: pods were placed by priority, and then as listed"
)


class Plan(NamedTuple):
    changes: list[Change]  # One for each workload, and then for each other one that has pods on the drained nodes.
    not_checked: list[str]


def plan(model: ClusterModel, workloads: Sequence[Workload], without: Collection[str] = (), outage: str = "") -> Plan:
    """It leaves the model changed. `outage` says why no worker or bandwidth pod can be created now, if that is so."""
    growth = Growth(model)  # First, so that it can suggest a drained node's like.
    controllers = Controllers(model, outage)
    given = {pod.uid for workload in workloads for pod in workload.existing}
    displaced = [pod for name in without for pod in model.nodes[name].pods.values() if pod.uid not in given]
    for name in without:
        model.drain(model.nodes[name])
    changes = [applying(model, workload) for workload in workloads] + draining(model, displaced)
    for pod in (pod for change in changes for pod in change.gone):
        controllers.delete(pod)
    pending = [pod for pod in model.pending if pod.uid not in given]
    nominated = [pod for pod in pending if pod.nominated in model.nodes and pod.uid not in model.cache.reserved_nodes]
    has_won_a_node = {pod.uid for pod in nominated}
    place_pending(model, [pod for pod in pending if pod.uid not in has_won_a_node])

    before_placing = model.checkpoint()
    _place(model, changes, controllers, nominated)
    all_fit = not any(change.left for change in changes)
    for change in changes:
        change.not_checked += _not_modelled(model, change)
    for change in changes:
        if change.needs_room:
            change.more_nodes = growth.make_room(change.needs_room)
    if all_fit:
        model.roll_back(before_placing)
    not_checked = [] if _is_sure(model, changes, controllers, nominated, all_fit) else [_ORDER]
    if _frees_room_for(model, changes, [pod for pod in pending if pod.failed_before]):
        not_checked.append("whether pods that are waiting already take the room that is freed")
    return Plan(changes, not_checked)


def _place(model: ClusterModel, changes: list[Change], controllers: Controllers, nominated: list[ModelPod]) -> None:
    placer, wanted_labels = Placer(model), {key for change in changes for key in _cache_labels(change)}
    active = [change for change in changes if change.new]
    # A pod that requires a Dataset's cache waits for its workers, whatever its priority.
    for change in sorted(active, key=lambda each: (any(_cache_labels(each)), -each.new[0].priority, not each.rolled)):
        place_nominated(model, nominated, before=change.new[0])
        controllers.carry_out(change, placer)
        if (label := _label_written_for(model, change)) in wanted_labels:
            uids = {pod.uid for pod in change.new}
            for node in (node for node in model.nodes.values() if not uids.isdisjoint(node.pods)):
                model.label_node(node, str(label), "true")
            for other in (other for other in active if label in _cache_labels(other)):
                other.not_checked.append("which nodes the Dataset's new workers get, since it must run beside them")


def _cache_labels(change: Change) -> Iterator[str]:
    terms = change.new[0].constraints.selection.terms if change.new else None
    return (key for term in terms or () for _, key, _, _ in term if key.startswith(CACHE_PREFIX))


def _label_written_for(model: ClusterModel, change: Change) -> str | None:
    """The label that Fluid puts on the nodes of a runtime's workers."""
    if change.workload is None or change.workload.pod_set.made_by in ("", "ThinRuntime"):
        return None
    dataset = model.cache.datasets_by_id.get((change.key.namespace, change.new[0].labels[keys.DATASET]))
    return node_label(CACHE_PREFIX, dataset.id, dataset.uid) if dataset else None


def _not_modelled(model: ClusterModel, change: Change) -> Iterator[str]:
    if not change.new:
        return
    first, pod_filter = change.new[0], PodFilter(model, change.new[0])
    for pod in {(pod.constraints.scheduler, pod.claims, pod.new_claims): pod for pod in change.new}.values():
        yield from model.not_modelled(pod)
    for quota in model.objects.quotas.get(first.namespace, {}).values():
        yield from quota.not_modelled
        if change.workload and change.workload.pod_set.made_by and not change.kept and not quota.scopes.requirements:
            yield f"what the runtime's other pods take of the ResourceQuota {quota.name}"
    if len(pod_filter.topology_keys) > 1:
        yield "the order in which the scheduler fills overlapping topology domains"
    if (
        len(change.new) > 1
        and change.workload
        and any(name for name, _ in pod_filter.unbound_claims if name and name[1] in change.workload.template.claims)
    ):
        yield "which volume the replicas' common PersistentVolumeClaim gets"
    if change.needs_room:
        pods = model.objects.pods.values()
        if any(pod.priority < change.needs_room[0].priority for pod in pods):
            yield "preemption of pods with a lower priority"
        if any(pod.terminating and pod.node in model.nodes and pod.uid in model.nodes[pod.node].pods for pod in pods):
            yield "the room that terminating pods will free"


def _is_sure(
    model: ClusterModel, changes: list[Change], controllers: Controllers, nominated: list[ModelPod], all_fit: bool
) -> bool:
    """Whether the counts hold in any order. If all fit, the model must be as it was before the new pods."""
    active = [change for change in changes if change.new]
    scaled_away = [pod for change in changes for pod in change.scaled_away]
    if not active:
        return True
    # The rollout of one workload has its own note about order.
    if len(active) == 1 and not scaled_away and (active[0].rolled or len(by_shape(model, active[0].new)) == 1):
        return True
    if not all_fit:
        return len(active) == 1 and not scaled_away and all(pod.nominated for pod in active[0].new)
    # Another workload can take the part of a quota that a rollout needs for its surge, at its start or at its end.
    rolled, surge = [pod for each in active for pod in each.rolled], [pod for each in active for pod in _surge(each)]
    new = [pod for each in active for pod in each.new]
    added = [pod for each in active for pod in each.new[len(each.rolled) :]]
    if surge and not (controllers.quotas_allow(added + surge) and controllers.quotas_allow(new + surge, rolled)):
        return False
    with model.trial():
        for pod in scaled_away:
            model.add_pod(pod, model.nodes[pod.node], pod.nic)
        for pod in rolled:
            model.remove_pod(pod)
        place_nominated(
            model, nominated, before=min((change.new[0] for change in active), key=lambda pod: pod.priority)
        )
        groups = [group for change in active for group in by_shape(model, change.new + _surge(change))]
        return fits_in_any_order(model, groups)


def _surge(change: Change) -> list[ModelPod]:
    """The pods beyond its replicas that a rollout cannot do without."""
    if not (change.workload and change.rolled):
        return []
    rollout = change.workload.pod_set.rollout
    count = len(change.rolled) if rollout.all_first else int(rollout.pods_to_keep(change.replicas) >= change.replicas)
    return [pod._replace(uid=f"{pod.uid} surge") for pod in change.new[len(change.new) - count :]]


def _frees_room_for(model: ClusterModel, changes: list[Change], waiting: list[ModelPod]) -> bool:
    if not waiting or not any(change.new for change in changes):
        return False
    with model.trial():
        for pod in (pod for change in changes for pod in change.rolled):
            if pod.uid in model.nodes[pod.node].pods:
                model.remove_pod(pod)
        freed = {pod.node for change in changes for pod in (*change.gone, *change.rolled)} & model.nodes.keys()
        return any(not group.filter.rejects(model.nodes[name]) for group in by_shape(model, waiting) for name in freed)
