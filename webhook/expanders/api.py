"""The public API for plug-ins. Programs written against it keep working in later releases."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

__all__ = ["EnhancementExpander", "LevelExpander", "PodContext"]


@dataclass(frozen=True, kw_only=True)
class PodContext:
    """The pod, as earlier stages have left it. It is a copy: changing it changes nothing."""

    pod: Mapping[str, Any]
    namespace: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    level: str
    """The QoS level so far."""
    service: str | None
    dataset_mode: str | None
    """`Exclusive` or `Shared` for a worker."""


class LevelExpander:
    def override(self, level: str, context: PodContext) -> tuple[str, bool]:
        """Return a level, and whether it is to replace `level`."""
        return level, False


class EnhancementExpander:
    def override(self, family: str, values: dict[str, str], context: PodContext) -> tuple[dict[str, str], bool]:
        """Called for `cpu`, `memory` and `network`. Return the family's whole map, and whether to use it."""
        return values, False
