"""Restrictions by namespace. They apply to new pods and to updates, and a pod cannot opt out of them."""

from collections.abc import Iterable, Iterator

from webhook.config.model import Config
from webhook.domain import keys
from webhook.domain.datasets import Placement
from webhook.domain.errors import Refusal, quoted


def _only(namespaces: Iterable[str]) -> str:
    return ", ".join(namespaces) or "none"


def exclusive(config: Config, namespace: str, placement: Placement | None) -> Iterator[Refusal]:
    if placement is Placement.EXCLUSIVE and not config.placement.allows_exclusive(namespace):
        yield Refusal(
            "exclusive_forbidden",
            f"{keys.PLACEMENT} is Exclusive, which namespace {quoted(namespace)} may not use; make it Shared. "
            f"Allowed in: {_only(config.placement.namespaces or ())}",
        )


def levels(config: Config, namespace: str, wanted: Iterable[str]) -> Iterator[Refusal]:
    for level, allowed in config.qos.allowed_namespaces.items():
        if level in wanted and namespace not in allowed:
            yield Refusal(
                "level_forbidden",
                f"{keys.LEVEL} {level} may not be used in namespace {quoted(namespace)}; allowed in: {_only(allowed)}",
            )


def class_id(config: Config, namespace: str, annotations: dict[str, str]) -> Iterator[Refusal]:
    key, allowed = config.network.net_class_annotation_key, config.qos.class_id_namespaces
    if allowed is not None and namespace not in allowed and annotations.get(key) is not None:
        yield Refusal(
            "class_id_forbidden",
            f"annotation {key} ({quoted(annotations[key])}) may not be set in namespace {quoted(namespace)}; "
            f"allowed in: {_only(allowed)}",
        )
