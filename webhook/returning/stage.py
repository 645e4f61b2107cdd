"""Stage: a recreated worker prefers its previous node, where its cache is. Templates are not touched."""

from collections.abc import Iterator

from webhook.cluster.cache import ClusterCache
from webhook.cluster.caps import Caps
from webhook.cluster.reader import ClusterReader
from webhook.cluster.shapes import NodeShapes
from webhook.domain import affinity, keys
from webhook.domain.datasets import Placement
from webhook.domain.departures import Departure, statefulset_version
from webhook.domain.errors import Refusal, quoted
from webhook.domain.objects import dig
from webhook.expanders.fields import WritableField
from webhook.expanders.mutation import PodMutation
from webhook.expanders.neighbours import in_plain_pod_group
from webhook.returning.departures import WorkerIndex, entries_named, previous_node
from webhook.returning.holds import Holds

_NOT_KEPT = affinity.node_preference(100, {"key": keys.KEPT, "operator": "DoesNotExist"})


def _excludes(hold: Departure, mutation: PodMutation) -> bool:
    outranked = hold.priority < (mutation.spec.get("priority") or 0)
    return not outranked and Placement.EXCLUSIVE in (hold.mode, mutation.placement)


def _beyond_a_cap_that_the_quota_misses(cache: ClusterCache, mutation: PodMutation) -> Iterator[Refusal]:
    """A quota with the scope does not count workers that are older than Berth. New ones would use it up, and the old
    ones could then not be created again."""
    caps, namespace = cache.index(Caps), mutation.namespace
    if not caps.has_one_on_workers(namespace):
        return
    kept, workers = caps.places_kept(namespace), cache.index(WorkerIndex)
    title = f"{namespace}/{dig(mutation.pod, 'metadata', 'name')}"
    is_missed = caps.uncounted[namespace] or any(
        pod.title in kept and not pod.admitted for pod in workers.removed.values()
    )
    taken, cap = caps.workers[namespace] + sum(each not in workers.pending for each in kept), caps.limit(namespace) or 0
    if is_missed and taken >= cap and title not in kept and not entries_named(cache, title):
        counted = f"it has {taken}, with those that its quota does not count since Berth did not admit them"
        yield Refusal("cap_reached", f"namespace {quoted(namespace)} is capped at {cap} worker(s), and {counted}")


class ReturningStage:
    name = "returning"

    def __call__(self, mutation: PodMutation, reader: ClusterReader) -> None:
        if mutation.is_template or not (mutation.placement or mutation.mbps) or mutation.spec.get("nodeName"):
            return
        cache, kept, previous = reader.cache, reader.cache.index(Holds).by_node, ""
        is_new = not dig(mutation.pod, "metadata", "uid")  # Only a pod that is being created has none.
        if mutation.placement and is_new and not mutation.subject.from_manifest:
            mutation.refusals += _beyond_a_cap_that_the_quota_misses(cache, mutation)
        if mutation.placement and statefulset_version(mutation.subject.owners):
            title = f"{mutation.namespace}/{dig(mutation.pod, 'metadata', 'name')}"
            previous = previous_node(cache, title, dig(mutation.pod, "metadata", "uid") or "")
            if holds := kept.get(previous):
                has_its_room = entries_named(cache, title) or any(hold.title == title for hold in holds)
                if not has_its_room and any(_excludes(hold, mutation) for hold in holds):
                    previous = ""
        if previous:
            node = cache.nodes.get(previous)
            if node and is_new and cache.config.placement.route != "none":
                why = "so that its previous node can be nominated first"
                mutation.add_once(WritableField.GATE, {"name": keys.WAIT_GATE}, why)
            # Karpenter up to 1.4 ignores a pod that names a node, even as a preference. Sending back still works.
            if node and keys.HOSTNAME in node.labels and not cache.index(NodeShapes).has_karpenter:
                preference = affinity.node_preference(100, affinity.is_in(keys.HOSTNAME, node.labels[keys.HOSTNAME]))
                mutation.add_once(WritableField.NODE_PREFERRED, preference, "the worker's previous node has its cache")
        elif mutation.labels.get(keys.CLAIM) == keys.CLAIM_PENDING and (kept or in_plain_pod_group(mutation)):
            # To a scheduler that does not ask Berth, a kept node looks empty, and so it would be picked each time.
            mutation.add_once(WritableField.NODE_PREFERRED, _NOT_KEPT, "away from nodes that are kept for others")
