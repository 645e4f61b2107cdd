"""Lets a recreated worker wait for its node during maintenance.

It waits behind a scheduling gate, so it neither preempts nor makes an autoscaler add a node. The limit counts from the
pod's creation, and so needs no stored state.
"""

from webhook.apiserver.client import ClusterClient
from webhook.apiserver.events import EventRecorder
from webhook.apiserver.queue import WorkQueue
from webhook.cluster.cache import ClusterCache
from webhook.cluster.coverage import Coverage
from webhook.cluster.nodes import Node, read_node
from webhook.cluster.pods import Pod
from webhook.domain import keys
from webhook.domain.departures import timestamp
from webhook.domain.fit import REASON_PREFIX
from webhook.returning.departures import previous_node

# Taints that say that the node will not come back, or that the worker is meant to leave it.
_LEAVING = frozenset(
    [
        "ToBeDeletedByClusterAutoscaler",
        "karpenter.sh/disrupted",
        "karpenter.sh/disruption",
        "node.kubernetes.io/out-of-service",
        keys.REPAIR,
    ]
)
_CHECK_SECONDS = 0.5


def _end_of_wait(cache: ClusterCache, pod: Pod) -> float:
    return pod.created + cache.config.placement.wait_for_node_seconds


def _reason_to_wait(cache: ClusterCache, pod: Pod, name: str, node: Node | None) -> str | None:
    """What is wrong with the previous node, if that is worth waiting for."""
    if not pod.owner or not cache.index(Coverage).includes(pod.namespace):
        return None
    if node is None or node.deleting or any(taint.key in _LEAVING for taint in node.taints):
        return None
    if pod.let_go or cache.clock.wall() >= _end_of_wait(cache, pod) or pod.selection.mismatch(name, node.labels):
        return None
    return pod.selection.untolerated(node.taints) or ("it is not ready" if node.unready else None)


def describe_wait(cache: ClusterCache, pod: Pod) -> str | None:
    """None unless the pod has Berth's gate."""
    if not pod.has_wait_gate:
        return None
    name = previous_node(cache, pod.title, pod.uid)
    if not (reason := _reason_to_wait(cache, pod, name, cache.nodes.get(name))):
        return f"it has the scheduling gate {keys.WAIT_GATE}, which a running Berth removes now"
    return (
        f"it waits for its previous node {name} ({reason}) until {timestamp(_end_of_wait(cache, pod))}; "
        f"to let it go elsewhere now: kubectl -n {pod.namespace} annotate pod {pod.name} {keys.WAIT}=false"
    )


class NodeWaits:
    def __init__(self, cache: ClusterCache, client: ClusterClient, events: EventRecorder | None) -> None:
        self._cache, self._client, self._events = cache, client, events
        self.queue = WorkQueue("waiting workers", self.reconcile, cache.clock)
        self._told: set[str] = set()
        cache.on_pod_updated(self._on_update)
        cache.on_pod_removed(lambda pod: self._told.discard(pod.uid))

    def _on_update(self, pod: Pod) -> None:
        if pod.has_wait_gate:
            self.queue.add(pod.uid)
        else:
            self._told.discard(pod.uid)

    async def reconcile(self, uid: str) -> None:
        cache = self._cache
        pod = cache.pods.get(uid)
        if pod is None or not pod.has_wait_gate:
            return
        name = previous_node(cache, pod.title, uid)
        if _reason_to_wait(cache, pod, name, cache.nodes.get(name)):
            if uid not in self._told and self._events:
                self._told.add(uid)
                self._events.record(
                    pod.namespace, pod.name, uid, "WaitingForNode", f"{REASON_PREFIX}{describe_wait(cache, pod)}"
                )
        # A drain cordons the node only a moment before it evicts, so the cache may not show that yet.
        elif not (
            name and (live := await self._client.read_node(name)) and _reason_to_wait(cache, pod, name, read_node(live))
        ):
            gates = [{"name": gate} for gate in pod.gates if gate != keys.WAIT_GATE]
            patch = {"metadata": {"resourceVersion": pod.version}, "spec": {"schedulingGates": gates}}
            await self._client.patch_pod(pod.namespace, pod.name, patch)
            return
        self.queue.add(uid, _CHECK_SECONDS)
