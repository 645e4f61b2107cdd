"""The Kubernetes objects in files."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from webhook.domain.datasets import RUNTIME_KINDS
from webhook.domain.errors import BadInput, quoted
from webhook.domain.objects import dig
from webhook.files.documents import Document, Warn, display_name, parse, read_bytes

_KINDS = (
    "List",
    "Pod",
    "StatefulSet",
    "AdvancedStatefulSet",
    "Node",
    "Namespace",
    "Lease",
    "PersistentVolumeClaim",
    "Dataset",
    "CustomNodeResource",
)
_SPELLINGS = {kind.lower(): kind for kind in (*_KINDS, *RUNTIME_KINDS.values())}
_GROUPS = ("apps/", "apps.kruise.io/", "coordination.k8s.io/", "data.fluid.io/", "workload.fluid.io/", "node.katalyst.")
_API_VERSION = re.compile(r"([a-z0-9.-]+/)?[a-z0-9-]+")


def read_objects(paths: Iterable[str], warn: Warn | None = None) -> list[Document]:
    """The Kubernetes objects in the files, with each List replaced by its items."""
    objects: list[Document] = []
    for path in (file for given in paths for file in files_in(given)):
        documents = parse(read_bytes(path), display_name(path), warn)
        if warn and not documents:
            warn(f"{display_name(path)} is empty")
        objects += (found for document in documents for found in objects_in(document, warn))
    return objects


def files_in(path: str) -> list[str]:
    """A file, or the YAML and JSON files at any depth of a folder. Hidden ones are left out."""
    folder = Path(path)
    if path == "-" or not folder.is_dir():
        return [path]
    found = [
        str(file)
        for file in sorted(folder.rglob("*"))
        if file.suffix in (".yaml", ".yml", ".json")
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
    if not found:
        raise BadInput(f"{display_name(path)}: the folder has no .yaml, .yml or .json file")
    return found


def objects_in(document: Document, warn: Warn | None = None) -> Iterator[Document]:
    where, value, path = document.where, document.value, (*document.path, "items")
    if isinstance(value, list):
        path = path[:-1]
        value = {"kind": "List", "items": value}
    if not isinstance(value, dict):
        raise BadInput(f"{where}: expected a Kubernetes object, found {quoted(value)}")
    kind = value.get("kind")
    if isinstance(kind, str) and kind.endswith("List") and isinstance(value.get("items", 0), list | None):
        if warn and dig(value, "metadata", "continue"):
            warn(f"{where}: this is only one page of a longer listing")
        for index, item in enumerate(value["items"] or ()):
            if kind != "List" and isinstance(item, dict) and "kind" not in item:  # As the API server lists them.
                item = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List"), **item}
            yield from objects_in(Document(f"{where}, item {index + 1}", item, None, document.line, (*path, index)))
        return
    for field in ("apiVersion", "kind"):
        if not isinstance(value.get(field), str) or not value[field]:
            raise BadInput(f"{where}: {field} is missing or not text, so this is not a Kubernetes object")
    # Other kinds are skipped, so a misspelt one would silently be neither mutated nor counted.
    plain = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", value["kind"]))).lower()
    ours = "/" not in value["apiVersion"] or value["apiVersion"].startswith(_GROUPS)
    if ours and (meant := _SPELLINGS.get(plain, kind)) != kind:
        raise BadInput(f"{where}: kind is {quoted(kind)} (did you mean {meant}?)")
    if not _API_VERSION.fullmatch(value["apiVersion"]):
        raise BadInput(f"{where}: apiVersion is {quoted(value['apiVersion'])}; allowed: such as v1 or apps/v1")
    yield document
