"""Which pods Berth is responsible for. It makes no other pod wait."""

from collections.abc import Callable, Mapping

from webhook.apiserver import kinds
from webhook.cluster.cache import ClusterCache
from webhook.domain import keys


class Coverage:
    """The config gives part of the answer. The server fills in the rest, from what the API server has been told."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.switched_off = False
        self.selects: Callable[[Mapping[str, str]], bool] = lambda _: True  # Takes a namespace's labels.

    def set_switch(self, switched_off: bool) -> None:
        if switched_off != self.switched_off:
            self.switched_off = switched_off
            for node in self._cache.nodes:
                self._cache.node_changed(node)

    def includes(self, namespace: str) -> bool:
        config = self._cache.config
        if self.switched_off or config.placement.route == "none" or config.placement.observes(namespace):
            return False
        labels = self._cache.records(kinds.NAMESPACE).get(("", namespace))
        return labels is None or (self.selects(labels) and (keys.POLICY in labels or not config.require_policy))
