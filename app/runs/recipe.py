"""A fire under study, and how its cube is made."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from shapely.geometry.base import BaseGeometry

from embercube.cube.cube_grid import by_cell
from embercube.cube.grid import StudyArea, Window
from embercube.cube.sampling.labelling import Labelling
from embercube.cube.sources.base import Found, Input, Source
from embercube.runs.freshness import fingerprint, key_of, source_settings
from embercube.study.file import Study, public
from embercube.zarr_store.cube import Cell, Cube
from embercube.zarr_store.layer import Layer

WATER = "label"
"""The layer that holds the water mask, and so the name under which the mask's source is recorded."""
FOUND_FIELDS = ("year", "identity", "credit", "facts")


@dataclass(frozen=True)
class Fire:
    """A fire under study. `geometry` is in longitude and latitude; `area` is on its zone's grid."""

    name: str
    slug: str
    date: datetime.date
    area_ha: float
    geometry: BaseGeometry
    area: StudyArea
    region: str | None = None
    role: str | None = None
    year_only: bool = False
    """Whether only the year is known. `date` is then 1 January."""

    @property
    def last_day(self) -> datetime.date:
        """The latest day on which it may have begun."""
        return datetime.date(self.date.year, 12, 31) if self.year_only else self.date

    @property
    def when(self) -> str:
        """The date in ISO form, or the year if no more is known."""
        return str(self.date.year) if self.year_only else self.date.isoformat()

    @property
    def descriptor_year(self) -> int:
        return self.date.year - 1


@dataclass(frozen=True)
class Recipe:
    """A fire's cube as it should be, whether or not it has been built."""

    fire: Fire
    cube: Cube
    found: dict[str, Found]
    """By descriptor. One with no edition for the fire's year is absent."""
    labelling: Labelling
    checked: bool = True
    """False if the fire failed in this run, and these are the inputs that an earlier run found."""

    @property
    def tiles(self) -> dict[Cell, Window]:
        """The study area's tiles by their place in the cube."""
        return by_cell(self.fire.area.window, self.fire.area.tiles)

    @property
    def inputs(self) -> dict[str, tuple[Input, ...]]:
        """By layer."""
        water = {WATER: self.labelling.water[1].inputs} if self.labelling.water else {}
        return {name: found.inputs for name, found in self.found.items()} | water


def inputs_of(recipes: Iterable[Recipe]) -> list[Input]:
    return [item for recipe in recipes for inputs in recipe.inputs.values() for item in inputs]


def recorded(inputs: Iterable[Input]) -> list[dict[str, Any]]:
    """Return inputs as a cube stores them."""
    return [public(asdict(item)) for item in inputs]


def from_recorded(inputs: Iterable[Mapping[str, Any]]) -> tuple[Input, ...]:
    return tuple(Input(item["id"], item["version"], tuple(item["paths"]), item["detail"]) for item in inputs)


def table_of(name: str) -> str:
    """Return the study file's table for a layer's source."""
    return "labels" if name == WATER else f"descriptors.{name}"


def request_key(study: Study, name: str, source: Source, tiles: Sequence[Window], year: int | None) -> str:
    """Return the key of what a source is asked for a layer. The layer's name is no part of it."""
    return key_of(
        "request", study, source=source_settings(study, table_of(name), source), tiles=tiles, year=year
    )


def layer_key(
    study: Study, name: str, request: str, method: int, identity: str, layer: Layer, inputs: Iterable[Input]
) -> str:
    """Return the key of a layer's values, given the source's answer to a request."""
    found = study.portable(table_of(name), [public([item.id, item.version, item.detail]) for item in inputs])
    storage = layer.bands, layer.encoding, layer.nodata, layer.dtypes
    digests = sorted(map(fingerprint, found))
    return key_of(
        "layer", study, request=request, method=method, identity=identity, storage=storage, found=digests
    )


def layer_record(source: Source, request: str, key: str, found: Found) -> dict[str, Any]:
    """Return what a cube's provenance says of a layer before its tiles are made."""
    record = {"settings": public(source), "request": request, "key": key, "layer": found.layer.to_json()}
    return record | {field: getattr(found, field) for field in FOUND_FIELDS}
