"""The `[labels]` table of a study."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator


class LabelSettings(BaseModel):
    """Distances in metres, and the size of each fire's sample."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    interior_m: float = Field(30, ge=0)
    exclusion_m: float = Field(500, ge=0)
    margin_m: float = Field(10_000, gt=0, le=200_000)
    block_m: float = Field(5000, ge=50)
    burned: int = Field(5000, ge=1, le=500_000)
    controls: int = Field(15_000, ge=1, le=500_000)
    water: str | Literal[False] | None = None
    """`worldcover`, a raster that is non-zero on water, or false. By default it follows the descriptors."""

    @field_validator("water", mode="before")
    @classmethod
    def _true_means_worldcover(cls, water: Any) -> Any:
        return "worldcover" if water is True or str(water).lower() == "worldcover" else water

    @model_validator(mode="after")
    def _leave_room_for_controls(self) -> Self:
        if self.margin_m <= self.exclusion_m:
            raise ValueError(
                f"margin_m ({self.margin_m:g}) must exceed exclusion_m ({self.exclusion_m:g}), since "
                "controls lie between the two"
            )
        return self
