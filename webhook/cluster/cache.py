"""Berth's in-memory copy of the cluster. Watches and snapshots both fill it through `update` and `delete`."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from typing import Any, NamedTuple, cast

from webhook.apiserver import kinds
from webhook.apiserver.kinds import Kind
from webhook.clock import Activity, Clock
from webhook.cluster.indexes import ClaimIndex, PodIndex
from webhook.cluster.nodes import Node, inventory_of, read_node
from webhook.cluster.pods import Pod, may_be_tracked, read_pod
from webhook.cluster.shapes import NodeShapes
from webhook.config.model import Config
from webhook.domain import schemas
from webhook.domain.bounded import drop_oldest
from webhook.domain.caps import Cap, read_cap
from webhook.domain.claims import Claim, node_of, read_claim
from webhook.domain.datasets import Dataset, Placement, has_fluid_webhook, read_dataset, read_pvc, read_runtime
from webhook.domain.departures import Departure
from webhook.domain.errors import BadInput
from webhook.domain.fit import NodeInfo, Occupant
from webhook.domain.inventories import read_report
from webhook.domain.nic_labels import NicRule
from webhook.domain.nics import Inventory
from webhook.domain.objects import Json, dig, labels_of, pod_uid
from webhook.domain.volumes import pvc_names


class PriorityClass(NamedTuple):
    value: int
    is_default: bool


def _read_priority_class(obj: Json) -> PriorityClass:
    return PriorityClass(schemas.parse(int, obj.get("value", 0), "value"), obj.get("globalDefault") is True)


_READERS: dict[Kind, Callable[[Json], object]] = {
    kinds.NODE: read_node,
    kinds.NIC_REPORT: read_report,
    kinds.NAMESPACE: labels_of,
    kinds.DATASET: read_dataset,
    kinds.PVC: read_pvc,
    kinds.QUOTA: read_cap,
    kinds.PRIORITY_CLASS: _read_priority_class,
    kinds.WEBHOOK: lambda obj: has_fluid_webhook(obj) or None,
    **dict.fromkeys(kinds.RUNTIMES.values(), read_runtime),
}
_MAX_DELETED_CLAIMS = 10_000
_MAX_ORDINARY_PODS = 50_000
_MAX_REMOVED_WORKERS = 1024


def key_of(kind: Kind, obj: Json) -> Hashable:
    meta = obj["metadata"]
    if kind is kinds.POD:
        return pod_uid(meta)
    if kind is kinds.LEASE:
        return node_of(obj)
    if kind in (kinds.NODE, kinds.NIC_REPORT):
        return str(meta["name"])
    return "" if kind in kinds.CLUSTER_SCOPED else meta.get("namespace") or "default", meta["name"]


def _remember(recent: dict[str, None], key: str, limit: int) -> None:
    recent[key] = None
    drop_oldest(recent, limit)


class Unreadable(NamedTuple):
    title: str
    node: str  # The node whose room is unknown because of it, if any.
    error: str


class ClusterCache:
    """Only this class writes its tables. Other code reads them, subscribes to changes, or calls a method."""

    def __init__(self, config: Config, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()
        self.activity = Activity(self.clock)
        self._config = config
        self._tables: dict[Kind, dict[Any, Any]] = {
            kind: {} for kind in (*kinds.WATCHED, *kinds.LOOKED_UP, kinds.WEBHOOK, kinds.QUOTA)
        }
        self._synced = {kind: asyncio.Event() for kind in kinds.WATCHED}
        self._datasets_by_id: dict[tuple[str, str], Dataset] = {}
        self._pod_index = index = PodIndex()
        self._claim_index = claim_index = ClaimIndex()
        self._holds: dict[str, tuple[Departure, ...]] = {}
        self._wanted_holds: dict[str, tuple[Departure, ...]] = {}
        self._caps: dict[str, list[Cap]] = {}
        self._cap_listeners: list[Callable[[], None]] = []
        self._removed_workers: dict[str, Pod] = {}
        self._deleted_claims: dict[str, None] = {}
        self._ordinary_pending: dict[str, None] = {}
        self._other_pvcs: dict[str, set[tuple[str, str]]] = {}  # By UID, for pending pods that are not in `pending`.
        self._lowest_priority = 0
        self._unreadable: dict[tuple[Kind, Hashable], Unreadable] = {}
        self._update_listeners: list[Callable[[Pod], None]] = []
        self._node_listeners: list[Callable[[str], None]] = []
        self._pod_listeners: list[Callable[[Pod], None]] = []
        self._claim_listeners: list[Callable[[set[str]], None]] = []

        self.pods: Mapping[str, Pod] = self._tables[kinds.POD]  # By UID. Only those that Berth tracks.
        self.nodes: Mapping[str, Node] = self._tables[kinds.NODE]
        self.claims: Mapping[str, Claim] = self._tables[kinds.LEASE]  # By node.
        self.nic_reports: Mapping[str, Inventory] = self._tables[kinds.NIC_REPORT]  # By node.
        self.datasets_by_id: Mapping[tuple[str, str], Dataset] = self._datasets_by_id  # By namespace and id.
        self.bound: Mapping[str, Mapping[str, Pod]] = index.bound  # Workers and bandwidth pods by node, then UID.
        self.pending: Mapping[str, Pod] = index.pending  # Workers and bandwidth pods with no node, by UID.
        self.pending_workers: Mapping[str, Mapping[str, Pod]] = index.pending_workers  # Of StatefulSets, by title.
        self.reserved_nodes: Mapping[str, Mapping[str, None]] = claim_index.reserved_nodes  # A UID's entries.
        # By a worker's title: the nodes whose claims have an entry or a departure with that title.
        self.worker_nodes: Mapping[str, tuple[str, ...]] = claim_index.worker_nodes
        self.deleted_claims: Set[str] = self._deleted_claims.keys()  # Nodes whose claim was seen and then deleted.
        self.nominated: Mapping[str, Mapping[str, Pod]] = index.nominated  # Pending pods by the node that they won.
        self.ordinary_pending: Set[str] = self._ordinary_pending.keys()  # UIDs of pending pods that are not tracked.
        self.claims_pending: Mapping[str, int] = index.claims_pending  # By namespace: pods with `claim_pending`.
        self.unreadable: Mapping[tuple[Kind, Hashable], Unreadable] = self._unreadable
        self.removed_workers: Mapping[str, Pod] = self._removed_workers  # By UID: the last StatefulSet workers to go.
        self.shapes = NodeShapes(self.nodes, self.inventory)
        # How many pods, bound or pending, have each request in Mbps and each rule.
        self.requests: Mapping[tuple[int, NicRule | None], int] = index.requests
        self.holds: Mapping[str, tuple[Departure, ...]] = self._holds  # By node. See returning/holds.py.
        self.wanted_holds: Mapping[str, tuple[Departure, ...]] = self._wanted_holds  # With those that exceed a cap.
        self.workers: Mapping[str, int] = index.workers  # By namespace: how many it has, bound or pending.

    # Reading

    @property
    def config(self) -> Config:
        return self._config

    @property
    def synced(self) -> bool:
        return all(event.is_set() for event in self._synced.values())

    def may_preempt(self, pod: Pod) -> bool:
        """Whether the cluster may have a pod of lower priority than this one."""
        return pod.priority > self._lowest_priority

    async def wait_for_sync(self, *only: Kind) -> None:
        """Wait until these kinds, or by default all watched kinds, have been listed once."""
        for kind in only or kinds.WATCHED:
            await self._synced[kind].wait()

    async def wait_for_watch(self, has_arrived: Callable[[], object], seconds: float) -> None:
        """The scheduler can be quicker than the pod watch. Give the watch this long to show what it has acted on."""
        waited = 0.0
        while waited < seconds and not has_arrived():
            self.activity.note()
            pause = min(waited + 0.002, 0.1)
            await self.clock.sleep(pause)
            waited += pause

    def other_pod_waits_for(self, namespace: str, pvc: str) -> bool:
        """Whether a pending pod that is neither a worker nor a bandwidth pod uses the PVC."""
        return any((namespace, pvc) in pvcs for pvcs in self._other_pvcs.values())

    def records(self, kind: Kind) -> Mapping[Any, Any]:
        """All records of one kind, by `key_of`."""
        return self._tables[kind]

    def caps(self, namespace: str) -> list[Cap]:
        """The ResourceQuotas that limit its workers. Without `crossNamespace`, those with a scope do not count them."""
        found = self._caps.get(namespace, ())
        return [cap for cap in found if self._config.placement.cross_namespace or not cap.counts_only_workers]

    @property
    def capped_namespaces(self) -> list[str]:
        return [namespace for namespace in self._caps if self.caps(namespace)]

    def cap(self, namespace: str) -> int | None:
        return min((cap.pods for cap in self.caps(namespace)), default=None)

    def inventory(self, name: str) -> Inventory:
        return inventory_of(self.nodes.get(name), self.nic_reports.get(name), self._config.network)

    def node_info(self, node: str, entries: Iterable[Occupant] | None = None) -> NodeInfo:
        """All that takes or keeps room on the node. `entries` replaces those of its cached claim."""
        claim = self.claims.get(node)
        unreadable = entries is None and claim is not None and bool(claim.fault)
        if self._unreadable:
            unreadable |= any(each.node == node for each in self._unreadable.values())
        if entries is None:
            entries = claim.entries if claim else ()
        bound = (pod.occupant() for pod in self.bound.get(node, {}).values())
        holds, nominated = self._holds.get(node, ()), tuple(self.nominated.get(node, ()))
        return NodeInfo(self.inventory(node), (*entries, *bound), unreadable, holds, nominated)

    def read_pod(self, obj: schemas.Pod) -> Pod:
        """The record of a pod, which need not be in the cache."""
        return self._with_datasets_placement(read_pod(obj, self._config))

    def _with_datasets_placement(self, pod: Pod) -> Pod:
        """A worker with no placement label has its Dataset's placement, or is Exclusive if there is no Dataset."""
        if not pod.unlabelled:
            return pod
        dataset = self.datasets_by_id.get((pod.namespace, pod.dataset))
        return pod._replace(demand=pod.demand._replace(placement=dataset.placement if dataset else Placement.EXCLUSIVE))

    @property
    def fluid_webhook_installed(self) -> bool:
        return bool(self._tables[kinds.WEBHOOK])

    def to_record(self, kind: Kind, obj: Json) -> Any:
        """The part of an object that the cache would keep, or None if it keeps nothing. Raises BadInput."""
        if kind is kinds.POD:
            pod = self.read_pod(typed) if may_be_tracked(typed := cast("schemas.Pod", obj), self._config) else None
            return pod if pod and pod.tracked else None
        if kind is kinds.LEASE:
            node = node_of(obj)
            return None if node is None else read_claim(node, obj)
        return _READERS[kind](obj)

    # Subscribing

    def on_node_change(self, listener: Callable[[str], None]) -> None:
        """Call `listener` with a node's name whenever its `node_info` may have changed."""
        self._node_listeners.append(listener)

    def on_claim_change(self, listener: Callable[[set[str]], None]) -> None:
        """Call `listener` with the claim's node, and the other nodes whose claims name one of the same workers."""
        self._claim_listeners.append(listener)

    def on_cap_change(self, listener: Callable[[], None]) -> None:
        self._cap_listeners.append(listener)

    def on_pod_updated(self, listener: Callable[[Pod], None]) -> None:
        self._update_listeners.append(listener)

    def on_pod_removed(self, listener: Callable[[Pod], None]) -> None:
        self._pod_listeners.append(listener)

    # Changing

    def update(self, kind: Kind, obj: Json) -> None:
        key, record = key_of(kind, obj), self.to_record(kind, obj)
        self._clear_unreadable(kind, key)
        self._set(kind, key, record)
        if kind is kinds.POD:
            pod, spec = cast("schemas.Pod", obj), obj.get("spec") or {}
            self._lowest_priority = min(self._lowest_priority, spec.get("priority") or 0)
            self._ordinary_pending.pop(str(key), None)
            if record is None and not spec.get("nodeName"):
                _remember(self._ordinary_pending, str(key), _MAX_ORDINARY_PODS)
            self._other_pvcs.pop(str(key), None)
            if not spec.get("nodeName") and key not in self.pending and (names := pvc_names(pod)):
                self._other_pvcs[str(key)] = {(obj["metadata"].get("namespace") or "default", name) for name in names}
                drop_oldest(self._other_pvcs, _MAX_ORDINARY_PODS)

    def delete(self, kind: Kind, key: Hashable) -> None:
        self._clear_unreadable(kind, key)
        self._set(kind, key, None)
        if kind is kinds.POD:
            self._ordinary_pending.pop(str(key), None)
            self._other_pvcs.pop(str(key), None)

    def mark_unreadable(self, kind: Kind, obj: Json, error: Exception) -> Unreadable:
        """Note an object that `update` failed on. If it may take up room, nothing more is bound to its node."""
        meta, key = obj["metadata"], key_of(kind, obj)
        title = f"{kind.name} {'/'.join(filter(None, [meta.get('namespace'), meta.get('name')]))}"
        names_a_node = kind in (kinds.NODE, kinds.NIC_REPORT, kinds.LEASE)
        node = str((key if names_a_node else dig(obj, "spec", "nodeName") if kind is kinds.POD else "") or "")
        if kind is kinds.DATASET:
            self._set(kind, key, None)  # So that admission reads it live and reports the error.
        # The text of an unexpected error may quote the object.
        cause = str(error) if isinstance(error, BadInput) else type(error).__name__
        self._unreadable[kind, key] = noted = Unreadable(title, node, cause)
        if node:
            self._node_changed(node)
        return noted

    def _clear_unreadable(self, kind: Kind, key: Hashable) -> None:
        if self._unreadable and (noted := self._unreadable.pop((kind, key), None)) and noted.node:
            self._node_changed(noted.node)

    def apply_event(self, kind: Kind, obj: Json, deleted: bool) -> None:
        if deleted:
            self.delete(kind, key_of(kind, obj))
        else:
            self.update(kind, obj)

    def assume_claim(self, node: str, previous: Claim | None, claim: Claim | None) -> None:
        """Store a claim that was just read or written, unless a watch event has replaced `previous` since."""
        if self.claims.get(node) is previous:
            self._set(kinds.LEASE, node, claim)

    def set_wanted_holds(self, node: str, holds: tuple[Departure, ...]) -> None:
        self._wanted_holds[node] = holds
        if not holds:
            del self._wanted_holds[node]

    def set_holds(self, node: str, holds: tuple[Departure, ...]) -> None:
        if holds != self._holds.get(node, ()):
            self._holds[node] = holds
            if not holds:
                del self._holds[node]
            self._node_changed(node)

    def mark_synced(self, *listed: Kind) -> None:
        for kind in self._synced.keys() & listed:
            self._synced[kind].set()

    def reconfigure(self, config: Config) -> None:
        self._config = config
        for node in self.nodes:
            self.shapes.note_change(node)
            self._node_changed(node)

    def _set(self, kind: Kind, key: Any, record: Any) -> None:
        table = self._tables[kind]
        old = table.get(key)
        if old == record:
            return
        if record is None:
            del table[key]
        else:
            table[key] = record
        if kind is kinds.POD:
            self._index_pod(old, record)
        elif kind is kinds.DATASET:
            self._index_dataset(old, record)
        elif kind is kinds.QUOTA:
            self._index_cap(key[0], old, record)
        elif kind is kinds.LEASE:
            self._index_claim(key, old, record)
        elif kind is kinds.NODE and old and record and old._replace(version=record.version) == record:
            return  # Only a heartbeat, or a field that Berth does not read.
        elif kind in (kinds.NODE, kinds.NIC_REPORT):
            self.shapes.note_change(key)
            self._node_changed(key)

    def _index_pod(self, old: Pod | None, new: Pod | None) -> None:
        self.activity.note()
        if old:
            self._pod_index.remove(old)
        if new:
            self._pod_index.add(new)
        for node in {pod.node or pod.nominated for pod in (old, new) if pod} - {""}:
            self._node_changed(node)
        if new:
            for listener in self._update_listeners:
                listener(new)
        if old and not new:
            if old.owner:
                self._removed_workers[old.uid] = old
                drop_oldest(self._removed_workers, _MAX_REMOVED_WORKERS)
            for listener in self._pod_listeners:
                listener(old)

    def _index_dataset(self, old: Dataset | None, new: Dataset | None) -> None:
        if old:
            self._datasets_by_id.pop((old.namespace, old.id), None)
        if new:
            self._datasets_by_id[new.namespace, new.id] = new
        for namespace in {dataset.namespace for dataset in (old, new) if dataset}:
            for uid in list(self._pod_index.unlabelled.get(namespace, ())):
                self._set(kinds.POD, uid, self._with_datasets_placement(self.pods[uid]))

    def _index_cap(self, namespace: str, old: Cap | None, new: Cap | None) -> None:
        self._caps[namespace] = [cap for cap in (*self._caps.get(namespace, ()), new) if cap and cap is not old]
        if not self._caps[namespace]:
            del self._caps[namespace]
        for listener in self._cap_listeners:
            listener()

    def _index_claim(self, node: str, old: Claim | None, new: Claim | None) -> None:
        related = self._claim_index.replace(node, old, new)
        for listener in self._claim_listeners:
            listener(related)
        self._deleted_claims.pop(node, None)
        if new is None:
            # Remember this even if the Node is deleted too: pods that the watch has not shown yet may be bound to it.
            _remember(self._deleted_claims, node, _MAX_DELETED_CLAIMS)
        self._node_changed(node)

    def _node_changed(self, node: str) -> None:
        self.activity.note()
        for listener in self._node_listeners:
            listener(node)
