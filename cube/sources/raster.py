"""The user's own rasters, in any CRS and format that GDAL reads."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from embercube.cube.errors import InputError
from embercube.cube.grid import TILE, Window
from embercube.cube.names import slug
from embercube.cube.resample import Box, Method, Warp
from embercube.cube.sources.base import Address, Found, Input, Request, Source, Tile
from embercube.cube.sources.footprints import coverage, outline
from embercube.cube.sources.raster_file import RasterFile, read_header
from embercube.cube.sources.raster_listing import Listing, list_files
from embercube.cube.sources.raster_parts import version_of_parts
from embercube.zarr_store.layer import VALUES, Layer
from embercube.zarr_store.location import Location

NO_CLASS = -(2**31)
MOST_VALUES = 8_000_000
"""Source values held at once. A window that needs more is read in parts."""


class Raster(Source):
    """One raster, one per fire or year, or a mosaic of several."""

    model_config = ConfigDict(populate_by_name=True, serialize_by_alias=True)

    path: Address
    """`{fire}` and `{year}` are filled in. A glob is a mosaic, in which the first valid file by name wins."""
    bands: tuple[int | str, ...] | None = Field(None, min_length=1)
    """Names, or numbers from 1. All by default."""
    nodata: float | None = None
    """A stored value that means missing, besides the one that the file declares."""
    categorical: bool = False
    is_embedding: bool = Field(False, alias="embedding")

    @model_validator(mode="after")
    def _one_kind(self) -> "Raster":
        if self.categorical and self.is_embedding:
            raise ValueError("a raster cannot be both categorical and an embedding. Remove one of the two")
        return self

    @property
    def embedding(self) -> bool:  # type: ignore[override]
        return self.is_embedding

    @property
    def per_fire(self) -> bool:
        return "{fire}" in self.path

    def find(self, request: Request) -> Found:
        listing = self._listing(request)
        near = {file.location: read_header(file.location) for file in listing.near(request.tiles)}
        covered = coverage(
            request.tiles,
            [(file.crs, outline(place, file.shape)) for file in near.values() for place in file.transforms],
        )
        if not near:
            location, file = listing.files[0].location, listing.files[0]
            given = location if len(listing.files) == 1 else Location(self.path)
            centre = request.window.footprint().centroid
            raise InputError(
                f"{given} does not overlap the study area"
                f"{f' of {request.fire}' if request.fire else ''} around longitude {centre.x:.2f}, latitude "
                f"{centre.y:.2f}. {Path(str(location)).name} lies {file.whereabouts()}. Check its CRS, or "
                "point `path` at a raster of this area."
            )
        layer = self._layer(list(near.values()))
        return Found(
            layer,
            tuple(self._input(location, file) for location, file in near.items()),
            request.year,
            identity=f"raster {'class' if self.categorical else ' '.join(layer.bands)}",
            facts={"coverage": covered, "download_bytes": 0},
        )

    def _listing(self, request: Request) -> Listing:
        """Return the files that `path` names for a request."""
        if self.per_fire and request.fire is None:
            raise InputError(
                f"{Location(self.path)} holds one raster per fire, so it cannot serve a map of another "
                "area. Give a `path` without {fire}."
            )
        fire = request.fire or ""
        names = [slug(fire)] if self.per_fire else [""]
        if (
            self.per_fire
            and fire.strip(".")
            and not set(fire) & set("/\\\0?#" if "://" in self.path else "/\\\0")
        ):
            names.insert(0, fire)
        template = self.path.replace("{year}", str(request.year))
        for any_case in (False, True) if self.per_fire else (False,):
            for name in names:
                if listing := list_files(template, name, any_case):
                    return listing
        tried = " or ".join(dict.fromkeys(str(Location(template.replace("{fire}", name))) for name in names))
        year = f" {{year}} is the year before the fire, {request.year}." if "{year}" in self.path else ""
        raise InputError(f"There is no raster at {tried}. Check `path`, or add the file.{year}")

    def _layer(self, files: Sequence[RasterFile]) -> Layer:
        names = [tuple(file.names[index] for index in file.choose(self.bands)) for file in files]
        for file, own in zip(files, names, strict=True):
            if self.categorical and len(own) != 1:
                raise InputError(
                    f"{file.location} has {len(own)} bands, but a categorical raster has one band of class "
                    "codes. Pick it with `bands`."
                )
            if not self.categorical and sorted(own) != sorted(names[0]):
                raise InputError(
                    f"{file.location} has the bands {', '.join(own)}, but {files[0].location} has "
                    f"{', '.join(names[0])}. Narrow `path`, or pick common ones with `bands`."
                )
        return Layer(("class",), "int32", "class", NO_CLASS) if self.categorical else Layer(names[0])

    def _input(self, location: Location, file: RasterFile) -> Input:
        paths = tuple(part.address for part in file.parts if part.is_local)
        return Input(str(location), version_of_parts(file.parts), paths)

    def _open(self, item: Input) -> RasterFile:
        """Give an input back the password and query that its id leaves out."""
        if "://" not in self.path:
            return read_header(Location(item.id))
        base, mark, query = self.path.partition("?")
        origin = "/".join(base.split("/")[:3]) if "@" in base else "/".join(item.id.split("/")[:3])
        return read_header(Location(f"{origin}/{item.id.split('/', 3)[3]}{mark}{query}"))

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        listing = Listing([self._open(item) for item in sorted(found.inputs, key=lambda item: item.id)])
        for window in windows:
            tile = Tile(window, found.layer.empty(window.shape))
            near = listing.near([window])
            for file in near:
                neighbours = [other for other in near if other is not file and file.offset_of(other)]
                self._paint(tile, found.layer, window, file, neighbours)
            yield tile

    def _paint(
        self, tile: Tile, layer: Layer, part: Window, file: RasterFile, neighbours: Sequence[RasterFile]
    ) -> None:
        """Fill the pixels of a tile's part that are still missing from one file."""
        warp = Warp(part, file.crs, file.transform, file.shape)
        method = self._method(file, part)
        box = warp.needs(method)
        if box is None:
            return
        size = len(layer.bands) * math.prod(side.stop - side.start for side in box)
        if size > MOST_VALUES and part.size > 1:
            for piece in _halves(part):
                self._paint(tile, layer, piece, file, neighbours)
            return
        data = self._values(file, layer, box)
        if method == "nearest":
            values = warp.nearest(data, np.nan)
        elif neighbours:
            values = self._blend_across_edges(warp, method, data, box, layer, file, neighbours)
        else:
            values = getattr(warp, method)(data)
        known = np.isfinite(values).all(axis=0)
        if self.embedding:
            zero = known & ~values.any(axis=0)
            tile.counts["zero_vector"] = tile.counts.get("zero_vector", 0) + int(zero.sum())
            known &= ~zero
        if self.categorical and ((values[:, known] % 1).any() or (abs(values[:, known]) >= -NO_CLASS).any()):
            raise InputError(
                f"{file.location} holds values that are no class codes: fractions, or numbers beyond 2³¹. "
                "Remove `categorical = true`, or set `nodata`."
            )
        out = tile.arrays[VALUES][:, *part.within(tile.window)]
        with np.errstate(invalid="ignore"):
            np.copyto(out, values, "unsafe", where=known & ~layer.valid({VALUES: out}))

    def _method(self, file: RasterFile, part: Window) -> Method:
        if self.categorical or self.embedding:
            return "nearest"
        row, column = part.cell
        corner = Window(part.epsg, row * TILE, column * TILE, row * TILE + 1, column * TILE + 1)
        return "average" if Warp(corner, file.crs, file.transform, file.shape).density > 1.5 else "bilinear"

    def _values(self, file: RasterFile, layer: Layer, box: Box) -> np.ndarray:
        if self.categorical:
            return file.read(file.choose(self.bands), box, self.nodata, codes=True)
        return file.read(file.choose(layer.bands), box, self.nodata)

    def _blend_across_edges(
        self,
        warp: Warp,
        method: Method,
        data: np.ndarray,
        box: Box,
        layer: Layer,
        file: RasterFile,
        neighbours: Sequence[RasterFile],
    ) -> np.ndarray:
        """Resample with a rim of pixels from the files that continue this one's grid, to leave no seam."""
        rim = math.ceil(warp.density) + 1
        padded = np.pad(data, [(0, 0), (rim, rim), (rim, rim)], constant_values=np.nan)
        origin = np.array([box[0].start, box[1].start]) - rim
        for other in neighbours:
            shift = np.array(file.offset_of(other))
            low = np.maximum(origin, shift)
            high = np.minimum(origin + padded.shape[1:], shift + other.shape)
            if (low < high).all():
                part = padded[:, *map(slice, low - origin, high - origin)]
                rows, columns = map(slice, low - shift, high - shift)
                theirs = self._values(other, layer, (rows, columns))
                np.copyto(part, theirs, where=np.isnan(part))
        values = getattr(warp, method)(padded, origin=tuple(origin))
        own = warp.nearest(np.isfinite(data).all(axis=0), False, (box[0].start, box[1].start))
        return np.where(own, values, np.nan)


def _halves(window: Window) -> tuple[Window, Window]:
    height, width = window.shape
    if height >= width:
        return window._replace(bottom=window.top + height // 2), window._replace(top=window.top + height // 2)
    return window._replace(right=window.left + width // 2), window._replace(left=window.left + width // 2)
