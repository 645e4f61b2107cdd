"""The output of `berth mutate`, in each of its formats."""

import difflib
from collections.abc import Sequence

import orjson

from webhook.admission.verdict import Verdict
from webhook.domain.errors import printable
from webhook.domain.objects import Json, ReadOnlyJson, dig
from webhook.files.documents import Document, one_or_list, to_json, to_yaml


def title_of(obj: Json) -> str:
    return printable(f"{obj['kind']} {dig(obj, 'metadata', 'name') or ''}".strip())


def show_mutated(output: str, originals: Sequence[Document], verdicts: Sequence[Verdict]) -> str:
    results = [verdict.result for verdict in verdicts]
    if output == "yaml":
        pairs = zip(originals, verdicts, strict=True)
        return "---\n".join(old.text if old.text and not new.patch else to_yaml(new.result) for old, new in pairs)
    if output == "json":
        return to_json(one_or_list(results))
    if output == "patch":
        return "".join(orjson.dumps(list(verdict.patch)).decode() + "\n" for verdict in verdicts)
    return "".join(diff(old.value, new.result) for old, new in zip(originals, verdicts, strict=True) if new.patch)


def diff(old: Json, new: ReadOnlyJson) -> str:
    before, after = (to_yaml(obj).splitlines(keepends=True) for obj in (old, new))
    return "".join(difflib.unified_diff(before, after, title_of(old), f"{title_of(old)} (after Berth)"))
