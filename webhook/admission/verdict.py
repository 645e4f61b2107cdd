"""The result of admission. Build one with `allowed`, `denied` or `patched`."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from webhook.admission.patch import patch_between
from webhook.domain.errors import Refusal
from webhook.domain.objects import Json, ReadOnlyJson
from webhook.expanders.mutation import Edit


class Observed(StrEnum):
    """What Berth would have done if it were not in observe mode."""

    PATCH = "would_patch"
    REFUSE = "would_refuse"


class Verdict(NamedTuple):
    result: ReadOnlyJson  # The object with the patch applied.
    patch: Sequence[Json] = ()
    warnings: Sequence[str] = ()
    refusals: Sequence[Refusal] = ()
    edits: Sequence[Edit] = ()
    observed: Observed | None = None
    waived: Sequence[Refusal] = ()  # The refusals that observe mode did not enforce.

    @classmethod
    def allowed(cls, obj: ReadOnlyJson, warnings: Sequence[str] = ()) -> "Verdict":
        return cls(obj, (), warnings)

    @classmethod
    def denied(cls, obj: ReadOnlyJson, refusals: Sequence[Refusal], warnings: Sequence[str] = ()) -> "Verdict":
        return cls(obj, (), warnings, refusals)

    @classmethod
    def patched(
        cls, obj: ReadOnlyJson, result: ReadOnlyJson, warnings: Sequence[str] = (), edits: Sequence[Edit] = ()
    ) -> "Verdict":
        """The patch is empty if `result` equals `obj`."""
        return cls(result, patch_between(obj, result), warnings, (), edits)

    @property
    def outcome(self) -> str:
        if self.observed:
            return self.observed.value
        return "refused" if self.refusals else "patched" if self.patch else "unchanged"

    @property
    def message(self) -> str:
        return "; ".join(map(str, self.refusals))

    @property
    def stages(self) -> list[str]:
        return list(dict.fromkeys(edit.stage for edit in self.edits))

    def as_observed(self, original: ReadOnlyJson) -> "Verdict":
        """Allow the object unchanged, with a warning that says what this verdict would have done."""
        if self.refusals:
            return Verdict(
                original,
                warnings=[f"observe mode: would refuse: {self.message}"],
                observed=Observed.REFUSE,
                waived=self.refusals,
            )
        if not self.patch:
            return self
        stages = ", ".join(self.stages) or "earlier additions"
        warnings = [f"observe mode: would change: {stages}", *self.warnings]
        return Verdict(original, warnings=warnings, edits=self.edits, observed=Observed.PATCH)
