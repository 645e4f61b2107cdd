"""Berth's in-memory copy of the cluster. Watches and snapshots both fill it through `update` and `delete`."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from webhook.apiserver import kinds
from webhook.apiserver.kinds import Kind
from webhook.clock import BATCH_SECONDS, Activity, Clock, Pacer
from webhook.cluster.indexes import PodsByNode
from webhook.cluster.nodes import Node, inventory_of, read_node
from webhook.cluster.pods import Pod, may_be_tracked, read_pod
from webhook.config.model import Config
from webhook.domain import schemas
from webhook.domain.caps import read_cap
from webhook.domain.claims import Claim, node_of, read_claim
from webhook.domain.datasets import Dataset, Placement, has_fluid_webhook, read_dataset, read_pvc, read_runtime
from webhook.domain.departures import Departure
from webhook.domain.errors import BadInput
from webhook.domain.fit import NodeInfo, Occupant
from webhook.domain.inventories import read_report
from webhook.domain.nics import Inventory
from webhook.domain.objects import Json, dig, labels_of, pod_uid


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

_CATCH_UP_ROUNDS = 25

Index = TypeVar("Index")
Subscriber = Callable[[Any, Any, Any], None]  # Takes a key, its old record and its new one. Either may be None.


def key_of(kind: Kind, obj: Json) -> Hashable:
    meta = obj["metadata"]
    if kind is kinds.POD:
        return pod_uid(meta)
    if kind is kinds.LEASE:
        return node_of(obj)
    if kind in (kinds.NODE, kinds.NIC_REPORT):
        return str(meta["name"])
    return "" if kind in kinds.CLUSTER_SCOPED else meta.get("namespace") or "default", meta["name"]


class Unreadable(NamedTuple):
    title: str
    node: str  # The node whose room is unknown because of it, if any.
    error: str


class ClusterCache:
    """It holds the objects. A feature that needs them filed in another way registers an index of its own."""

    def __init__(self, config: Config, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()
        self.activity = Activity(self.clock)
        self._config = config
        self._tables: dict[Kind, dict[Any, Any]] = {
            kind: {} for kind in (*kinds.WATCHED, *kinds.LOOKED_UP, kinds.WEBHOOK, kinds.QUOTA)
        }
        self._synced = {kind: asyncio.Event() for kind in kinds.WATCHED}
        self._datasets_by_id: dict[tuple[str, str], Dataset] = {}
        self._by_node = by_node = PodsByNode()
        self._holds: Mapping[str, tuple[Departure, ...]] = {}
        self._lowest_priority = self._pod_events = 0
        self._unreadable: dict[tuple[Kind, Hashable], Unreadable] = {}
        self._indexes: dict[object, Any] = {}
        self._subscribers: dict[Kind, tuple[Subscriber, ...]] = {
            **dict.fromkeys(self._tables, ()),
            kinds.POD: (by_node.replace_pod,),
            kinds.LEASE: (by_node.replace_claim,),
            kinds.DATASET: (self._replace_dataset,),
        }
        self._any_pod_listeners: list[Callable[[str, schemas.Pod | None], None]] = []
        self._update_listeners: list[Callable[[Pod], None]] = []
        self._removal_listeners: list[Callable[[Pod], None]] = []
        self._sync_listeners: list[Callable[[], None]] = []
        self._node_listeners: list[Callable[[str], None]] = []

        self.pods: Mapping[str, Pod] = self._tables[kinds.POD]  # By UID. Only those that Berth tracks.
        self.nodes: Mapping[str, Node] = self._tables[kinds.NODE]
        self.claims: Mapping[str, Claim] = self._tables[kinds.LEASE]  # By node.
        self.nic_reports: Mapping[str, Inventory] = self._tables[kinds.NIC_REPORT]  # By node.
        self.datasets_by_id: Mapping[tuple[str, str], Dataset] = self._datasets_by_id  # By namespace and id.
        self.bound: Mapping[str, Mapping[str, Pod]] = by_node.bound  # Workers and bandwidth pods by node, then UID.
        self.pending: Mapping[str, Pod] = by_node.pending  # Workers and bandwidth pods with no node, by UID.
        self.nominated: Mapping[str, Mapping[str, Pod]] = by_node.nominated  # Pending pods by their nominated node.
        self.reserved_nodes: Mapping[str, Mapping[str, None]] = by_node.reserved_nodes  # Where a UID has entries.
        self.unreadable: Mapping[tuple[Kind, Hashable], Unreadable] = self._unreadable

    # Reading

    @property
    def config(self) -> Config:
        return self._config

    @property
    def synced(self) -> bool:
        return all(event.is_set() for event in self._synced.values())

    def may_preempt(self, pod: Pod) -> bool:
        """Whether the cluster may have a pod of lower priority than this one."""
        return pod.priority > self._lowest_priority and not pod.never_preempts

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

    async def catch_up(self) -> None:
        """While nothing concerns Berth, the pod watch is read in batches. Read what has piled up."""
        was_paused = self.activity.is_quiet_for(BATCH_SECONDS)
        self.activity.note()
        for _ in range(_CATCH_UP_ROUNDS if was_paused else 0):
            before = self._pod_events
            await self.clock.sleep(0.002)
            if self._pod_events == before:
                return

    def records(self, kind: Kind) -> Mapping[Any, Any]:
        """All records of one kind, by `key_of`."""
        return self._tables[kind]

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
        """A worker with no placement label has its Dataset's placement, or is Exclusive if there is no Dataset.

        One that its node's claim has as Shared stays so, since other workers may have joined it.
        """
        if not pod.unlabelled:
            return pod
        entries = claim.entries if (claim := self.claims.get(pod.node)) else ()
        if any(each.uid == pod.uid and each.placement is Placement.SHARED for each in entries):
            return pod._replace(demand=pod.demand._replace(placement=Placement.SHARED))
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

    # Indexes and listeners

    def index(self, index_class: Callable[["ClusterCache"], Index]) -> Index:
        """This cache's one instance of the class, which is made at the first call."""
        if (found := self._indexes.get(index_class)) is None:
            found = self._indexes[index_class] = index_class(self)
        return found

    def subscribe(self, kind: Kind, subscriber: Subscriber) -> None:
        """For an index. It is called for each record that exists, and then for each change, before any listener."""
        self._subscribers[kind] += (subscriber,)
        for key, record in self._tables[kind].items():
            subscriber(key, None, record)

    def count_holds(self, by_node: Mapping[str, tuple[Departure, ...]]) -> None:
        """Make `node_info` include these. Whoever changes the table calls `node_changed`."""
        self._holds = by_node

    def on_node_change(self, listener: Callable[[str], None]) -> None:
        """Call `listener` with a node's name whenever its `node_info` may have changed."""
        self._node_listeners.append(listener)

    def on_sync(self, listener: Callable[[], None]) -> None:
        """Call `listener` once all watched kinds have been listed."""
        self._sync_listeners.append(listener)

    def on_pod_updated(self, listener: Callable[[Pod], None]) -> None:
        self._update_listeners.append(listener)

    def on_pod_removed(self, listener: Callable[[Pod], None]) -> None:
        self._removal_listeners.append(listener)

    def on_any_pod(self, listener: Callable[[str, schemas.Pod | None], None]) -> None:
        """Also for pods that are not kept. `listener` gets the UID and the pod, or None once that is deleted."""
        self._any_pod_listeners.append(listener)

    # Changing

    def update(self, kind: Kind, obj: Json) -> Hashable:
        """Returns the object's key. Every change to any pod comes through here, so most calls must do little."""
        key, record = key_of(kind, obj), self.to_record(kind, obj)
        self._clear_unreadable(kind, key)
        self._set(kind, key, record)
        if kind is kinds.POD:
            uid, pod = str(key), cast("schemas.Pod", obj)
            if (priority := (obj.get("spec") or {}).get("priority") or 0) < self._lowest_priority:
                self._lowest_priority = priority
            for listener in self._any_pod_listeners:
                listener(uid, pod)
        return key

    def delete(self, kind: Kind, key: Hashable) -> None:
        self._clear_unreadable(kind, key)
        self._set(kind, key, None)
        for listener in self._any_pod_listeners if kind is kinds.POD else ():
            listener(str(key), None)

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
            self.node_changed(node)
        return noted

    def _clear_unreadable(self, kind: Kind, key: Hashable) -> None:
        if self._unreadable and (noted := self._unreadable.pop((kind, key), None)) and noted.node:
            self.node_changed(noted.node)

    def apply_event(self, kind: Kind, obj: Json, deleted: bool) -> None:
        if deleted:
            self.delete(kind, key_of(kind, obj))
        else:
            self.update(kind, obj)

    def assume_claim(self, node: str, previous: Claim | None, claim: Claim | None) -> None:
        """Store a claim that was just read or written, unless a watch event has replaced `previous` since."""
        if self.claims.get(node) is previous:
            self._set(kinds.LEASE, node, claim)

    def mark_synced(self, *listed: Kind) -> None:
        was_synced = self.synced
        for kind in self._synced.keys() & listed:
            self._synced[kind].set()
        for listener in self._sync_listeners if self.synced and not was_synced else ():
            listener()

    async def reconfigure(self, config: Config) -> None:
        """Binds follow the new config at once. Going over 5,000 nodes in one step would delay requests by 55 ms."""
        self._config, pacer = config, Pacer()
        for node in list(self.nodes):
            self.node_changed(node)
            await pacer.yield_if_due()

    def _set(self, kind: Kind, key: Any, record: Any) -> None:
        self._pod_events += kind is kinds.POD
        table = self._tables[kind]
        old = table.get(key)
        if old == record:
            return
        if record is None:
            del table[key]
        else:
            table[key] = record
        if kind is kinds.NODE and old and record and old._replace(version=record.version) == record:
            return  # Only a heartbeat, or a field that Berth does not read.
        for subscriber in self._subscribers[kind]:
            subscriber(key, old, record)
        if kind is kinds.POD:
            self._pod_changed(old, record)
        elif kind in (kinds.NODE, kinds.NIC_REPORT, kinds.LEASE):
            self.node_changed(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self.activity.note()
        for node in {pod.node or pod.nominated for pod in (old, new) if pod} - {""}:
            self.node_changed(node)
        if pod := new or old:
            for listener in self._update_listeners if new else self._removal_listeners:
                listener(pod)

    def _replace_dataset(self, _key: object, old: Dataset | None, new: Dataset | None) -> None:
        if old:
            self._datasets_by_id.pop((old.namespace, old.id), None)
        if new:
            self._datasets_by_id[new.namespace, new.id] = new
        for namespace in {dataset.namespace for dataset in (old, new) if dataset}:
            for uid in list(self._by_node.unlabelled.get(namespace, ())):
                self._set(kinds.POD, uid, self._with_datasets_placement(self.pods[uid]))

    def node_changed(self, node: str) -> None:
        self.activity.note()
        for listener in self._node_listeners:
            listener(node)
