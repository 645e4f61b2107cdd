"""What every section of the config shares."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from webhook.domain.errors import quoted, suggestion

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


def form(pattern: str, description: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{quoted(text)} is not {description}")
        return text

    return AfterValidator(check)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {quoted(value)}")
    return value


NUMBER = BeforeValidator(_not_boolean)

Namespace = Annotated[str, form(_DNS_LABEL, "a namespace's name")]
ALL_NAMESPACES = "*"
NamespaceOrAll = Annotated[str, form(rf"\*|{_DNS_LABEL}", "a namespace's name, or * for all")]
ObjectName = Annotated[str, form(_SUBDOMAIN, "a Kubernetes name: lower-case letters, digits, - and .")]
Key = Annotated[str, form(rf"({_SUBDOMAIN}/)?{_WORD}", "a label or annotation key")]
LabelValue = Annotated[str, form(rf"({_WORD})?", "a label value")]
Labels = dict[Key, LabelValue]
Uint32 = Annotated[int, Field(ge=0, le=2**32 - 1), NUMBER]
Level = Literal["reclaimed_cores", "shared_cores", "dedicated_cores", "system_cores"]
Family = Literal["cpu", "memory", "network"]


class Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        # A key left empty in YAML is null, and means its default.
        given = {key: value for key, value in data.items() if value is not None}
        # Pydantic then reports each unknown key, with this advice as its input.
        return given | {
            key: suggestion(key, known) or f"; known: {', '.join(known)}" for key in data if key not in known
        }
