"""How the expander chain reads the cluster.

The chain does no I/O. A ClusterReader answers from the cache and notes what was not there. `Lookups` fetches those
objects, and then runs the chain again.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from webhook.apiserver import kinds
from webhook.apiserver.kinds import Kind
from webhook.cluster.cache import ClusterCache
from webhook.domain.datasets import Dataset, Pvc, Runtime
from webhook.domain.errors import Refusal, quoted

_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class Ref(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    by_id: bool = False  # Not by name: a Dataset by its id, or the default PriorityClass.


class Failed(NamedTuple):
    """The result of a look-up that failed. An object that does not exist gives None instead."""

    cause: str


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

    def pvc(self, namespace: str, name: str) -> Pvc | None:
        found: Pvc | None = self._get(Ref(kinds.PVC, namespace, name))
        return found

    def priority(self, class_name: str) -> int | None:
        """The priority of a pod with this `priorityClassName`, which may be empty. None if the class is unknown."""
        if class_name in _BUILT_IN_PRIORITIES:
            return _BUILT_IN_PRIORITIES[class_name]
        if class_name:
            found = self._get(Ref(kinds.PRIORITY_CLASS, "", class_name))
            return found.value if found else None
        default = next((each for each in self.cache.records(kinds.PRIORITY_CLASS).values() if each.is_default), None)
        default = default or self._get(Ref(kinds.PRIORITY_CLASS, "", "", by_id=True))
        return int(default.value) if default else 0

    def namespace(self, name: str, *, fetch: bool = True) -> dict[str, str] | None:
        """Its labels, or None if it is not known. Without `fetch`, only the cache is asked."""
        found: dict[str, str] | None = self.cache.records(kinds.NAMESPACE).get(("", name))
        return self._get(Ref(kinds.NAMESPACE, "", name)) if found is None and fetch else found

    def namespace_labels(self, name: str) -> dict[str, str]:
        return {"kubernetes.io/metadata.name": name, **(self.namespace(name) or {})}

    def _get(self, ref: Ref) -> Any:
        """Raises Refusal if the look-up failed: treating the object as absent would leave a wrong pod for life."""
        found = None if ref.by_id else self.cache.records(ref.kind).get((ref.namespace, ref.name))
        if found is not None:
            return found
        if ref not in self._fetched:
            self.missing.add(ref)
        found = self._fetched.get(ref)
        if isinstance(found, Failed):
            what = f"{ref.kind.name} {quoted(ref.name)}"
            raise Refusal("lookup_failed", f"{what} could not be read, so try again: {found.cause}")
        return found
