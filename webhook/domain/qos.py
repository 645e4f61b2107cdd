"""Katalyst's QoS levels and network class ids."""

from collections.abc import Mapping

from webhook.domain import keys
from webhook.domain.errors import Refusal, not_one_of, quoted

RECLAIMED = "reclaimed_cores"
SHARED = "shared_cores"
DEDICATED = "dedicated_cores"
SYSTEM = "system_cores"
LEVELS = (RECLAIMED, SHARED, DEDICATED, SYSTEM)
MAX_CLASS_ID = 2**32 - 1


class Levels:
    """Reads a pod's level from its annotations, given each level's extra selector."""

    def __init__(self, selectors: Mapping[str, Mapping[str, str]]) -> None:
        self._pairs = {level: {**selectors.get(level, {}), keys.LEVEL: level} for level in LEVELS}
        self.keys = frozenset(key for pairs in self._pairs.values() for key in pairs)

    def matching(self, annotations: Mapping[str, str]) -> list[str]:
        """Every level that Katalyst might give the pod. If several match, Katalyst picks one at random."""
        if self.keys.isdisjoint(annotations):
            return []
        return [level for level in LEVELS if self._agreeing(level, annotations)]

    def stated(self, annotations: Mapping[str, str]) -> str | None:
        """The level that the pod states, or None. Raises Refusal if it is unknown or ambiguous."""
        if self.keys.isdisjoint(annotations):
            return None
        matching = self.matching(annotations)
        if not matching:
            for key in self._disagreeing(SHARED, annotations):
                allowed = LEVELS if key == keys.LEVEL else [self._pairs[SHARED][key]]
                raise Refusal("unknown_level", f"annotation {key} is {not_one_of(annotations[key], allowed)}")
            return None
        level = matching[0]
        for other in self.conflicts(level, annotations):
            first = self._agreeing(level, annotations)[0]
            raise Refusal(
                "level_conflict",
                f"annotation {first}={quoted(annotations[first])} means {level}, but {other}="
                f"{quoted(annotations[other])} does not; remove one, or make them agree",
            )
        return level

    def effective(self, annotations: Mapping[str, str]) -> str:
        """The level of a pod that exists already, and so cannot be refused. An ambiguous one gets the default."""
        matching = self.matching(annotations)
        return matching[0] if len(matching) == 1 else SHARED

    def conflicts(self, level: str, annotations: Mapping[str, str]) -> list[str]:
        """The annotations that would conflict with `level`."""
        if self.keys.isdisjoint(annotations):
            return []
        rivals = (key for other in LEVELS if other != level for key in self._agreeing(other, annotations))
        return list(dict.fromkeys([*self._disagreeing(level, annotations), *rivals]))

    def _agreeing(self, level: str, annotations: Mapping[str, str]) -> list[str]:
        return [key for key, value in self._pairs[level].items() if annotations.get(key) == value]

    def _disagreeing(self, level: str, annotations: Mapping[str, str]) -> list[str]:
        return [key for key, value in self._pairs[level].items() if annotations.get(key) not in (None, value)]


def stated_class_id(annotations: Mapping[str, str], key: str) -> int | None:
    text = annotations.get(key)
    if text is None:
        return None
    digits = text.lstrip("0") or "0"
    if not (text.isascii() and text.isdigit()) or len(digits) > 10 or int(digits) > MAX_CLASS_ID:
        raise Refusal(
            "invalid_class_id", f"annotation {key} is {quoted(text)}; allowed: decimal digits, 0 to {MAX_CLASS_ID}"
        )
    return int(digits)
