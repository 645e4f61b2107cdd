"""How the expander chain reads the cluster.

The chain does no I/O. A ClusterReader answers from the cache and notes what was not there. `Lookups` fetches those
objects, and then runs the chain again.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from webhook.cluster import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.kinds import Kind
from webhook.domain.datasets import Dataset, Pvc, Runtime


class Ref(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    by_id: bool = False  # The name is a Dataset's id.


class Unknown:
    """The result of a look-up that failed. An object that does not exist gives None instead."""


UNKNOWN = Unknown()


class ClusterReader:
    def __init__(self, cache: ClusterCache, fetched: Mapping[Ref, object] | None = None) -> None:
        self.cache = cache
        self.missing: set[Ref] = set()
        self._fetched = fetched or {}

    def dataset_by_id(self, namespace: str, dataset_id: str) -> Dataset | None:
        return self.cache.datasets_by_id.get((namespace, dataset_id)) or self._get(
            Ref(kinds.DATASET, namespace, dataset_id, by_id=True)
        )

    def dataset(self, namespace: str, name: str) -> Dataset | None:
        found: Dataset | None = self._get(Ref(kinds.DATASET, namespace, name))
        return found

    def runtime(self, kind: str, namespace: str, name: str) -> Runtime | None:
        found: Runtime | None = self._get(Ref(kinds.RUNTIMES[kind], namespace, name))
        return found

    def pvc(self, namespace: str, name: str) -> Pvc | Unknown | None:
        ref = Ref(kinds.PVC, namespace, name)
        return UNKNOWN if self._fetched.get(ref) is UNKNOWN else self._get(ref)

    def namespace_labels(self, name: str) -> dict[str, str]:
        return {"kubernetes.io/metadata.name": name, **(self._get(Ref(kinds.NAMESPACE, "", name)) or {})}

    def _get(self, ref: Ref) -> Any:
        found = None if ref.by_id else self.cache.records(ref.kind).get((ref.namespace, ref.name))
        if found is not None:
            return found
        if ref not in self._fetched:
            self.missing.add(ref)
        found = self._fetched.get(ref)
        return None if found is UNKNOWN else found
