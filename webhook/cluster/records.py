"""The few fields of pods and nodes that the cache keeps.

Strings that many records repeat are interned. With 5,000 nodes and 15,000 workers that saves 7 MiB.
"""

import sys
from contextlib import suppress
from typing import NamedTuple

import orjson

from webhook.config.model import Config
from webhook.domain import enhancements, keys, qos, schemas
from webhook.domain.containers import bandwidth, containers_of, main_container
from webhook.domain.datasets import Placement, worker_placement
from webhook.domain.errors import BadInput, Refusal
from webhook.domain.fit import REASON_PREFIX, Demand, Occupant
from webhook.domain.inventories import malformed, parse_interfaces
from webhook.domain.nics import Interface, Inventory
from webhook.domain.objects import Json, ReadOnlyJson, annotations_of, dig, labels_of


class Pod(NamedTuple):
    uid: str
    version: str
    namespace: str
    name: str
    node: str
    demand: Demand
    dataset: str
    finished: bool
    terminating: bool
    admitted: bool  # It went through the webhook.
    forbidden_level: str
    # For a pending pod:
    priority: int = 0
    refused: bool = False  # Its PodScheduled condition has one of Berth's reasons.
    nominated: str = ""
    # For a pod that requests bandwidth:
    nic: str = ""
    class_id: int = 0
    attributes: tuple[tuple[str, str], ...] = ()

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def tracked(self) -> bool:
        """Whether the cache keeps this pod."""
        return not self.finished and bool(self.demand or self.forbidden_level)

    def enforced_demand(self, config: Config) -> Demand:
        """The demand that scheduling holds the pod to. In an observed namespace it is empty, so any node fits."""
        if config.placement.observes(self.namespace):
            return Demand()
        forbidden = self.demand.placement is Placement.EXCLUSIVE and not config.placement.allows_exclusive(
            self.namespace
        )
        return self.demand._replace(forbidden=forbidden)

    def occupant(self) -> Occupant:
        return Occupant(
            self.uid, self.version, self.namespace, self.name, self.demand.placement, self.demand.mbps, self.nic
        )


def pod_uid(meta: ReadOnlyJson) -> str:
    """A pod in a hand-written snapshot may have no UID."""
    return meta.get("uid") or f"{meta.get('namespace') or 'default'}/{meta.get('name') or ''}"


def read_pod(obj: schemas.Pod, config: Config) -> Pod:
    """Raises no Refusal: the pod exists and takes up room, even if its labels or annotations are invalid."""
    meta, spec, status = obj.get("metadata") or {}, obj.get("spec") or {}, obj.get("status") or {}
    labels, annotations = labels_of(obj), annotations_of(obj)
    namespace = sys.intern(meta.get("namespace") or "default")
    levels = config.qos.levels.matching(annotations) if config.qos.allowed_namespaces else ()
    forbidden = [level for level in levels if level != qos.SHARED and not config.qos.allows(level, namespace)]
    pod = Pod(
        uid=pod_uid(meta),
        version=meta.get("resourceVersion") or "",
        namespace=namespace,
        name=meta.get("name") or "",
        node=sys.intern(spec.get("nodeName") or ""),
        demand=Demand(worker_placement(labels)),
        dataset=sys.intern(labels.get(keys.DATASET) or ""),
        finished=is_finished(obj),
        terminating=bool(meta.get("deletionTimestamp")),
        admitted=keys.APPLIED in annotations,
        forbidden_level=forbidden[0] if forbidden else "",
        priority=spec.get("priority") or 0,
        refused=not spec.get("nodeName") and REASON_PREFIX in scheduler_message(obj),
        nominated=status.get("nominatedNodeName") or "",
    )
    return _with_network(pod, obj, config)


def is_finished(obj: ReadOnlyJson) -> bool:
    return dig(obj, "status", "phase") in ("Succeeded", "Failed")


def is_ready(obj: Json) -> bool:
    conditions = dig(obj, "status", "conditions") or ()
    return any(item.get("type") == "Ready" and item.get("status") == "True" for item in conditions)


def scheduler_message(obj: schemas.Pod) -> str:
    """The message of the pod's PodScheduled condition."""
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return next((item.get("message") or "" for item in conditions if item.get("type") == "PodScheduled"), "")


def _mbps(container: schemas.Container | None) -> int:
    try:
        return bandwidth(container)
    except Refusal:
        return 0


def _with_network(pod: Pod, obj: schemas.Pod, config: Config) -> Pod:
    most = max(map(_mbps, containers_of(obj)), default=0)
    if not most:
        return pod
    annotations, network = annotations_of(obj), config.network
    mbps, nic = _mbps(main_container(obj)), ""
    if pod.node:
        nic, held = _allocation(annotations)
        nic = nic or annotations.get(network.nic_name_allocation_anno_key) or ""
        # Use the recorded allocation, so that renaming the main container frees no bandwidth. Cap it at the
        # pod's largest request, so that a forged record cannot block a NIC.
        mbps = max(mbps, min(held, most))
    class_id = network.class_id(config.qos.levels.effective(annotations))
    with suppress(Refusal):
        stated = qos.stated_class_id(annotations, network.net_class_annotation_key)
        class_id = class_id if stated is None else stated
    return pod._replace(
        demand=Demand(pod.demand.placement, mbps, _namespace_type(annotations, config)),
        nic=sys.intern(nic),
        class_id=class_id,
        attributes=tuple((key, annotations[key]) for key in network.net_attributes_keys if key in annotations),
    )


def _allocation(annotations: dict[str, str]) -> tuple[str, int]:
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(annotations.get(keys.ALLOCATION) or ""):
            case {"v": 1, "nic": str(nic), "mbps": int(mbps)}:
                return nic, mbps
    return "", 0


def _namespace_type(annotations: dict[str, str], config: Config) -> str:
    families = {}
    for family, aliases in config.qos.aliases.items():
        if key := enhancements.source(annotations, family, aliases):
            with suppress(Refusal):
                families[family] = enhancements.parse(key, annotations[key])
    return enhancements.flatten(families).get("namespace_type", "")


def reads_pods_alike(one: Config, other: Config) -> bool:
    """Whether `read_pod` gives the same records under both configs."""
    fields = {"qos": {"level_selectors", "enhancement_aliases", "allowed_namespaces"}, "network": True}
    return one.model_dump(include=fields) == other.model_dump(include=fields)  # type: ignore[arg-type]


class Node(NamedTuple):
    labels: dict[str, str]
    interfaces: tuple[Interface, ...] | None = None
    fault: Inventory | None = None


def read_node(obj: Json) -> Node:
    labels = {sys.intern(key): sys.intern(value or "") for key, value in labels_of(obj).items()}
    text = annotations_of(obj).get(keys.NICS)
    try:
        return Node(labels, None if text is None else parse_interfaces(text))
    except BadInput as error:
        return Node(labels, fault=malformed(keys.NICS, error))
