"""Finds the pods that a guard or their namespace's policy would refuse now. A change to those evicts none of them."""

from collections.abc import Iterator

from webhook.admission.record import undo_edits
from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.domain import keys, schemas
from webhook.domain.errors import Refusal
from webhook.domain.objects import Json, annotations_of, dig, is_finished, labels_of, pod_uid
from webhook.expanders.guards import Guards, stray_placement
from webhook.inspection.findings import GUARD_VIOLATION, POLICY_VIOLATION, UNKNOWN_POLICY, Finding


class Compliance:
    """Give it every pod, once the cache has the namespaces and that pod."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._violations: list[Finding] = []

    def _guards(self, namespace: str) -> Guards:
        return Guards(self._cache.config, namespace, self._cache.records(kinds.NAMESPACE).get(("", namespace)))

    def note_pod(self, obj: Json) -> None:
        namespace = dig(obj, "metadata", "namespace") or "default"
        if not is_finished(obj) and namespace != keys.KUBE_SYSTEM and keys.MIRROR not in annotations_of(obj):
            title = f"{namespace}/{dig(obj, 'metadata', 'name')}"
            guards = self._guards(namespace)
            for kind, refusals in ((POLICY_VIOLATION, self._by_policy), (GUARD_VIOLATION, self._by_guards)):
                self._violations += [Finding(kind, title, str(each)) for each in refusals(obj, guards)]

    def _by_guards(self, obj: Json, guards: Guards) -> Iterator[Refusal]:
        """A forbidden level is a finding of its own."""
        yield from stray_placement(labels_of(obj))
        if guards.policy.levels is None:
            yield from guards.oom_priority(annotations_of(obj))
        if self._cache.config.network.net_class_annotation_key in annotations_of(obj):  # A rule may have written it.
            yield from guards.class_id(annotations_of(undo_edits(schemas.parse(schemas.Pod, obj)).pod))

    def _by_policy(self, obj: Json, guards: Guards) -> Iterator[Refusal]:
        pod = self._cache.pods.get(pod_uid(obj["metadata"]))
        if guards.lacks_policy and pod and pod.demand:
            yield guards.required_policy()
        if pod and guards.policy.placements is not None:
            yield from guards.placement(pod.demand.placement)
        if guards.policy.levels is not None:
            yield from guards.levels(guards.possible_levels(annotations_of(obj)))
            yield from guards.oom_priority(annotations_of(obj))

    def findings(self) -> list[Finding]:
        names = sorted(name for _, name in self._cache.records(kinds.NAMESPACE))
        unknown = [
            Finding(UNKNOWN_POLICY, name, str(each).partition(": ")[2])
            for name in names
            for each in self._guards(name).unknown_policy()
        ]
        return unknown + sorted(self._violations)
