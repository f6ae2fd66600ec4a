"""The `[map]` table of a study."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class MapSettings(BaseModel):
    """Which model draws the maps, and what they mask."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    descriptor: str | None = None
    """A descriptor or combination. By default the first embedding, else the first descriptor."""
    learner: Literal["linear", "lightgbm"] = "linear"
    """For area maps and the backtest. The map of a fire always uses its probes."""
    non_burnable: tuple[int, ...] = (50, 60, 70, 80)
    """WorldCover classes: built-up, bare, snow and ice, water. The open sea is always non-burnable."""
    recent_years: int = Field(5, ge=1, le=200)
    """Land that burned in so many years before a map's year is flagged."""
