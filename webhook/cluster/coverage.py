"""Which pods Berth is responsible for. It makes no other pod wait."""

from collections.abc import Mapping

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.domain import keys
from webhook.domain.selectors import LabelSelector


class Coverage:
    """The config gives part of the answer. The server fills in the rest, from what the API server has been told."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.switched_off = False
        self._selector = LabelSelector()
        cache.subscribe(kinds.NAMESPACE, self._on_namespace)

    def set(self, switched_off: bool, selector: LabelSelector) -> None:
        if (switched_off, selector) != (self.switched_off, self._selector):
            self.switched_off, self._selector = switched_off, selector
            self._changed()

    def includes(self, namespace: str) -> bool:
        if self.switched_off or self._cache.config.placement.observes(namespace):
            return False
        labels = self._cache.records(kinds.NAMESPACE).get(("", namespace))
        return labels is None or self._selects(labels)

    def decides_binds_in(self, namespace: str) -> bool:
        return self._cache.config.placement.route != "none" and self.includes(namespace)

    def _selects(self, labels: Mapping[str, str]) -> bool:
        return self._selector.matches(labels) and (keys.POLICY in labels or not self._cache.config.require_policy)

    def _on_namespace(self, _key: object, old: Mapping[str, str] | None, new: Mapping[str, str] | None) -> None:
        if old is not None and new is not None and self._selects(old) != self._selects(new):
            self._changed()

    def _changed(self) -> None:
        for node in self._cache.nodes:
            self._cache.node_changed(node)
