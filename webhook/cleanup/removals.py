"""What Berth has left on one object, and the write that removes it.

Each write is conditional on the version that was read, so it never undoes what someone else has done since.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

from webhook.apiserver import kinds
from webhook.apiserver.kinds import Kind
from webhook.cluster.enforcement import needs_extender
from webhook.cluster.nodes import read_node
from webhook.domain import keys, schemas
from webhook.domain.containers import requests_bandwidth
from webhook.domain.departures import statefulset_version
from webhook.domain.objects import Json, annotations_of, controller_of, dig, labels_of
from webhook.returning.marks import marks_to_remove

_OWN_LABELS = (*keys.LARGEST_NIC.values(), keys.KEPT, keys.NO_INVENTORY, keys.REPAIR)
_OWN_ANNOTATIONS = (keys.ADVERTISED, keys.ENFORCEMENT, keys.REPAIR_LOCK)


class Write(NamedTuple):
    method: str
    path: str
    body: Json


class Removal(NamedTuple):
    kind: str
    name: str
    what: list[str]
    write: Write | None  # None for what is left in place. `what` then says why.


def _title(obj: Json) -> str:
    return "/".join(filter(None, [obj["metadata"].get("namespace"), obj["metadata"]["name"]]))


def _path(kind: Kind, obj: Json) -> str:
    return kind.path(obj["metadata"].get("namespace"), obj["metadata"]["name"])


def _patch(kind: Kind, obj: Json, what: list[str], patch: Json, subresource: str = "") -> Removal:
    metadata = {**patch.get("metadata", {}), "resourceVersion": obj["metadata"]["resourceVersion"]}
    write = Write("PATCH", _path(kind, obj) + subresource, {**patch, "metadata": metadata})
    return Removal(kind.name, _title(obj), what, write)


def _unchanged(obj: Json) -> Json:
    return {"preconditions": {field: obj["metadata"][field] for field in ("uid", "resourceVersion")}}


def deletion(kind: Kind, obj: Json) -> Removal:
    return Removal(kind.name, _title(obj), ["the object"], Write("DELETE", _path(kind, obj), _unchanged(obj)))


def from_node(obj: Json, only_what_blocks: bool) -> Iterator[Removal]:
    taints = dig(obj, "spec", "taints") or []
    ours = {keys.STARTUP_TAINT} if only_what_blocks else {keys.STARTUP_TAINT, keys.REPAIR}
    if found := [f"taint {each['key']}" for each in taints if each["key"] in ours]:
        yield _patch(kinds.NODE, obj, found, {"spec": {"taints": [each for each in taints if each["key"] not in ours]}})
    if not only_what_blocks:
        yield from _from_node_status(obj)


def _from_node_status(obj: Json) -> Iterator[Removal]:
    """One write, so that no record goes before what it records. It fails no pod: a kubelet ignores a resource that
    its node lacks, and Berth's affinity passes where the label is absent."""
    node = read_node(obj)
    labels = [key for key in _OWN_LABELS if key in labels_of(obj)]
    annotations = [key for key in _OWN_ANNOTATIONS if key in annotations_of(obj)] + list(marks_to_remove(node))
    annotations += [keys.NICS] * _was_written_by_the_agent(obj)
    patch: Json = {"metadata": {"labels": dict.fromkeys(labels), "annotations": dict.fromkeys(annotations)}}
    what = [f"label {key}" for key in labels] + [f"annotation {key}" for key in annotations]
    # Any other value is Katalyst's. A kubelet that registers again resets it to 0.
    if node.advertised is not None and node.capacity in (node.advertised, 0):
        patch["status"] = {field: {keys.BANDWIDTH: None} for field in ("capacity", "allocatable")}
        what.append(f"resource {keys.BANDWIDTH}")
    if what:
        yield _patch(kinds.NODE, obj, what, patch, "/status")


def _was_written_by_the_agent(node: Json) -> bool:
    """People also write the inventory by hand."""
    managers = {
        each.get("manager")
        for each in node["metadata"].get("managedFields") or ()
        if dig(each, "fieldsV1", "f:metadata", "f:annotations", f"f:{keys.NICS}") is not None
    }
    return managers == {"berth"}


def from_pending_pod(obj: Json, only_what_blocks: bool) -> Iterator[Removal]:
    if obj["metadata"].get("deletionTimestamp"):
        return
    pod, gates = cast("schemas.Pod", obj), dig(obj, "spec", "schedulingGates") or []
    if needs_extender(pod) and not only_what_blocks and _will_be_recreated(obj):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": obj["metadata"]["name"]}}
        write = Write("POST", _path(kinds.POD, obj) + "/eviction", eviction | {"deleteOptions": _unchanged(obj)})
        what = "the pod, which only Berth's extender could place; its controller creates another"
        yield Removal(kinds.POD.name, _title(obj), [what], write)
        return
    if (others := [each for each in gates if each["name"] != keys.WAIT_GATE]) != gates:
        yield _patch(kinds.POD, obj, [f"scheduling gate {keys.WAIT_GATE}"], {"spec": {"schedulingGates": others}})
    if needs_extender(pod):
        yield Removal(kinds.POD.name, _title(obj), ["only Berth's extender can place it; create it again"], None)
    elif requests_bandwidth(pod) and not only_what_blocks:
        why = "it requests bandwidth, which Berth no longer advertises; it is placed only where Katalyst does"
        yield Removal(kinds.POD.name, _title(obj), [why], None)


def _will_be_recreated(pod: Json) -> bool:
    """Not a Job's pod, whose deletion counts as a failure."""
    owner = controller_of(pod)
    if owner is None:
        return False
    is_plain = owner.get("apiVersion") == "apps/v1" and owner.get("kind") in ("ReplicaSet", "DaemonSet")
    return is_plain or bool(statefulset_version([cast("schemas.Owner", owner)]))
