"""Why a pod must not be evicted: it would not come back, or moving it would not help."""

from collections.abc import Iterable
from typing import NamedTuple

from webhook.domain import keys
from webhook.domain.caps import CROSS_NAMESPACE
from webhook.domain.node_selection import Taint
from webhook.domain.objects import Json, dig, group_of
from webhook.planning.accounts import Accounts
from webhook.planning.filters import PodFilter
from webhook.planning.model import NO_ALLOCATABLE, ClusterModel
from webhook.planning.objects import ModelPod
from webhook.returning.ordinals import wants_ordinal

_REPAIR_TAINT = Taint(keys.REPAIR, "", "NoSchedule")
_RECREATE_PODS = {
    ("", "ReplicationController"),
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("apps.kruise.io", "CloneSet"),
    ("apps.kruise.io", "StatefulSet"),
    ("workload.fluid.io", "AdvancedStatefulSet"),
}
_BY_HAND = "Move it yourself, at a time when it can be lost."
AGAIN = "Run the repair again once that has changed."


class Obstacle(NamedTuple):
    reason: str
    remedy: str


def of_its_kind(pod: ModelPod) -> Obstacle | None:
    if (controller := pod.controller) is None:
        return Obstacle("it has no controller, so nothing would recreate it", _BY_HAND)
    if pod.tied_to_node:
        reason = f"its controller is a {controller.kind}, which would recreate it on the same node"
        return Obstacle(reason, "Change the nodes that its controller selects.")
    if controller.kind == "Job":
        return Obstacle("it belongs to a Job, which may count the eviction as a failure", "Let it finish.")
    if (group_of(controller.api_version), controller.kind) not in _RECREATE_PODS:
        return Obstacle(f"its controller is a {controller.kind}, which is not known to recreate pods", _BY_HAND)
    return None


def of_its_controller(pod: ModelPod, controller: Json, siblings: Iterable[ModelPod]) -> Obstacle | None:
    """`siblings` are all of the controller's pods."""
    active = {each.name: each for each in siblings if not each.terminating}
    replicas, has_ordinals = dig(controller, "spec", "replicas"), controller["kind"].endswith("StatefulSet")
    is_wanted = (
        wants_ordinal(controller, pod.name)
        if has_ordinals
        else not isinstance(replicas, int) or len(active) <= replicas
    )
    if dig(controller, "metadata", "deletionTimestamp") or not is_wanted:
        return Obstacle("its controller is being deleted or scaled down, so it would not recreate it", AGAIN)
    if dig(controller, "spec", "template", "spec", "nodeName"):
        return Obstacle("its template has nodeName, so it cannot be scheduled elsewhere", "Remove nodeName there.")
    if has_ordinals and (name := unready_predecessor(pod, controller, active.values())):
        reason = f"its StatefulSet is OrderedReady, and would not recreate it while {name} is not ready"
        return Obstacle(reason, f"Run the repair again once {name} is ready.")
    return None


def unready_predecessor(pod: ModelPod, controller: Json, siblings: Iterable[ModelPod]) -> str | None:
    stem, _, ordinal = pod.name.rpartition("-")
    if dig(controller, "spec", "podManagementPolicy") == "Parallel" or not ordinal.isdecimal():
        return None
    ready, first = (
        {each.name for each in siblings if each.ready and not each.terminating},
        dig(controller, "spec", "ordinals", "start"),
    )
    names = (f"{stem}-{number}" for number in range(first if isinstance(first, int) else 0, int(ordinal)))
    return next((name for name in names if name not in ready and wants_ordinal(controller, name)), None)


def of_its_rules(model: ClusterModel, pod: ModelPod, replacement: ModelPod) -> Obstacle | None:
    unknown = [each for each in model.not_modelled(replacement) if each != NO_ALLOCATABLE]
    if any(spread.honours_taints for spread in replacement.constraints.spread):
        unknown.append("how the repair's taint changes a spread with nodeTaintsPolicy Honor")
    if unknown:
        return Obstacle(f"its replacement might find no node, since Berth cannot check: {'; '.join(unknown)}", _BY_HAND)
    if replacement.constraints.selection.untolerated((_REPAIR_TAINT,)) is None:
        with model.trial():
            model.remove_pod(pod)
            pod_filter, source = PodFilter(model, replacement, assume_enforced=True), model.nodes[pod.node]
            if pod_filter.rejects(source) is None and pod_filter.place(replacement, source).nic == pod.nic:
                reason = f"its replacement tolerates the taint {keys.REPAIR}, and could come straight back"
                return Obstacle(reason, "Give its template a narrower toleration.")
    return None


def of_quota(refusal: str | None) -> Obstacle | None:
    return Obstacle(f"its replacement would not be created: {refusal}", "Raise the quota.") if refusal else None


class Obstacles:
    """What the model shows. Before it evicts, `repair --apply` asks the API server as well."""

    def __init__(self, model: ClusterModel) -> None:
        self._model, self._accounts = model, Accounts(model)
        self._siblings: dict[object, list[ModelPod]] = {}
        for pod in (*(pod for node in model.nodes.values() for pod in node.pods.values()), *model.pending):
            self._siblings.setdefault((pod.namespace, pod.controller), []).append(pod)

    def of(self, pod: ModelPod) -> Obstacle | None:
        model = self._model
        if obstacle := of_its_kind(pod):
            return obstacle
        controller, siblings = model.owners.controller(pod), self._siblings[pod.namespace, pod.controller]
        if controller and (obstacle := of_its_controller(pod, controller, siblings)):
            return obstacle
        if cause := model.objects.blocking_budget(pod):
            return Obstacle(cause, "Run the repair again when the budget allows it.")
        return of_its_rules(model, pod, pod) or of_quota(self._quota_refusal(pod))

    def _quota_refusal(self, pod: ModelPod) -> str | None:
        if pod.namespace not in self._model.objects.quotas:
            return None
        usage = pod.constraints.usage
        if pod.demand.placement and self._model.config.placement.cross_namespace:  # Even if it is older than Berth.
            usage = usage._replace(scopes=usage.scopes | {(CROSS_NAMESPACE, "")})
        with self._model.trial():
            self._accounts.delete(pod)
            return self._accounts.create(pod._replace(constraints=pod.constraints._replace(usage=usage)))
