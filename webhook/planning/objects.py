"""What the model needs of a cluster's objects. Only the commands collect this, since it covers every pod."""

import sys
from typing import NamedTuple

from webhook.domain import schemas
from webhook.domain.fit import Demand, Occupant
from webhook.domain.node_selection import NodeSelection
from webhook.domain.objects import Json, ReadOnlyJson, dig, is_finished, labels_of, pod_uid, scheduler_message
from webhook.domain.volumes import nodes_allowed_by
from webhook.planning.constraints import Constraints, read_constraints
from webhook.planning.resources import read_allocatable
from webhook.planning.schemas import Selector
from webhook.planning.selectors import LabelSelector, read_selector

Name = tuple[str, str]  # A namespace and a name.


class Controller(NamedTuple):
    api_version: str
    kind: str
    name: str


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

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def workload(self) -> Name:
        """The kind and name of what a user applies to create this pod."""
        if self.controller is None:
            return "Pod", self.name
        _, kind, name = self.controller
        suffix = f"-{self.labels.get('pod-template-hash')}"
        return (
            ("Deployment", name.removesuffix(suffix))
            if kind == "ReplicaSet" and name.endswith(suffix)
            else (kind, name)
        )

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
    owner = next((each for each in meta.get("ownerReferences") or () if each.get("controller")), None)
    claims = (dig(volume, "persistentVolumeClaim", "claimName") for volume in spec.get("volumes") or ())
    return ModelPod(
        uid=pod_uid(meta),
        namespace=namespace,
        name=meta.get("name") or "",
        labels={sys.intern(key): sys.intern(value or "") for key, value in labels_of(obj).items()},
        constraints=read_constraints(obj, namespace),
        claims=tuple(filter(None, claims)),
        controller=owner and Controller(*(sys.intern(str(owner.get(key))) for key in ("apiVersion", "kind", "name"))),
        priority=spec.get("priority") or 0,
        created=str(meta.get("creationTimestamp") or ""),
        node=sys.intern(spec.get("nodeName") or ""),
        nominated=dig(obj, "status", "nominatedNodeName") or "",
        terminating=bool(meta.get("deletionTimestamp")),
        failed_before=not spec.get("nodeName") and bool(scheduler_message(obj)),
    )


class Volume(NamedTuple):
    selection: NodeSelection | None
    not_modelled: tuple[str, ...]


class Budget(NamedTuple):
    name: str
    selector: LabelSelector | None
    disruptions_allowed: int


def _name(obj: Json) -> Name:
    return obj["metadata"].get("namespace") or "default", obj["metadata"]["name"]


class ClusterObjects:
    """Each `add_` method raises BadInput."""

    def __init__(self) -> None:
        self.pods: dict[str, ModelPod] = {}  # By UID.
        self.allocatable: dict[str, dict[str, int]] = {}  # By node. A hand-written node may state none.
        self.volume_names: dict[Name, str] = {}  # By PersistentVolumeClaim. Empty while it is not bound.
        self.volumes: dict[str, Volume] = {}
        self.budgets: dict[str, dict[str, Budget]] = {}  # By namespace, then name.

    def add_pod(self, obj: Json) -> None:
        if not is_finished(obj):
            pod = read_model_pod(schemas.parse(schemas.Pod, obj))
            self.pods[pod.uid] = pod

    def add_node(self, obj: Json) -> None:
        if stated := dig(obj, "status", "allocatable") or dig(obj, "status", "capacity"):
            quantities = schemas.parse(dict[str, object], stated, "status.allocatable")
            self.allocatable[obj["metadata"]["name"]] = read_allocatable(quantities)

    def add_claim(self, obj: Json) -> None:
        self.volume_names[_name(obj)] = str(dig(obj, "spec", "volumeName") or "")

    def add_volume(self, obj: Json) -> None:
        applies = {
            "limits on attached volumes": dig(obj, "spec", "csi"),
            "ReadWriteOncePod": dig(obj, "spec", "accessModes") == ["ReadWriteOncePod"],
            "a volume's zone labels": any(key.endswith(("/zone", "/region")) for key in labels_of(obj)),
        }
        self.volumes[obj["metadata"]["name"]] = Volume(
            nodes_allowed_by(obj),
            tuple(what for what, present in applies.items() if present),
        )

    def add_budget(self, obj: Json) -> None:
        namespace, name = _name(obj)
        selector = dig(obj, "spec", "selector")
        selector = None if selector is None else schemas.parse(Selector, selector, "spec.selector")
        allowed = schemas.parse(int, dig(obj, "status", "disruptionsAllowed") or 0, "status.disruptionsAllowed")
        self.budgets.setdefault(namespace, {})[name] = Budget(name, read_selector(selector), allowed)

    def volume_of(self, pod: ModelPod, claim: str) -> Volume | None:
        return self.volumes.get(self.volume_names.get((pod.namespace, claim), ""))

    def blocking_budget(self, pod: ModelPod) -> str | None:
        """Why the Eviction API would not let the pod go now, or None."""
        budgets = [
            each
            for each in self.budgets.get(pod.namespace, {}).values()
            if each.selector and each.selector.matches(pod.labels)
        ]
        if len(budgets) > 1:
            return "it has more than one PodDisruptionBudget, which the Eviction API refuses"
        if budgets and budgets[0].disruptions_allowed < 1:
            return f"the PodDisruptionBudget {budgets[0].name} allows no disruption"
        return None
