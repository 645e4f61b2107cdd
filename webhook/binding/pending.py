"""What the webhooks need to know of pending pods, also of those that the cache does not keep."""

from collections import Counter

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.indexes import decrement
from webhook.cluster.pods import Pod
from webhook.domain import schemas
from webhook.domain.bounded import drop_oldest
from webhook.domain.objects import dig
from webhook.domain.volumes import pvc_names

_MAX_ORDINARY_PODS = 50_000


class PendingPods:
    """Register it before the cache is filled."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.ordinary: dict[str, None] = {}  # The UIDs of pending pods that are not tracked.
        self.labelled: Counter[str] = Counter()  # By namespace: pods with the label berth.dev/claim=pending.
        self._other_pvcs: dict[str, set[tuple[str, str]]] = {}  # By UID.
        cache.subscribe(kinds.POD, self._replace)
        cache.on_any_pod(self._note)

    def other_pod_waits_for(self, namespace: str, pvc: str) -> bool:
        """Whether a pending pod that is neither a worker nor a bandwidth pod uses the PVC."""
        return any((namespace, pvc) in pvcs for pvcs in self._other_pvcs.values())

    def _replace(self, _uid: str, old: Pod | None, new: Pod | None) -> None:
        if old and old.claim_pending:
            decrement(self.labelled, old.namespace)
        if new and new.claim_pending:
            self.labelled[new.namespace] += 1

    def _note(self, uid: str, pod: schemas.Pod | None) -> None:
        self.ordinary.pop(uid, None)
        self._other_pvcs.pop(uid, None)
        if pod is None or (pod.get("spec") or {}).get("nodeName"):
            return
        if uid not in self._cache.pods:
            self.ordinary[uid] = None
            drop_oldest(self.ordinary, _MAX_ORDINARY_PODS)
        if uid not in self._cache.pending and (names := pvc_names(pod)):
            self._other_pvcs[uid] = {(dig(pod, "metadata", "namespace") or "default", name) for name in names}
            drop_oldest(self._other_pvcs, _MAX_ORDINARY_PODS)
