"""Stage: a recreated worker prefers its previous node, where its cache is. Templates are not touched."""

from webhook.cluster.reader import ClusterReader
from webhook.cluster.shapes import NodeShapes
from webhook.domain import affinity, keys
from webhook.domain.datasets import Placement
from webhook.domain.departures import Departure, statefulset_version
from webhook.domain.objects import dig
from webhook.expanders.fields import WritableField
from webhook.expanders.mutation import PodMutation
from webhook.expanders.neighbours import in_plain_pod_group
from webhook.returning.departures import entries_named, previous_node
from webhook.returning.holds import Holds

_NOT_KEPT = affinity.node_preference(100, {"key": keys.KEPT, "operator": "DoesNotExist"})


def _excludes(hold: Departure, mutation: PodMutation) -> bool:
    outranked = hold.priority < (mutation.spec.get("priority") or 0)
    return not outranked and Placement.EXCLUSIVE in (hold.mode, mutation.placement)


class ReturningStage:
    name = "returning"

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if mutation.is_template or not (mutation.placement or mutation.mbps) or mutation.spec.get("nodeName"):
            return
        cache, kept, previous = reader.cache, reader.cache.index(Holds).by_node, ""
        if mutation.placement and statefulset_version(mutation.subject.owners):
            title = f"{mutation.namespace}/{dig(mutation.pod, 'metadata', 'name')}"
            previous = previous_node(cache, title, dig(mutation.pod, "metadata", "uid") or "")
            if holds := kept.get(previous):
                has_its_room = entries_named(cache, title) or any(hold.title == title for hold in holds)
                if not has_its_room and any(_excludes(hold, mutation) for hold in holds):
                    previous = ""
        if previous:
            node = cache.nodes.get(previous)
            placement = cache.config.placement
            may_wait = placement.wait_for_node_seconds and placement.route != "none"
            # Only a pod that is being created has no UID. The gate goes at once unless the node is out of service.
            if node and may_wait and not dig(mutation.pod, "metadata", "uid"):
                mutation.add_once(
                    WritableField.GATE, {"name": keys.WAIT_GATE}, "so that it can wait for its previous node"
                )
            # Karpenter up to 1.4 ignores a pod that names a node, even as a preference. Sending back still works.
            if node and keys.HOSTNAME in node.labels and not cache.index(NodeShapes).has_karpenter:
                preference = affinity.node_preference(100, affinity.is_in(keys.HOSTNAME, node.labels[keys.HOSTNAME]))
                mutation.add_once(WritableField.NODE_PREFERRED, preference, "the worker's previous node has its cache")
        elif mutation.labels.get(keys.CLAIM) == keys.CLAIM_PENDING and (kept or in_plain_pod_group(mutation)):
            # To a scheduler that does not ask Berth, a kept node looks empty, and so it would be picked each time.
            mutation.add_once(WritableField.NODE_PREFERRED, _NOT_KEPT, "away from nodes that are kept for others")
