"""Distance, density or classes from the user's own points, lines and polygons."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import shapely
from pydantic import Field, model_validator

from embercube.cube.crs import parse_crs
from embercube.cube.errors import InputError, SourceError
from embercube.cube.grid import Window
from embercube.cube.sources.base import Address, Found, Input, Request, Source, Tile
from embercube.cube.sources.vector import measures
from embercube.cube.sources.vector.features import LINE, POINT, POLYGON, VectorFeatures, draw, read_features
from embercube.cube.sources.versions import per_run
from embercube.zarr_store.layer import CLASSES, NO_CLASS, VALUES, Layer
from embercube.zarr_store.location import Location

FARTHEST_DEGREES = 5
"""Shapes that all lie further from the study area are taken for a mistake in their CRS."""
WIDEST_RADIUS = 500
"""In pixels."""
DENSITIES = {
    POINT: (measures.point_density, "km-2"),
    LINE: (measures.line_density, "km km-2"),
    POLYGON: (measures.polygon_share, "1"),
}
_features = per_run(8)(read_features)
_loading = threading.Lock()


class Vector(Source):
    """One band from a vector file, or from one for each year."""

    any_grid = True
    neutral_settings = ("credit",)

    path: Address
    """`{year}` is filled in."""
    layer: str | None = None
    crs: str | int | None = None
    """For a file that states none."""
    encoding: str | None = None
    measure: Literal["distance", "density"] | None = None
    """The distance by default, unless `column` is given."""
    radius_m: float = Field(0, ge=0, allow_inf_nan=False)
    """Average a density over the pixels within this distance."""
    column: str | None = None
    """Take classes from this column."""
    background: int | None = Field(None, gt=NO_CLASS, lt=-NO_CLASS)
    """The class where there is no shape. Such pixels are missing by default."""
    credit: str = ""

    @model_validator(mode="after")
    def _agree(self) -> "Vector":
        if self.measure and self.column:
            raise ValueError(
                "give `measure` for a distance or density, or `column` for classes, but not both"
            )
        if self.radius_m and self.measure != "density":
            raise ValueError('`radius_m` goes with `measure = "density"`')
        if self.background is not None and not self.column:
            raise ValueError("`background` is a class, so it goes with `column`")
        if self.as_of is not None and self.yearly:
            raise ValueError("`as_of` is the year of a static file, but `path` holds {year}. Remove one")
        parse_crs(self.crs)
        return self

    @property
    def own_files(self) -> bool:
        return True

    @property
    def yearly(self) -> bool:
        return "{year}" in self.path

    def _location(self, year: int) -> Location:
        return Location(self.path.replace("{year}", str(year)))

    def _read(self, location: Location, afresh: bool = False) -> VectorFeatures:
        with _loading:
            if afresh:
                _features.cache_clear()  # type: ignore[attr-defined]
            return _features(
                location.address, self.layer, self.crs, self.encoding, self.column, str(location)
            )

    def find(self, request: Request) -> Found:
        location, window = self._location(request.year), request.window
        features = self._read(location)
        if self.radius_m > WIDEST_RADIUS * window.pixel:
            raise InputError(
                f"`radius_m` may be {WIDEST_RADIUS} pixels at most: {WIDEST_RADIUS * window.pixel:,g} m. "
                "Lower it, or choose a coarser resolution."
            )
        extent, area = shapely.box(*features.bounds).envelope, window.footprint()
        classes_only_there = self.column and self.background is None
        if not shapely.distance(extent, area) <= (0 if classes_only_there else FARTHEST_DEGREES):
            raise InputError(
                f"{location} does not reach the study area{f' of {request.fire}' if request.fire else ''} "
                f"around longitude {area.centroid.x:.2f}, latitude {area.centroid.y:.2f}. It lies around "
                f"longitude {extent.centroid.x:.2f}, latitude {extent.centroid.y:.2f}. Check its CRS, or "
                "point `path` at a file of this area."
            )
        layer = self._layer(features, location)
        paths = (location.address,) if location.is_local else ()
        return Found(
            layer,
            (Input(str(location), features.version, paths),),
            request.year,
            # Names are numbered in their order, so two files with other names do not share their codes.
            identity=" ".join(["vector", *layer.bands, *layer.units, *features.names.values()]),
            credit=self.credit,
            facts={"coverage": 1.0, "download_bytes": 0},
        )

    def _layer(self, features: VectorFeatures, location: Location) -> Layer:
        if self.column:
            return replace(CLASSES, classes=features.names)
        if self.measure != "density":
            return Layer(("distance",), units=("m",))
        if len(features.kinds) > 1:
            kinds = " and ".join(("points", "lines", "polygons")[kind] for kind in features.kinds)
            raise InputError(f"{location} holds {kinds}, whose densities do not add up. Keep one kind.")
        return Layer(("density",), units=(DENSITIES[features.kinds[0]][1],))

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        location, version = self._location(found.year), found.inputs[0].version
        features = self._read(location)
        if features.version != version and (features := self._read(location, afresh=True)).version != version:
            raise SourceError(f"{location} changed while it was being read.")
        for window in windows:
            yield Tile(
                window, {VALUES: self._values(features, window)[None].astype(found.layer.dtype, copy=False)}
            )

    def _values(self, features: VectorFeatures, window: Window) -> np.ndarray:
        with _loading:
            drawing = draw(features, window.epsg, window.pixel)
        if features.codes is not None:
            nothing = NO_CLASS if self.background is None else self.background
            return np.append(features.codes[drawing.rows], nothing)[measures.shape_at(drawing, window)]
        if self.measure == "density":
            radius = self.radius_m / window.pixel
            density = DENSITIES[features.kinds[0]][0](drawing, window.grown(math.floor(radius)))
            return measures.disc_means(density, radius) if radius >= 1 else density
        if not len(drawing.segments):
            return np.full(window.shape, np.nan)
        return measures.distance(drawing, window)
