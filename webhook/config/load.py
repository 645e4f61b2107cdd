"""Builds the config from a file, and from flags that override it."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from webhook.config.model import Config
from webhook.config.network import flag_name
from webhook.domain.errors import BadInput, not_one_of, quoted
from webhook.domain.json_edits import Path
from webhook.domain.schemas import field_name
from webhook.files.documents import Warn, display_name, parse, read_bytes

_UNKNOWN = "extra_forbidden"


class Source(NamedTuple):
    """Where the config comes from. `flags` has the text of each network flag given, by field."""

    path: str | None
    flags: Mapping[str, str]
    warn: Warn | None = None

    @property
    def name(self) -> str:
        return display_name(self.path) if self.path else "config"

    def read(self) -> bytes:
        return read_bytes(self.path) if self.path else b""

    def load(self, data: bytes | None = None) -> Config:
        data = self.read() if data is None else data
        if self.path and self.warn and not data.strip():
            self.warn(f"{self.name} is empty, so the defaults apply")
        documents = parse(data, self.name)
        if len(documents) > 1:
            raise BadInput(f"{documents[1].where}: a config file holds one document")
        config, faults = self.validate(documents[0].value if documents else {})
        if config is None:
            message = faults[0][1]
            raise BadInput(message if message.startswith("--") else f"{self.name}: {message}")
        return config

    def validate(self, values: Any) -> tuple[Config | None, list[tuple[Path, str]]]:
        """The config, or else all that is wrong with it, each fault with its place."""
        if self.flags and isinstance(values, dict) and isinstance(values.get("network"), dict | None):
            overrides = {to_camel(field): _flag_value(field, text) for field, text in self.flags.items()}
            values = {**values, "network": {**(values.get("network") or {}), **overrides}}
        try:
            return Config.model_validate(values), []
        except ValidationError as error:
            # A misspelt key comes first, since it may be why another is missing.
            return None, [self._describe(each) for each in sorted(error.errors(), key=lambda e: e["type"] != _UNKNOWN)]

    def _describe(self, error: Mapping[str, Any]) -> tuple[Path, str]:
        # Pydantic also names the branch of a union, and marks a fault in a map's key.
        path = tuple(step for step in error["loc"] if not (isinstance(step, str) and step.endswith("]")))
        for field in self.flags:
            if path[:2] == ("network", to_camel(field)):
                return path, f"{flag_name(field)}: {_cause(error)}"
        section = path[:-1] if error["type"] == _UNKNOWN else path
        return path, ": ".join(filter(None, [field_name(section), _cause(error)]))


def _flag_value(field: str, text: str) -> object:
    return [key.strip() for key in text.split(",") if key.strip()] if field == "net_attributes_keys" else text


def _cause(error: Mapping[str, Any]) -> str:
    found = error["input"]
    match error["type"]:
        case "value_error":
            return str(error["ctx"]["error"])
        case "extra_forbidden":
            return f"unknown key {quoted(error['loc'][-1])}{found}"
        case "missing":
            return "is required"
        case "literal_error" if isinstance(found, str):
            return not_one_of(found, re.findall(r"'([^']+)'", error["ctx"]["expected"]))
        case "string_type" if isinstance(found, bool | int | float):
            return f"must be text, but reads as {quoted(found)}; put it in quotes"
        case "model_type" | "dict_type":
            return f"must be a map, not {quoted(found)}"
    return f"{error['msg'].replace('Input should', 'must')}, not {quoted(found)}"
