"""Recognises the files of other tools in a repository's folders, so that they are not taken for broken manifests."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from webhook.domain.errors import BadInput
from webhook.domain.objects import dig
from webhook.files.documents import parse, read_bytes

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")
_STATES_A_KIND = re.compile(rb"\b(apiVersion|kind)[\"']?\s*:")
_PARTS_OF_AN_OBJECT = {"metadata", "spec", "items", "data"}


def is_meant_as_a_manifest(value: Any) -> bool:
    """A chart's Chart.yaml has an apiVersion, and a pipeline may have a kind, but neither has the rest."""
    if isinstance(value, list):
        return any(map(is_meant_as_a_manifest, value))
    stated = value.keys() & {"apiVersion", "kind"} if isinstance(value, dict) else set()
    return len(stated) == 2 or bool(stated and value.keys() & _PARTS_OF_AN_OBJECT)


def may_hold_a_manifest(data: bytes) -> bool:
    """For a file that cannot be parsed, such as one with another tool's YAML tags. UTF-16 has a 0 after each letter."""
    return bool(_STATES_A_KIND.search(data.replace(b"\0", b"")))


def inputs_of_other_tools(files: list[str]) -> dict[str, str]:
    """Those of the files that Kustomize or Helm must render first, each with what it is."""
    found: dict[str, str] = {}
    for file in map(Path, files):
        if file.name in KUSTOMIZATIONS:
            found[os.path.normpath(file)] = "a Kustomization, whose changes need `kubectl kustomize`"
            found |= {os.path.normpath(file.parent / name): "a Kustomize patch" for name in _patches(file)}
        elif any(folder.name == "templates" and (folder.parent / "Chart.yaml").is_file() for folder in file.parents):
            with suppress(BadInput):
                if b"{{" in read_bytes(str(file)):
                    found[os.path.normpath(file)] = "a chart's template, which needs `helm template`"
    return {file: found[key] for file in files if (key := os.path.normpath(file)) in found}


def _patches(kustomization: Path) -> list[str]:
    with suppress(BadInput):
        for document in parse(read_bytes(str(kustomization)), kustomization.name, lambda _: None):
            lists = (dig(document.value, field) for field in ("patches", "patchesStrategicMerge", "patchesJson6902"))
            entries = [each for listed in lists if isinstance(listed, list) for each in listed]
            return [name for each in entries if isinstance(name := dig(each, "path") or each, str)]
    return []
