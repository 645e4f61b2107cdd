"""Publishes each node's bandwidth in its status, so that any scheduler filters, reserves and preempts for it.

The order of the writes keeps every bound pod admissible for its kubelet, also while other replicas bind pods or have
an older inventory; docs/protocol.md explains how.
"""

from collections.abc import Mapping
from contextlib import suppress

from webhook.advertising.desired import DesiredNodeStatus, DesiredStatuses
from webhook.advertising.disputes import Disputes
from webhook.apiserver.queue import WorkQueue
from webhook.claims.store import ClaimStore, DoesNotFit
from webhook.cluster.nodes import Node
from webhook.cluster.pods import Pod
from webhook.domain import keys, nic_labels
from webhook.domain.claims import ReservationLimit, write_mbps

_DELAY_SECONDS = 0.1  # Changes to a node come in groups, and one write serves for all.
_NODES_A_SECOND = 1000  # How often nodes are looked at again while the cluster's requests keep changing.


class Advertiser:
    def __init__(self, store: ClaimStore) -> None:
        self._store, self._cache = store, store.cache
        self.writes = 0
        self.queue = WorkQueue("advertise", self.reconcile, store.cache.clock)
        self.statuses = DesiredStatuses(store.cache)
        self._disputes = Disputes(store.cache.clock)
        for node in self._cache.nodes:
            self._enqueue(node)
        self._cache.on_node_change(self._enqueue)

    def _enqueue(self, node: str) -> None:
        self.queue.add(node, _DELAY_SECONDS)

    def note_denied(self, pod: Pod, node: str) -> None:
        if pod.demand.mbps and node in self._cache.nodes:
            self.queue.add_first(node)

    async def review_requests(self) -> None:
        """Queue the nodes whose desired status may have changed because pods elsewhere have."""
        nodes = self.statuses.review() + self._disputes.nodes_to_write_again()
        for node in nodes:
            self.queue.add(node, len(nodes) / _NODES_A_SECOND)

    async def reconcile(self, name: str) -> None:
        cache = self._cache
        node, claim = cache.nodes.get(name), cache.claims.get(name)
        self.statuses.forget(name)
        if node is None:
            self._disputes.forget(name)
            await self._forget(name)
            return
        info = cache.node_info(name)
        if not cache.config.advertises or not (info.inventory.source or node.advertised is not None):
            await self._withdraw(name, node, bandwidth_too=True, labels=dict.fromkeys(nic_labels.KEYS))
            return
        if cache.config.placement.mode == "observe" and node.advertised is None:
            return
        desired, limit = self.statuses.of(name, node, info), claim.limit if claim else None
        if self._is_katalysts(name, node):
            await self._withdraw(
                name, node, bandwidth_too=False, labels=node.nic_labels if info.unreadable else desired.labels
            )
            return
        if self._disputes.should_yield(name, node, desired):
            return
        unguarded = desired.lowered and limit is None
        if desired.is_published_on(node) and (info.unreadable or (limit in (None, desired.limit) and not unguarded)):
            return
        # Where nothing is advertised and nothing was ever reserved, there is no pod to protect.
        takes_away = unguarded or (desired.is_less_than(node) and (claim is not None or node.allocatable is not None))
        if takes_away and info.unreadable:
            return  # The node may have pods that Berth does not know of.
        if takes_away and claim is None:
            with suppress(DoesNotFit):
                await self._store.create_empty(name)  # That queues the node again.
            return
        await self._publish(name, node, desired, takes_away)

    async def _forget(self, name: str) -> None:
        """Remove a deleted node's limit, so that its claim can be collected. The cache may just be behind."""
        claim = self._cache.claims.get(name)
        if claim and not claim.fault and claim.limit and not await self._store.client.read_node(name):
            await self._store.set_limit(claim, None, "")

    def _is_katalysts(self, name: str, node: Node) -> bool:
        """Katalyst reports the node's NICs, and the value is neither Berth's nor one that a kubelet has reset."""
        reset = node.advertised is not None and not node.capacity
        return name in self._cache.nic_reports and node.capacity not in (None, node.advertised) and not reset

    async def _publish(self, name: str, node: Node, desired: DesiredNodeStatus, takes_away: bool) -> None:
        """The order keeps the claim's limit at or below all that the node advertises, or may yet advertise."""
        claim = self._cache.claims.get(name)
        # 1. Before taking anything away, bound what can be reserved. This fails if a pod has reserved meanwhile.
        if takes_away and claim:
            limits = desired.limit.lower(claim.limit or _limits_of(node))
            claim = await self._store.set_limit(claim, limits, node.version)
        # 2. Write the status. The node gets a new version, so any other replica's write that is in flight fails.
        marker = write_mbps(desired.mbps or 0, claim.version if claim else "")
        mbps = None if desired.mbps is None else str(desired.mbps)
        await self._patch(name, node, {keys.BANDWIDTH: mbps}, marker, desired.labels)
        self._disputes.note_written(name, desired)
        # 3. Only now raise the limit. It is not removed, since a replica may still hold a larger inventory.
        if claim and not claim.fault and claim.limit not in (None, desired.limit):
            await self._store.set_limit(claim, desired.limit, node.version)

    async def _withdraw(self, name: str, node: Node, bandwidth_too: bool, labels: Mapping[str, str | None]) -> None:
        """Stop managing the node's bandwidth, and give it these labels."""
        claim = self._cache.claims.get(name)
        if node.advertised is not None or node.nic_labels != labels:
            ours = bandwidth_too and node.advertised is not None and not self._is_katalysts(name, node)
            await self._patch(name, node, {keys.BANDWIDTH: None} if ours else {}, None, labels)
        if claim and not claim.fault and claim.limit is not None:
            await self._store.set_limit(claim, None, node.version)

    async def _patch(self, name: str, node: Node, resources: object, marker: str | None, labels: object) -> None:
        metadata = {"resourceVersion": node.version, "labels": labels, "annotations": {keys.ADVERTISED: marker}}
        status = {"capacity": resources, "allocatable": resources}
        await self._store.client.patch_node_status(name, {"metadata": metadata, "status": status})
        self.writes += 1


def _limits_of(node: Node) -> ReservationLimit | None:
    values = [nic_labels.read_value(value) for value in node.nic_labels.values() if value is not None]
    largest = tuple(values) if len(values) == len(nic_labels.KEYS) else ()
    return None if node.allocatable is None else ReservationLimit(node.allocatable, largest)
