"""What the model needs of a cluster's objects. Only the commands collect this, since it covers every pod."""

import sys
from typing import NamedTuple

from webhook.domain import keys, schemas
from webhook.domain.fit import Demand, Occupant
from webhook.domain.node_selection import NodeSelection
from webhook.domain.objects import (
    Json,
    ReadOnlyJson,
    controller_of,
    dig,
    is_finished,
    is_ready,
    labels_of,
    pod_uid,
    scheduler_message,
)
from webhook.domain.resources import read_allocatable
from webhook.domain.selectors import LabelSelector, read_selector
from webhook.planning.constraints import Constraints, read_constraints
from webhook.planning.quotas import Quota, read_quota
from webhook.planning.schemas import Selector
from webhook.planning.volumes import Claim, Storage, name_of
from webhook.workloads.fields import count, text


class Controller(NamedTuple):
    api_version: str
    kind: str
    name: str

    @classmethod
    def named_by(cls, reference: ReadOnlyJson) -> "Controller":
        return cls(*(sys.intern(str(reference.get(key))) for key in ("apiVersion", "kind", "name")))


class ModelPod(NamedTuple):
    uid: str
    namespace: str
    name: str
    labels: dict[str, str]
    constraints: Constraints
    claims: tuple[str, ...] = ()  # The names of its PersistentVolumeClaims.
    controller: Controller | None = None
    priority: int = 0
    created: str = ""
    node: str = ""
    nominated: str = ""
    terminating: bool = False
    failed_before: bool = False  # A scheduler has tried it, and failed.
    demand: Demand = Demand()
    nic: str = ""
    dataset_selection: NodeSelection | None = None  # Node affinity that its replacement would get from its Dataset.
    started: bool = True  # Its phase is not Pending.
    ready: bool = True
    images: tuple[str, ...] = ()
    may_be_resized: bool = False  # Its spec has changed since it was created.
    new_claims: tuple[Claim, ...] = ()  # The PVCs that its StatefulSet would create with it.

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def tied_to_node(self) -> bool:
        """A DaemonSet's pod, or a static one."""
        return self.controller is not None and self.controller.kind in ("DaemonSet", "Node")

    def occupant(self) -> Occupant:
        demand = self.demand
        return Occupant(
            self.uid, "", self.namespace, self.name, demand.placement, demand.mbps, self.nic, demand.declared
        )


def read_model_pod(obj: schemas.Pod) -> ModelPod:
    """Raises BadInput. The demand is left empty, since it depends on the config and the Datasets."""
    meta: ReadOnlyJson = obj.get("metadata") or {}
    spec = obj.get("spec") or {}
    namespace = sys.intern(meta.get("namespace") or "default")
    owner, phase = controller_of(obj), dig(obj, "status", "phase")
    claims = (dig(volume, "persistentVolumeClaim", "claimName") for volume in spec.get("volumes") or ())
    return ModelPod(
        uid=pod_uid(meta),
        namespace=namespace,
        name=meta.get("name") or "",
        labels={sys.intern(key): sys.intern(value or "") for key, value in labels_of(obj).items()},
        constraints=read_constraints(obj, namespace),
        claims=tuple(filter(None, claims)),
        controller=Controller.named_by(owner) if owner else None,
        priority=spec.get("priority") or 0,
        created=str(meta.get("creationTimestamp") or ""),
        node=sys.intern(spec.get("nodeName") or ""),
        nominated=dig(obj, "status", "nominatedNodeName") or "",
        terminating=bool(meta.get("deletionTimestamp")),
        failed_before=not spec.get("nodeName") and bool(scheduler_message(obj)),
        started=phase != "Pending",
        ready=phase is None or is_ready(obj),  # A pod that is written by hand has no status.
        may_be_resized=meta.get("generation") not in (None, 0, 1),
        images=tuple(sys.intern(each.get("image") or "") for each in spec.get("containers") or ()),
    )


class Budget(NamedTuple):
    name: str
    selector: LabelSelector | None
    disruptions_allowed: int
    lets_unready_go: bool


class ClusterObjects:
    """Each `add_` method raises BadInput."""

    def __init__(self) -> None:
        self.pods: dict[str, ModelPod] = {}  # By UID.
        self.allocatable: dict[str, dict[str, int]] = {}  # By node. A hand-written node may state none.
        self.storage = Storage()
        self.quotas: dict[str, dict[str, Quota]] = {}  # By namespace, then name.
        self.device_resources: set[str] | None = set()  # Extended resources that DRA provides. None if that is unknown.
        self.budgets: dict[str, dict[str, Budget]] = {}  # By namespace, then name.

    def add_pod(self, obj: Json) -> None:
        if not is_finished(obj):
            pod = read_model_pod(schemas.parse(schemas.Pod, obj))
            self.pods[pod.uid] = pod

    def add_node(self, obj: Json) -> None:
        if stated := dig(obj, "status", "allocatable") or dig(obj, "status", "capacity"):
            quantities = schemas.parse(dict[str, object], stated, "status.allocatable")
            self.allocatable[obj["metadata"]["name"]] = read_allocatable(quantities)

    def add_quota(self, obj: Json) -> None:
        namespace, name = name_of(obj)
        self.quotas.setdefault(namespace, {})[name] = read_quota(obj)

    def add_device_class(self, obj: Json) -> None:
        if self.device_resources is not None:
            self.device_resources.add(str(dig(obj, "spec", "extendedResourceName")))

    def may_come_from_dra(self, resource: str) -> bool:
        """Whether a node could provide the resource although its allocatable lacks it."""
        if "/" not in resource or resource == keys.BANDWIDTH:
            return False
        known = self.device_resources
        return known is None or resource in known or resource.startswith("deviceclass.resource.kubernetes.io/")

    def add_budget(self, obj: Json) -> None:
        namespace, name = name_of(obj)
        selector = dig(obj, "spec", "selector")
        selector = None if selector is None else schemas.parse(Selector, selector, "spec.selector")
        allowed = schemas.parse(int, dig(obj, "status", "disruptionsAllowed") or 0, "status.disruptionsAllowed")
        healthy, desired = (count(obj, "status", field, default=0) for field in ("currentHealthy", "desiredHealthy"))
        lets_unready_go = text(obj, "spec", "unhealthyPodEvictionPolicy") == "AlwaysAllow" or healthy >= desired > 0
        self.budgets.setdefault(namespace, {})[name] = Budget(name, read_selector(selector), allowed, lets_unready_go)

    def blocking_budget(self, pod: ModelPod) -> str | None:
        """Why the Eviction API would not let the pod go now, or None."""
        if not pod.started:
            return None
        budgets = [
            each
            for each in self.budgets.get(pod.namespace, {}).values()
            if each.selector and each.selector.matches(pod.labels)
        ]
        if len(budgets) > 1:
            return "it has more than one PodDisruptionBudget, which the Eviction API refuses"
        if budgets and budgets[0].disruptions_allowed < 1 and (pod.ready or not budgets[0].lets_unready_go):
            return f"the PodDisruptionBudget {budgets[0].name} allows no disruption"
        return None
