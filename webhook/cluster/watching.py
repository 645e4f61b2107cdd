"""Fills the cache from the API server's watches."""

from collections.abc import Hashable

import structlog

from webhook.apiserver import kinds
from webhook.apiserver.api import Api
from webhook.apiserver.kinds import Kind
from webhook.apiserver.watch import Watch
from webhook.clock import Pacer
from webhook.cluster.cache import ClusterCache, key_of
from webhook.domain.objects import Json

log = structlog.get_logger()


class _CacheStore:
    """One kind's table in the cache, as a Watch's store."""

    def __init__(self, cache: ClusterCache, kind: Kind) -> None:
        self._cache, self._kind, self._table = cache, kind, cache.records(kind)

    def put(self, obj: Json) -> Hashable | None:
        try:
            key = self._cache.update(self._kind, obj)
        except Exception as error:  # Whatever is wrong with one object, the others must still be watched.
            log.warning("object cannot be read", **self._cache.mark_unreadable(self._kind, obj, error)._asdict())
            return key_of(self._kind, obj)
        return key if key in self._table else None

    def remove(self, obj: Json) -> None:
        self._cache.apply_event(self._kind, obj, deleted=True)

    async def keep_only(self, keys: set[Hashable]) -> None:
        pacer, unreadable = Pacer(), {key for kind, key in self._cache.unreadable if kind is self._kind}
        for key in (self._table.keys() | unreadable) - keys:
            self._cache.delete(self._kind, key)
            await pacer.yield_if_due()
        self._cache.mark_synced(self._kind)


class CacheWatch(Watch):
    def __init__(self, api: Api, cache: ClusterCache, kind: Kind, claims_namespace: str) -> None:
        namespace = claims_namespace if kind is kinds.LEASE else None
        field_selector, activity = (kinds.UNFINISHED, cache.activity) if kind is kinds.POD else ("", None)
        super().__init__(api, kind, _CacheStore(cache, kind), cache.clock, namespace, field_selector, activity=activity)
        self._cache = cache

    async def run(self) -> None:
        if self.kind is kinds.POD:
            # List pods after claims. If a claim was deleted before Berth started, its pods are then all in the list.
            await self._cache.wait_for_sync(kinds.LEASE)
        await super().run()
