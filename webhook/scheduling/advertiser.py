"""Publishes each node's bandwidth in its status, so that any scheduler filters, reserves and preempts for it.

A node normally advertises its full figure. If that makes a scheduler pick the node for a request that fits on no single
NIC, the figure is lowered. docs/protocol.md explains how it still never falls below what the node's pods request.
"""

from collections.abc import Iterable

from webhook.apiserver.queue import WorkQueue
from webhook.claims.store import ClaimStore, DoesNotFit
from webhook.cluster.enforcement import enforced_demand
from webhook.cluster.nodes import Node
from webhook.cluster.pods import Pod
from webhook.domain import keys
from webhook.domain.claims import write_mbps
from webhook.domain.figures import figures_of, largest_nic_labels
from webhook.domain.objects import includes

# A denial lowers one node. If the pod is still pending after this time, every node that would mislead it is lowered.
STUCK_SECONDS = 2.0
_DELAY_SECONDS = 0.1  # Changes to a node come in groups, and one write serves for all.


class Advertiser:
    def __init__(self, store: ClaimStore) -> None:
        self._store, self._cache, self._clock = store, store.cache, store.cache.clock
        self.writes = 0
        self.queue = WorkQueue("advertise", self.reconcile, self._clock)
        self._rejected_at: dict[str, float] = {}  # By UID.
        self._denied_on: dict[str, int] = {}  # By node: the Mbps of the last request that was denied there.
        self._pending_sizes: set[int] = set()
        self._stuck_sizes: set[int] = set()
        self._enqueue(*self._cache.nodes)
        self._cache.on_node_change(self._enqueue)

    def _enqueue(self, *nodes: str) -> None:
        for node in nodes:
            self.queue.add(node, _DELAY_SECONDS)

    def note_denied(self, pod: Pod, node: str) -> None:
        if pod.demand.mbps and node in self._cache.nodes:
            self._rejected_at.setdefault(pod.uid, self._clock.now())
            self._denied_on[node] = pod.demand.mbps
            self._pending_sizes.add(pod.demand.mbps)  # The node may be reconciled before the next review.
            self.queue.add_first(node)

    async def review_pending_pods(self) -> None:
        """Work out which request sizes are waiting, and queue the nodes whose figure that may change."""
        cache, now = self._cache, self._clock.now()
        pods = [
            pod for pod in cache.pending.values() if pod.demand.mbps and enforced_demand(pod, cache.config.placement)
        ]
        # An extender's filter avoids such nodes by itself, so there a lower figure only serves to allow preemption.
        self._rejected_at = {
            pod.uid: self._rejected_at.get(pod.uid, now)
            for pod in pods
            if pod.uid in self._rejected_at or (pod.refused and (pod.claim_pending or cache.may_preempt(pod)))
        }
        pending = {pod.demand.mbps for pod in pods}
        stuck = {pod.demand.mbps for pod in pods if now - self._rejected_at.get(pod.uid, now) >= STUCK_SECONDS}
        if stuck - self._stuck_sizes:
            self._enqueue(*cache.nodes)
        elif self._pending_sizes - pending:
            self._enqueue(*(node for node, claim in cache.claims.items() if claim.ceiling is not None))
        self._pending_sizes, self._stuck_sizes = pending, stuck

    async def reconcile(self, name: str) -> None:
        cache = self._cache
        node, claim, denied = cache.nodes.get(name), cache.claims.get(name), self._denied_on.pop(name, None)
        if node is None:
            await self._forget(name)
            return
        ceiling = claim.ceiling if claim else None
        info = cache.node_info(name)
        if not cache.config.advertises or not (info.inventory.source or node.advertised is not None):
            await self._withdraw(name, node, figure_too=True, labels=dict.fromkeys(keys.LARGEST_NIC.values()))
            return
        if cache.config.placement.mode == "observe" and node.advertised is None:
            return
        labels = largest_nic_labels(info.inventory)
        if self._is_katalysts(name, node):
            await self._withdraw(name, node, figure_too=False, labels=labels)
            return
        figures = figures_of(info)
        sizes: Iterable[int] = self._stuck_sizes if ceiling is None else self._pending_sizes
        lower = not info.unreadable and any(map(figures.misleads, [*sizes, *filter(None, [denied])]))
        figure = figures.lowered if lower else figures.full
        published = node.capacity == node.allocatable == node.advertised == figure and includes(node.labels, labels)
        if published and (info.unreadable or ceiling == (figure if lower else None)):
            return
        if denied and lower:
            self._denied_on.setdefault(name, denied)  # So that it is still lowered if a write below fails.
        if lower and claim is None:
            try:
                await self._store.create_empty(name)  # That queues the node again.
            except DoesNotFit:
                self._denied_on.pop(name, None)
            return
        await self._publish(name, node, figure, lower, labels)
        self._denied_on.pop(name, None)

    async def _forget(self, name: str) -> None:
        """Remove a deleted node's ceiling, so that its claim can be collected. The cache may just be behind."""
        claim = self._cache.claims.get(name)
        if claim and not claim.fault and claim.ceiling is not None and not await self._store.client.node_exists(name):
            await self._store.set_ceiling(claim, None, "")

    def _is_katalysts(self, name: str, node: Node) -> bool:
        """Katalyst reports the node's NICs, and the figure is neither Berth's nor one that a kubelet has reset."""
        reset = node.advertised is not None and not node.capacity
        return name in self._cache.nic_reports and node.capacity not in (None, node.advertised) and not reset

    async def _publish(self, name: str, node: Node, figure: int, lower: bool, labels: dict[str, str]) -> None:
        """The order keeps the claim's ceiling at or below every figure that the node has, or may yet get."""
        claim = self._cache.claims.get(name)
        # 1. Before a lowered figure, bound what can be reserved. This fails if a pod has reserved meanwhile.
        if lower and claim:
            ceiling = figure if claim.ceiling is None else min(figure, claim.ceiling)
            claim = await self._store.set_ceiling(claim, ceiling, node.version)
        # 2. Write the figure. The node gets a new version, so any other replica's write that is in flight fails.
        marker = write_mbps(figure, claim.version if claim else "")
        await self._patch(name, node, {keys.BANDWIDTH: str(figure)}, marker, labels)
        # 3. Only now raise or remove the ceiling.
        if claim and not claim.fault and claim.ceiling != (wanted := figure if lower else None):
            await self._store.set_ceiling(claim, wanted, node.version)

    async def _withdraw(
        self, name: str, node: Node, figure_too: bool, labels: dict[str, str] | dict[str, None]
    ) -> None:
        """Stop managing the node's figure, and give it these labels."""
        claim = self._cache.claims.get(name)
        if node.advertised is not None or any(node.labels.get(key) != value for key, value in labels.items()):
            ours = figure_too and node.advertised is not None and not self._is_katalysts(name, node)
            await self._patch(name, node, {keys.BANDWIDTH: None} if ours else {}, None, labels)
        if claim and not claim.fault and claim.ceiling is not None:
            await self._store.set_ceiling(claim, None, node.version)

    async def _patch(self, name: str, node: Node, resources: object, marker: str | None, labels: object) -> None:
        metadata = {"resourceVersion": node.version, "labels": labels, "annotations": {keys.ADVERTISED: marker}}
        status = {"capacity": resources, "allocatable": resources}
        await self._store.client.patch_node_status(name, {"metadata": metadata, "status": status})
        self.writes += 1
