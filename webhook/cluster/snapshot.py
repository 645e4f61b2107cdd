"""A cluster snapshot: files such as `kubectl get -o yaml` writes."""

from collections.abc import Iterable, Iterator

from webhook.cluster import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.kinds import Kind
from webhook.domain import schemas
from webhook.domain.errors import BadInput
from webhook.domain.objects import Json, dig
from webhook.files.documents import Document


def load_snapshot(cache: ClusterCache, documents: Iterable[Document]) -> list[tuple[Kind, Json]]:
    """Fill the cache, and return the objects that went into it. Other kinds are skipped."""
    loaded = list(_load(cache, documents))
    cache.mark_synced(*kinds.WATCHED)
    return loaded


def _load(cache: ClusterCache, documents: Iterable[Document]) -> Iterator[tuple[Kind, Json]]:
    for where, obj in documents:
        kind = kinds.kind_of(obj)
        if kind is None:
            continue
        try:
            schemas.parse(schemas.Pod if kind is kinds.POD else schemas.Object, obj)
            if not dig(obj, "metadata", "name"):
                raise BadInput("metadata.name is missing")
            cache.update(kind, obj)
        except BadInput as error:
            raise BadInput(f"{where}: {kind.name}: {error}") from None
        yield kind, obj
