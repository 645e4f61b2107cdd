"""The few fields of a pod that the cache keeps.

Strings that many records repeat are interned. With 5,000 nodes and 15,000 workers that saves 7 MiB.
"""

import sys
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import orjson

from webhook.cluster.enforcement import is_routed, needs_extender, scheduler_of, was_given_to_removed_scheduler
from webhook.config.model import Config
from webhook.domain import affinity, enhancements, keys, qos, schemas
from webhook.domain.containers import bandwidth, main_container, pod_bandwidth, requests_bandwidth
from webhook.domain.datasets import Placement, worker_placement
from webhook.domain.departures import statefulset_version
from webhook.domain.errors import Refusal
from webhook.domain.fit import REASON_PREFIX, SENT_BACK_CODE, Demand, Occupant
from webhook.domain.nic_labels import NicRule, read_rule
from webhook.domain.node_selection import NodeSelection, read_selection
from webhook.domain.objects import (
    ReadOnlyJson,
    annotation_bytes,
    annotations_of,
    binding_has_failed,
    dig,
    has_failed_before,
    is_finished,
    labels_of,
    pod_uid,
    scheduler_message,
)
from webhook.domain.resources import Requests, requests_besides_bandwidth
from webhook.domain.volumes import pvc_names

_PLACEMENT_LABELS = frozenset(Placement)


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
    priority: int = 0
    claim_pending: bool = False  # It has the label berth.dev/claim=pending.
    unlabelled: bool = False  # It is a worker with no placement label.
    has_odd_placement_label: bool = False  # It is a worker that Fluid's anti-affinity would not select.
    owner: str = ""  # For a worker: the apiVersion of its StatefulSet.
    requests: Requests = ()  # For a StatefulSet's worker: what it needs of a node, besides bandwidth.
    has_no_grace_period: bool = False  # It is gone as soon as its controller deletes it.
    safe_to_evict: bool = False  # It has told autoscalers so.
    selection: NodeSelection = NodeSelection()
    # For a pending pod:
    annotation_bytes: int = 0
    failed_before: bool = False  # A scheduler has tried it, and failed.
    refused: bool = False  # Its PodScheduled condition has one of Berth's reasons.
    failed_with_route_resource: bool = False  # It has failed before, and has the limit berth.dev/placement.
    binding_failed: bool = False  # The scheduler had found a node, but its Binding, or a volume's, failed.
    sent_back: bool = False  # That reason is that Berth sent the worker back to its previous node.
    nominated: str = ""
    created: float = 0
    gates: tuple[str, ...] = ()
    never_preempts: bool = False
    waits_for_anti_affinity: bool = False  # The scheduler has found no node, in part for that reason.
    has_own_anti_affinity: bool = False  # Then: it has a required term beside those that keep workers apart.
    let_go: bool = False  # It has the annotation berth.dev/wait=false.
    pvcs: tuple[str, ...] = ()
    lacks_scheduler: bool = False  # See `was_given_to_removed_scheduler`.
    # For a pod that requests bandwidth:
    nic: str = ""
    nic_rule: NicRule | None = None
    main_mbps: int = 0  # The main container's part of the request.
    class_id: int = 0
    attributes: tuple[tuple[str, str], ...] = ()

    @property
    def title(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def waiting_since(self) -> float:
        """When it was created. 0 while it has scheduling gates."""
        return 0 if self.gates else self.created

    @property
    def has_wait_gate(self) -> bool:
        return keys.WAIT_GATE in self.gates

    @property
    def tracked(self) -> bool:
        """Whether the cache keeps this pod."""
        return not self.finished and bool(
            self.demand or self.forbidden_level or self.claim_pending or self.has_wait_gate
        )

    def occupant(self) -> Occupant:
        return Occupant(
            self.uid,
            self.version,
            self.namespace,
            self.name,
            self.demand.placement,
            self.demand.mbps,
            self.nic,
            self.demand.declared,
            self.owner,
            self.priority if self.owner else 0,
        )


def may_be_tracked(obj: schemas.Pod, config: Config) -> bool:
    """A quick test that most pods fail. Every change to any pod reaches Berth, and this saves a sixth of its cost."""
    labels = labels_of(obj)
    return (
        keys.DATASET in labels
        or keys.CLAIM in labels
        or "schedulingGates" in (obj.get("spec") or ())
        or requests_bandwidth(obj)
        or bool(config.qos.levels.matching(annotations_of(obj)))
    )


def read_pod(obj: schemas.Pod, config: Config) -> Pod:
    """Raises no Refusal: the pod exists and takes up room, even if its labels or annotations are invalid."""
    meta, spec, status = obj.get("metadata") or {}, obj.get("spec") or {}, obj.get("status") or {}
    labels, annotations = labels_of(obj), annotations_of(obj)
    namespace = sys.intern(meta.get("namespace") or "default")
    levels = config.qos.levels.matching(annotations)
    forbidden = [level for level in levels if level != qos.SHARED and not config.qos.allows(level, namespace)]
    message = "" if spec.get("nodeName") else scheduler_message(obj)
    owner = sys.intern(statefulset_version(meta.get("ownerReferences") or ())) if keys.DATASET in labels else ""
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
        admitted=_was_admitted(obj),
        unlabelled=keys.DATASET in labels and keys.PLACEMENT not in labels,
        has_odd_placement_label=keys.DATASET in labels and labels.get(keys.PLACEMENT) not in _PLACEMENT_LABELS,
        owner=owner,
        requests=requests_besides_bandwidth({"spec": spec}) if owner else (),
        has_no_grace_period=spec.get("terminationGracePeriodSeconds") == 0,
        safe_to_evict=annotations.get(keys.SAFE_TO_EVICT) == "true",
        forbidden_level=forbidden[0] if forbidden else "",
        priority=spec.get("priority") or 0,
        claim_pending=labels.get(keys.CLAIM) == keys.CLAIM_PENDING,
        failed_before=bool(message) and has_failed_before(obj),
        refused=REASON_PREFIX in message,
        sent_back=SENT_BACK_CODE in message,
        nominated=status.get("nominatedNodeName") or "",
        gates=tuple(str(gate.get("name")) for gate in spec.get("schedulingGates") or ()),
    )
    pod = _with_network(pod, obj, config)
    if pod.demand and not pod.node:
        return pod._replace(
            selection=read_selection(spec),
            annotation_bytes=annotation_bytes(annotations),
            failed_with_route_resource=pod.failed_before and needs_extender(obj),
            binding_failed=binding_has_failed(obj),
            created=_created(meta),
            never_preempts=spec.get("preemptionPolicy") == "Never",
            waits_for_anti_affinity=(is_kept_apart := "anti-affinity" in message),
            has_own_anti_affinity=is_kept_apart and _has_own_anti_affinity(obj),
            let_go=annotations.get(keys.WAIT) == "false",
            pvcs=pvc_names(obj),
            lacks_scheduler=was_given_to_removed_scheduler(obj) and scheduler_of(obj) != keys.DEFAULT_SCHEDULER,
        )
    return pod


def _has_own_anti_affinity(obj: schemas.Pod) -> bool:
    terms = dig(obj, "spec", "affinity", "podAntiAffinity", affinity.REQUIRED) or ()
    return not all(map(affinity.separates_workers, terms))


def _created(meta: ReadOnlyJson) -> float:
    try:
        return datetime.fromisoformat(str(meta.get("creationTimestamp"))).timestamp()
    except ValueError:
        return 0


def is_template_record(record: str) -> bool:
    """Whether Berth wrote this berth.dev/applied record on a template."""
    return '"template":true' in record


def _was_admitted(obj: schemas.Pod) -> bool:
    """A pod inherits its template's record even while Berth is off, so that record alone proves nothing."""
    record = annotations_of(obj).get(keys.APPLIED)
    if record is None or not is_template_record(record):
        return record is not None
    # An in-place update also copies the template's record, onto a pod that was admitted. Its route shows that.
    return is_routed(obj) or scheduler_of(obj) != keys.DEFAULT_SCHEDULER


def _with_network(pod: Pod, obj: schemas.Pod, config: Config) -> Pod:
    try:
        mbps = pod_bandwidth(obj)
    except Refusal:  # The API server stores no invalid quantity, so this pod is from a file.
        mbps = 0
    if not mbps:
        return pod
    annotations, network = annotations_of(obj), config.network
    nic = _allocated_nic(annotations) or annotations.get(network.nic_name_allocation_anno_key) if pod.node else ""
    class_id = network.class_id(config.qos.levels.effective(annotations))
    with suppress(Refusal):
        stated = qos.stated_class_id(annotations, network.net_class_annotation_key)
        class_id = class_id if stated is None else stated
    return pod._replace(
        demand=Demand(
            pod.demand.placement,
            mbps,
            enhancements.namespace_type(annotations, config.qos.aliases),
            declared=annotations.get(keys.QRM_DECLARATION) == "true",
        ),
        nic=sys.intern(nic or ""),
        nic_rule=read_rule(obj.get("spec") or {}),
        main_mbps=bandwidth(main_container(obj, config.services.sidecars)),
        class_id=class_id,
        attributes=tuple((key, annotations[key]) for key in network.net_attributes_keys if key in annotations),
    )


def _allocated_nic(annotations: dict[str, str]) -> str:
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(annotations.get(keys.ALLOCATION) or ""):
            case {"v": 1, "nic": str(nic)}:
                return nic
    return ""


def reads_pods_alike(one: Config, other: Config) -> bool:
    """Whether `read_pod` gives the same records under both configs."""
    fields = {
        "qos": {"level_selectors", "enhancement_aliases", "allowed_namespaces"},
        "network": True,
        "services": {"sidecars"},
    }
    return one.model_dump(include=fields) == other.model_dump(include=fields)  # type: ignore[arg-type]
