"""What admission decides."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook.domain.errors import Refusal
from webhook.domain.tree import Json
from webhook.expanders.draft import Edit


class Verdict(NamedTuple):
    result: Json
    patch: Sequence[Json] = ()
    warnings: Sequence[str] = ()
    refusals: Sequence[Refusal] = ()
    edits: Sequence[Edit] = ()
    observed: str = ""  # What would have happened outside observe mode: "patch" or "refuse".

    @property
    def outcome(self) -> str:
        if self.observed:
            return f"would_{self.observed}"
        return "refused" if self.refusals else "patched" if self.patch else "unchanged"

    @property
    def message(self) -> str:
        return "; ".join(map(str, self.refusals))

    def as_observed(self, original: Json) -> "Verdict":
        """Change and refuse nothing, but say what would have been."""
        if self.refusals:
            return Verdict(original, warnings=[f"observe mode: would refuse: {self.message}"], observed="refuse")
        if not self.patch:
            return self
        stages = ", ".join(dict.fromkeys(edit.stage for edit in self.edits)) or "earlier additions"
        warnings = [f"observe mode: would change: {stages}", *self.warnings]
        return Verdict(original, warnings=warnings, edits=self.edits, observed="patch")
