"""What Berth knows of a cluster. Watches and snapshots both fill it through `put`."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from webhook.cluster import kinds
from webhook.cluster.kinds import Kind
from webhook.cluster.records import Node, Pod, pod_uid, read_node, read_pod
from webhook.config.model import Config
from webhook.domain import keys
from webhook.domain.claims import Claim, node_of, read_claim
from webhook.domain.datasets import Dataset, read_dataset, read_runtime, read_volume_claim
from webhook.domain.fit import Occupant, Site
from webhook.domain.inventories import read_report, with_addresses
from webhook.domain.nics import Inventory, build_inventory
from webhook.domain.tree import Json, includes, labels_of

_READERS: dict[Kind, Callable[[Json], object]] = {
    kinds.NODE: read_node,
    kinds.NIC_REPORT: read_report,
    kinds.NAMESPACE: labels_of,
    kinds.DATASET: read_dataset,
    kinds.VOLUME_CLAIM: read_volume_claim,
    **dict.fromkeys(kinds.RUNTIMES.values(), read_runtime),
}
_NO_INVENTORY = Inventory()
_MAX_LOST = 10_000


def key_of(kind: Kind, obj: Json) -> Hashable:
    meta: Json = obj["metadata"]
    if kind is kinds.POD:
        return pod_uid(meta)
    if kind is kinds.LEASE:
        return node_of(obj)
    if kind in (kinds.NODE, kinds.NIC_REPORT):
        return str(meta["name"])
    return "" if kind is kinds.NAMESPACE else meta.get("namespace") or "default", meta["name"]


def _discard(index: dict[str, dict[str, Any]], outer: str, inner: str) -> None:
    members = index.get(outer, {})
    members.pop(inner, None)
    if not members:
        index.pop(outer, None)


class View:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.synced = False
        self.tables: dict[Kind, dict[Any, Any]] = {kind: {} for kind in (*kinds.WATCHED, *kinds.LOOKED_UP)}
        self.pods: dict[str, Pod] = self.tables[kinds.POD]
        self.nodes: dict[str, Node] = self.tables[kinds.NODE]
        self.claims: dict[str, Claim] = self.tables[kinds.LEASE]
        self.reports: dict[str, Inventory] = self.tables[kinds.NIC_REPORT]
        self.datasets_by_id: dict[tuple[str, str], Dataset] = {}
        self.bound: dict[str, dict[str, Pod]] = {}  # By node, then UID.
        self.waiting: dict[str, Pod] = {}
        self.claimed_by: dict[str, dict[str, None]] = {}  # The nodes on which a UID has an entry.
        self.lost_claims: dict[str, None] = {}  # Nodes whose claim was seen, and is gone.
        self.on_change: list[Callable[[str], None]] = []  # Hears the name of a node whose site may differ.
        self.on_departure: list[Callable[[Pod], None]] = []

    def read(self, kind: Kind, obj: Json) -> Any:
        """The record to keep of an object, or None if it is no business of Berth's."""
        if kind is kinds.POD:
            pod = read_pod(obj, self.config)
            return pod if pod.of_interest else None
        if kind is kinds.LEASE:
            node = node_of(obj)
            return None if node is None else read_claim(node, obj)
        return _READERS[kind](obj)

    def add(self, kind: Kind, obj: Json) -> None:
        self.put(kind, key_of(kind, obj), self.read(kind, obj))

    def put(self, kind: Kind, key: Any, record: Any) -> None:
        """Store a record. None removes it."""
        table = self.tables[kind]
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
        elif kind is kinds.LEASE:
            self._index_claim(key, old, record)
        elif kind in (kinds.NODE, kinds.NIC_REPORT):
            self._changed(key)

    def reconfigure(self, config: Config) -> None:
        self.config = config
        for node in self.nodes:
            self._changed(node)

    def inventory(self, name: str) -> Inventory:
        """A node's NICs, from the first source that exists."""
        node, report = self.nodes.get(name), self.reports.get(name)
        if report:
            return with_addresses(report, node.interfaces) if node and node.interfaces else report
        if node is None:
            return _NO_INVENTORY
        network = self.config.network
        if node.fault:
            return node.fault
        if node.interfaces is not None:
            return build_inventory(node.interfaces, network.rates, keys.NICS)
        for default in network.inventories:
            if includes(node.labels, default.node_labels):
                return build_inventory(default.interfaces, network.rates, "config")
        return _NO_INVENTORY

    def site(self, node: str, entries: Iterable[Occupant] | None = None) -> Site:
        """The node with its claim's entries (or those given) and the pods seen on it."""
        claim = self.claims.get(node)
        unreadable = entries is None and claim is not None and bool(claim.fault)
        if entries is None:
            entries = claim.entries if claim else ()
        seen = (pod.occupant() for pod in self.bound.get(node, {}).values())
        return Site(self.inventory(node), (*entries, *seen), unreadable)

    def _index_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            self.waiting.pop(old.uid, None)
            _discard(self.bound, old.node, old.uid)
        if new and new.demand:
            (self.bound.setdefault(new.node, {}) if new.node else self.waiting)[new.uid] = new
        for node in {pod.node for pod in (old, new) if pod and pod.node}:
            self._changed(node)
        if old and not new:
            for listener in self.on_departure:
                listener(old)

    def _index_dataset(self, old: Dataset | None, new: Dataset | None) -> None:
        if old:
            self.datasets_by_id.pop((old.namespace, old.id), None)
        if new:
            self.datasets_by_id[new.namespace, new.id] = new

    def _index_claim(self, node: str, old: Claim | None, new: Claim | None) -> None:
        for entry in old.entries if old else ():
            _discard(self.claimed_by, entry.uid, node)
        for entry in new.entries if new else ():
            self.claimed_by.setdefault(entry.uid, {})[node] = None
        self.lost_claims.pop(node, None)
        if new is None:
            # Also if the Node is gone too: its pods may not be, and the watch may not show them yet.
            self.lost_claims[node] = None
            if len(self.lost_claims) > _MAX_LOST:
                del self.lost_claims[next(iter(self.lost_claims))]
        self._changed(node)

    def _changed(self, node: str) -> None:
        for listener in self.on_change:
            listener(node)
