"""A cluster snapshot: files such as `kubectl get -o yaml` writes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from webhook.apiserver import kinds
from webhook.apiserver.kinds import Kind
from webhook.cluster.cache import ClusterCache
from webhook.domain import schemas
from webhook.domain.errors import BadInput, quoted
from webhook.domain.objects import Json, dig
from webhook.files.documents import Document, Warn
from webhook.files.large import is_large, pack, stream_objects, unpack
from webhook.files.objects import files_in, read_objects

# Pods come last, so that the claims and Datasets are known when they are read.
_READ_LAST = "Pod"


class Snapshot:
    """Its objects are kept packed, and can be gone through more than once."""

    def __init__(self, paths: Iterable[str], warn: Warn) -> None:
        self._by_kind: dict[str, list[tuple[str, bytes]]] = {}
        self._nodes: set[str] = set()
        self._nodes_of_pods: set[str] = set()
        for path in (file for given in paths for file in files_in(given)):
            if not (is_large(path) and self._stream(path, warn)):
                for document in read_objects([path], warn):
                    self._add(document)

    def _stream(self, path: str, warn: Warn) -> bool:
        """If that fails, the file must be read whole, and nothing of it is kept."""
        before = {kind: len(found) for kind, found in self._by_kind.items()}
        if not (was_read := stream_objects(path, warn, self._add)):
            self._by_kind = {kind: self._by_kind[kind][:count] for kind, count in before.items()}
        return was_read

    def _add(self, document: Document) -> None:
        where, obj = document.where, document.value
        if (obj["apiVersion"], obj["kind"]) == ("v1", "Status"):
            raise BadInput(
                f"{where}: this is an error from the API server, not a snapshot: {quoted(obj.get('message'))}"
            )
        if isinstance(obj.get("metadata"), dict):
            obj["metadata"].pop("managedFields", None)
        self._by_kind.setdefault(obj["kind"], []).append((where, pack(obj)))
        if kinds.kind_of(obj) is kinds.NODE:
            self._nodes.add(str(dig(obj, "metadata", "name")))
        elif kinds.kind_of(obj) is kinds.POD:
            self._nodes_of_pods.add(str(dig(obj, "spec", "nodeName") or ""))

    def __iter__(self) -> Iterator[Document]:
        for kind in sorted(self._by_kind, key=lambda kind: kind == _READ_LAST):
            yield from self.of_kind(kind)

    def of_kind(self, kind: str) -> Iterator[Document]:
        return (Document(where, unpack(data)) for where, data in self._by_kind.get(kind, ()))

    @property
    def has_nodes_or_pods(self) -> bool:
        return bool(self._nodes or self._nodes_of_pods)

    def sign_of_being_partial(self) -> str | None:
        """What shows that the files are not a whole cluster."""
        if missing := [kind for kind, found in (("Node", self._nodes), ("Pod", self._nodes_of_pods)) if not found]:
            command = "kubectl get nodes,namespaces,pods,leases -A -o yaml"
            return f"the snapshot has no {' and no '.join(missing)}; use `{command}`"
        if unknown := self._nodes_of_pods - self._nodes - {""}:
            example = quoted(min(unknown))
            return f"the snapshot lacks {len(unknown)} node(s) to which its pods are bound, such as {example}"
        return None


@contextmanager
def naming_errors(document: Document) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{document.where}: {document.value['kind']}: {error}") from None


def load_document(cache: ClusterCache, kind: Kind, document: Document) -> None:
    """Check the object, and put it into the cache if that keeps its kind."""
    obj = document.value
    with naming_errors(document):
        schemas.parse(schemas.Pod if kind is kinds.POD else schemas.Object, obj)
        if not dig(obj, "metadata", "name"):
            raise BadInput("metadata.name is missing")
        if kinds.kind_of(obj):
            cache.update(kind, obj)


def load_snapshot(cache: ClusterCache, documents: Iterable[Document]) -> list[tuple[Kind, Json]]:
    """Fill the cache, and return the objects that went into it. Other kinds are skipped."""
    loaded = []
    for document in documents:
        if kind := kinds.kind_of(document.value):
            load_document(cache, kind, document)
            loaded.append((kind, document.value))
    cache.mark_synced(*kinds.WATCHED)
    return loaded
