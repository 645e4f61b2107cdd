"""Writes the files that follow from the code: the config's reference and schemas, the chart's keys, and versions."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from webhook import __version__
from webhook.config.model import REMOVED_CHART_VALUES, SCHEDULER_REMOVED, Config
from webhook.config.network import KatalystFlags, flag_name
from webhook.config.services import BUILT_IN, OPNI_SERVICE
from webhook.domain import enhancements, keys
from webhook.domain.qos import LEVELS

ROOT = Path(__file__).parents[1]
MARK = "<!-- From here on, written by `make docs`. -->\n"
Schema = dict[str, Any]


def _tidy(node: Any) -> Any:
    if isinstance(node, list):
        return [_tidy(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node == {"$ref": "#/definitions/Image"}:
        return {"anyOf": [node, {"type": "string"}]}
    renamed = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
    return {renamed.get(key, key): _tidy(value) for key, value in node.items() if key != "title"}


def definitions() -> Schema:
    schema = _tidy(Config.model_json_schema(ref_template="#/definitions/{model}"))
    nested = schema.pop("$defs")
    return {"Config": schema, **nested}


def _describe(field: Schema, known: Schema) -> tuple[str, str, Schema | None]:
    """A field's type in words, what follows its name in a path, and the section that it holds."""
    if "anyOf" in field:
        return _describe(field["anyOf"][0], known)
    if "$ref" in field:
        return "section", "", known[field["$ref"].rpartition("/")[2]]
    if choices := field.get("enum") or ("const" in field and [field["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices if choice), "", None
    for member, word, suffix in (("items", "list", "[]"), ("additionalProperties", "map", ".NAME")):
        if isinstance(field.get(member), dict):
            inner, _, section = _describe(field[member], known)
            return f"{word} of {inner}", suffix, section
    kind: str = field["type"]
    return {"string": "text", "object": "map"}.get(kind, kind), "", None


def _rows(section: Schema, prefix: str, known: Schema, seen: dict[int, str]) -> Iterator[str]:
    flags = {field.alias: flag_name(name) for name, field in KatalystFlags.model_fields.items()}
    for key, field in section["properties"].items():
        kind, suffix, inner = _describe(field, known)
        default = field.get("default")
        shown = "" if default in (None, "", [], {}) else f"`{json.dumps(default, separators=(', ', ': '))}`"
        text = field["description"] + (f" `{flags[key]}`" if prefix == "network." and key in flags else "")
        if inner and id(inner) in seen:
            text, inner = f"{text} Keys as in `{seen[id(inner)]}`.", None
        yield f"| `{prefix}{key}` | {kind} | {'required' if key in section.get('required', ()) else shown} | {text} |\n"
        if inner:
            seen[id(inner)] = f"{prefix}{key}"
            yield from _rows(inner, f"{prefix}{key}{suffix}.", known, seen)


def chart_constants() -> Schema:
    """What the chart's templates need to know of the code, so that they repeat no key and no default."""
    defaults = Config().model_dump(by_alias=True, exclude_none=True, exclude={"api_version", "kind"})
    network = Config().network
    annotation_keys = (network.net_class_annotation_key, *network.result_keys)
    return {
        "comment": "Written by `make docs`, from the code.",
        "keys": {name: value for name, value in vars(keys).items() if name.isupper()} | {"OPNI_SERVICE": OPNI_SERVICE},
        "enhancementAnnotations": enhancements.ANNOTATIONS,
        "annotationSettings": [name for name, value in defaults["network"].items() if value in annotation_keys],
        "levels": LEVELS,
        "topOomPriority": enhancements.TOP_OOM_PRIORITY,
        "schedulerRemoved": SCHEDULER_REMOVED,
        "removedValues": REMOVED_CHART_VALUES,
        "builtInServices": BUILT_IN,
        "defaults": defaults,
    }


def _for_helm() -> Schema:
    """Helm checks the schema first. It must let removed settings pass, so that the chart can say what to do."""
    known = definitions()
    placement = known["PlacementConfig"]["properties"]
    placement["route"]["enum"].append("schedulerName")
    placement["schedulerName"] = {"description": "Removed."}
    return known


def _with_version(path: Path) -> str:
    return re.sub(r'(?m)(^version: |^appVersion: |image\.version=")[^"\s]+', rf"\g<1>{__version__}", path.read_text())


def generated() -> dict[Path, str]:
    known = definitions()
    reference, values = ROOT / "docs/config.md", ROOT / "charts/berth/values.schema.json"
    table = "\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n" + "".join(_rows(known["Config"], "", known, {}))
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$ref": "#/definitions/Config",
        "definitions": known,
    }
    return {
        **{path: _with_version(path) for path in (ROOT / "charts/berth/Chart.yaml", ROOT / "Dockerfile")},
        reference: reference.read_text().partition(MARK)[0] + MARK + table,
        ROOT / "docs/config.schema.json": json.dumps(schema, indent=2) + "\n",
        ROOT / "charts/berth/files/constants.json": json.dumps(chart_constants(), indent=2) + "\n",
        values: json.dumps(json.loads(values.read_text()) | {"definitions": _for_helm()}, indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
