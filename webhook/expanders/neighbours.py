"""Stage: warns where Kueue or Volcano will not do what the pod's author expects. See docs/neighbours.md."""

from webhook.cluster.enforcement import Route, route_for, scheduler_of
from webhook.cluster.reader import ClusterReader
from webhook.cluster.shapes import NodeShapes
from webhook.config.model import Config
from webhook.domain import keys
from webhook.domain.datasets import Placement
from webhook.domain.departures import statefulset_version
from webhook.expanders.mutation import PodMutation

_KUEUE = "kueue.x-k8s.io/"
_TOPOLOGY = frozenset(f"{_KUEUE}podset-{kind}-topology" for kind in ("required", "preferred", "unconstrained"))


def in_plain_pod_group(mutation: PodMutation) -> bool:
    """Kueue hashes such a pod's affinity, and leaves the pod out of its group if the hash is a new one."""
    return _KUEUE + "pod-group-name" in mutation.labels and not statefulset_version(mutation.subject.owners)


class NeighboursStage:
    name = "neighbours"

    def __init__(self, config: Config) -> None:
        self._placement = config.placement

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if mutation.placement is Placement.EXCLUSIVE and not _TOPOLOGY.isdisjoint(mutation.annotations):
            mutation.warn(
                "Kueue's topology-aware scheduling ignores anti-affinity, and may pin two Exclusive workers to one "
                "node, where one of them waits; give each worker a request for over half of a node's CPU or memory"
            )
        if self._placement.route == "resource" and (mutation.placement or mutation.mbps):
            queued = _KUEUE + "queue-name" in mutation.labels and not mutation.is_template
            if queued and route_for(scheduler_of(mutation.pod), self._placement) is not Route.BINDING_WEBHOOK:
                mutation.warn(
                    f"Kueue does not admit this pod unless its ClusterQueue covers {keys.ROUTE_RESOURCE}, or its "
                    "excludeResourcePrefixes has berth.dev/"
                )
        if (
            mutation.mbps
            and scheduler_of(mutation.pod) == "volcano"
            and reader.cache.index(NodeShapes).has_several_nics
        ):
            mutation.warn(
                "some nodes have several NICs, and Volcano leaves the rest of a gang bound if one member finds no NIC "
                "with room; give the job a policy with the event PodPending and a timeout"
            )
