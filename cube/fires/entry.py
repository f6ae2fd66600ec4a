"""One `[[fires]]` table of the study file."""

import datetime as dt
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from embercube.cube.crs import BOX
from embercube.cube.sources.base import Address, beside_study

ACTIVATION = re.compile(r"EMSR\d{3,4}", re.IGNORECASE)
COLUMN_KEYS = ("name_column", "id_column", "date_column", "year_column", "region_column")
GOES_WITH = {
    **dict.fromkeys(("layer", "crs", "encoding"), ("path",)),
    **dict.fromkeys((*COLUMN_KEYS, "date_order"), ("path", "feed")),
    "root": ("cems", "feed"),
}
"""The keys that make sense for only some kinds of entry."""
FeedName = Literal["effis", "nifc", "calfire"]
DateOrder = Literal["dmy", "mdy", "ymd"]
Value = bool | int | float | str


def _calendar_day(value: Any) -> Any:
    if isinstance(value, dt.datetime):
        return value.date()
    if isinstance(value, int | float) or (isinstance(value, str) and value.isdigit()):
        raise ValueError(f"{value} is not a date; write year-month-day, such as 2023-07-18")
    return value


Day = Annotated[dt.date, BeforeValidator(_calendar_day)]


class Expectation(BaseModel):
    """Where and when an entry's fire should be. Its other fires are not studied."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    lon: float = Field(ge=-180, le=180)
    lat: float = Field(ge=-90, le=90)
    within_km: float = Field(25, gt=0)
    date: Day | None = None
    within_days: int = Field(7, ge=0)


class FireEntry(BaseModel):
    """A perimeter file, an agency's feed or a Copernicus EMS activation, and which of its fires to study."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    path: Address | None = None
    cems: str | None = None
    feed: FeedName | None = None
    root: Address | None = None
    """A URL that stands in for the feed or for Copernicus EMS; for the latter also a folder."""
    layer: str | None = None
    crs: str | int | None = None
    """For a file that does not state its own."""
    encoding: str | None = None
    """Of a file's text, such as "cp1253"."""

    name: str | None = Field(None, min_length=1)
    name_column: str | None = None
    id_column: str | None = None
    """Rows with one id and date are one fire, and rows with different ids never are."""
    date: Day | None = None
    date_column: str | tuple[str, str, str] | None = None
    """One column, or those of the year, the month and the day."""
    year_column: str | None = None
    """For fires that have no date, and to check the others. Empty text switches a recognised one off."""
    date_order: DateOrder | None = None
    region: str | None = None
    region_column: str | None = None
    role: Literal["benchmark", "pair"] | None = None
    credit: str | None = None
    """The publisher, as maps and the report should name it. By default the agency that is recognised."""

    since: Day | None = None
    until: Day | None = None
    min_ha: float | None = Field(None, ge=0)
    max_ha: float | None = Field(None, ge=0)
    area: tuple[float, float, float, float] | str | None = None
    """West, south, east and north in degrees, or a file of polygons."""
    names: tuple[str, ...] | None = None
    where: dict[str, Value | list[Value]] = Field(default_factory=dict)
    """The value, or values, that a column must hold."""
    prescribed: bool = False
    """Whether to study prescribed burns too."""
    expect: Expectation | None = None

    @property
    def origin(self) -> str:
        """The file, feed or activation."""
        return self.cems or self.feed or self.path or ""

    @property
    def columns(self) -> list[str]:
        """The columns that the keys name."""
        named = [getattr(self, key) or () for key in COLUMN_KEYS]
        return [*self.where, *(name for one in named for name in ([one] if isinstance(one, str) else one))]

    @field_validator("cems")
    @classmethod
    def _activation_code(cls, code: str | None) -> str | None:
        if code is not None and not ACTIVATION.fullmatch(code.strip()):
            raise ValueError(f"{code!r} is not an activation code such as EMSR675")
        return code and code.strip().upper()

    @field_validator("area")
    @classmethod
    def _area_beside_study(cls, area: Any, info: ValidationInfo) -> Any:
        return beside_study(area, info) if isinstance(area, str) and not BOX.fullmatch(area) else area

    @field_validator("date_column", mode="before")
    @classmethod
    def _one_or_three(cls, columns: Any) -> Any:
        if isinstance(columns, list | tuple) and len(columns) not in (1, 3):
            raise ValueError('give one column, or three such as ["YEAR", "MONTH", "DAY"]')
        return columns[0] if isinstance(columns, list | tuple) and len(columns) == 1 else columns

    @field_validator("names", mode="before")
    @classmethod
    def _one_name(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        kinds = [kind for kind in ("path", "feed", "cems") if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError("give one of path (a perimeter file), feed and cems (an activation code)")
        for key in ("name", "date", "region"):
            if getattr(self, key) is not None and getattr(self, f"{key}_column") is not None:
                raise ValueError(f"give either {key} or {key}_column, not both")
        if self.date and self.year_column:
            raise ValueError("give either date or year_column, not both")
        for key, allowed in GOES_WITH.items():
            if getattr(self, key) is not None and kinds[0] not in allowed:
                raise ValueError(f"{key} goes with {' or '.join(allowed)}; remove it")
        for low, high in (("since", "until"), ("min_ha", "max_ha")):
            first, last = getattr(self, low), getattr(self, high)
            if first is not None and last is not None and first > last:
                raise ValueError(f"{low} ({first}) is beyond {high} ({last}); swap them")
        return self
