"""The `policies` section."""

from typing import Annotated, Literal

from pydantic import Field

from webhook.config.base import Level, Section


class Policy(Section):
    levels: Annotated[list[Level], Field(min_length=1)] | None = Field(
        None, description="The levels that pods may have. The first is every pod's default. Unset means all."
    )
    placements: list[Literal["Exclusive", "Shared"]] | None = Field(
        None, description="The placements that workers may have. `[]` allows no worker. Unset means both."
    )

    def allows_level(self, level: str) -> bool:
        return self.levels is None or level in self.levels

    def allows_placement(self, placement: str) -> bool:
        return self.placements is None or placement in self.placements
