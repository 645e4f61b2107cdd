"""A cluster snapshot: files such as `kubectl get -o yaml` writes."""

from collections.abc import Iterable, Iterator

from webhook.cluster import kinds
from webhook.cluster.cache import ClusterCache
from webhook.cluster.kinds import Kind
from webhook.domain import schemas
from webhook.domain.errors import BadInput, quoted
from webhook.domain.objects import Json, dig
from webhook.files.documents import Document, Warn
from webhook.files.objects import read_objects


def read_snapshot(paths: Iterable[str], warn: Warn) -> list[Document]:
    documents = read_objects(paths, warn)
    for where, obj, _ in documents:
        if (obj["apiVersion"], obj["kind"]) == ("v1", "Status"):
            raise BadInput(
                f"{where}: this is an error from the API server, not a snapshot: {quoted(obj.get('message'))}"
            )
    return documents


def signs_of_a_partial_snapshot(documents: list[Document]) -> list[str]:
    """What shows that the files are not a whole cluster."""
    nodes = {dig(each.value, "metadata", "name") for each in documents if kinds.kind_of(each.value) is kinds.NODE}
    pods = [each.value for each in documents if kinds.kind_of(each.value) is kinds.POD]
    if missing := [kind for kind, found in (("Node", nodes), ("Pod", pods)) if not found]:
        return [
            f"the snapshot has no {' and no '.join(missing)}; use `kubectl get nodes,namespaces,pods,leases -A -o yaml`"
        ]
    unknown = {dig(pod, "spec", "nodeName") for pod in pods} - nodes - {None, ""}
    return (
        [f"the snapshot lacks {len(unknown)} node(s) to which its pods are bound, such as {quoted(min(unknown))}"]
        if unknown
        else []
    )


def load_snapshot(cache: ClusterCache, documents: Iterable[Document]) -> list[tuple[Kind, Json]]:
    """Fill the cache, and return the objects that went into it. Other kinds are skipped."""
    loaded = list(_load(cache, documents))
    cache.mark_synced(*kinds.WATCHED)
    return loaded


def _load(cache: ClusterCache, documents: Iterable[Document]) -> Iterator[tuple[Kind, Json]]:
    for where, obj, _ in documents:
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
