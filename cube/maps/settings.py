"""The `[map]` table of a study."""

from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class MapSettings(BaseModel):
    """Which model draws the maps, on which grid, and what they mask."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    descriptor: str | None = None
    """A descriptor or combination. By default an area's map takes all, and a fire's an embedding first."""
    learner: Literal["linear", "lightgbm"] = "linear"
    """For area maps and the backtest. The map of a fire always uses its probes."""
    resolution_m: float | None = Field(None, ge=10, le=100_000)
    """By default the pixel size of the finest descriptor."""
    crs: str | int | None = None
    """By default the UTM zone at the area's middle."""
    background: Literal["area", "surroundings"] | None = None
    """By default the area, if it holds enough fires."""
    non_burnable: tuple[int, ...] | dict[str, tuple[int, ...]] | None = None
    """Classes by descriptor. A plain list means WorldCover's, whose default serves if the study reads it."""
    breaks: tuple[float, ...] | None = None
    """The four scores between the five classes. By default they part the burnable land into fifths."""
    recent_years: int = Field(5, ge=1, le=200)
    """Land that burned in so many years before a map's year is flagged."""

    @field_validator("non_burnable", mode="before")
    @classmethod
    def _class_codes(cls, given: Any) -> Any:
        def codes(own: Any) -> list[int]:
            listed = list(own) if isinstance(own, list | tuple) else [own]
            if not all(isinstance(code, int) and not isinstance(code, bool) for code in listed):
                raise ValueError(
                    "give whole class codes, as in { cover = [18, 19] } or, for WorldCover, [50, 80]"
                )
            return listed

        if isinstance(given, dict):
            return {name: codes(own) for name, own in given.items()}
        return None if given is None else codes(given)

    @field_validator("breaks")
    @classmethod
    def _four_rising(cls, breaks: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if breaks is not None and (len(breaks) != 4 or any(a >= b for a, b in pairwise(breaks))):
            raise ValueError("give four rising scores, such as the class_breaks in an earlier map's map.json")
        return breaks
