"""The cluster as files, such as `kubectl get -o yaml` writes."""

from collections.abc import Iterable, Iterator

from webhook.cluster import kinds
from webhook.cluster.kinds import Kind
from webhook.cluster.view import View
from webhook.domain import shapes
from webhook.domain.errors import BadInput
from webhook.domain.tree import Json, dig
from webhook.files.documents import Document


def load_snapshot(view: View, documents: Iterable[Document]) -> list[tuple[Kind, Json]]:
    """Fill the view, and return the objects that went into it. Other kinds are passed over."""
    loaded = list(_load(view, documents))
    view.synced = True
    return loaded


def _load(view: View, documents: Iterable[Document]) -> Iterator[tuple[Kind, Json]]:
    for where, obj in documents:
        kind = kinds.kind_of(obj)
        if kind is None:
            continue
        try:
            shapes.check(shapes.Pod if kind is kinds.POD else shapes.Object, obj)
            if not dig(obj, "metadata", "name"):
                raise BadInput("metadata.name is missing")
            view.add(kind, obj)
        except BadInput as error:
            raise BadInput(f"{where}: {kind.name}: {error}") from None
        yield kind, obj
