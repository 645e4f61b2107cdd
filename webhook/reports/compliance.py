"""Finds the pods that their namespace's policy would refuse now. A change of label or policy evicts none of them."""

from collections.abc import Iterator

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.domain import keys
from webhook.domain.errors import Refusal
from webhook.domain.objects import Json, annotations_of, dig, is_finished, pod_uid
from webhook.expanders.guards import Guards
from webhook.reports.audit import POLICY_VIOLATION, UNKNOWN_POLICY, Finding


class Compliance:
    """Give it every pod, once the cache has the namespaces and that pod."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._violations: list[Finding] = []

    def _guards(self, namespace: str) -> Guards:
        return Guards(self._cache.config, namespace, self._cache.records(kinds.NAMESPACE).get(("", namespace)))

    def note_pod(self, obj: Json) -> None:
        namespace = dig(obj, "metadata", "namespace") or "default"
        if not is_finished(obj) and namespace != "kube-system" and keys.MIRROR not in annotations_of(obj):
            title = f"{namespace}/{dig(obj, 'metadata', 'name')}"
            self._violations += [Finding(POLICY_VIOLATION, title, str(each)) for each in self._refusals(obj, namespace)]

    def _refusals(self, obj: Json, namespace: str) -> Iterator[Refusal]:
        guards, pod = self._guards(namespace), self._cache.pods.get(pod_uid(obj["metadata"]))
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
