"""Elevation, slope and aspect from the Copernicus DEM, GLO-30, or from the user's own heights."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from pydantic import model_validator

from embercube.cube.errors import InputError
from embercube.cube.grid import Window
from embercube.cube.io.cog import Image
from embercube.cube.resample import Method, is_coarser, mean_of
from embercube.cube.sources import mosaic
from embercube.cube.sources.base import Address, Found, Request, Source, Tile
from embercube.cube.sources.overviews import GOOD_CELLS, overview_level
from embercube.cube.sources.services import service
from embercube.zarr_store.layer import VALUES, Layer
from embercube.zarr_store.location import Location

SERVICE = "https://copernicus-dem-30m.s3.amazonaws.com"
CREDIT = (
    "Produced using Copernicus WorldDEM-30 © DLR e.V. 2010-2014 and © Airbus Defence and Space GmbH "
    "2014-2018 provided under COPERNICUS by the European Union and ESA; all rights reserved."
)
LAYER = Layer(("elevation", "slope", "aspect_sin", "aspect_cos"), units=("m", "degree", "1", "1"))
HEIGHTS = Layer(("elevation",))
GLO_M = 30
FEET = {"ft": 0.3048, "foot": 0.3048, "feet": 0.3048, "us survey foot": 1200 / 3937, "us-ft": 1200 / 3937}
PART_M = 76_800
"""Side of the ground whose heights are resampled at once."""


def tile_key(latitude: str, longitude: str) -> str:
    """Return a 1° tile's path within the service."""
    name = f"Copernicus_DSM_COG_10_{latitude}_00_{longitude}_00_DEM"
    return f"{name}/{name}.tif"


class Terrain(Source):
    """Metres above the geoid, degrees of slope, and the direction that the slope faces."""

    any_grid = True
    neutral_settings = ("credit",)

    root: Address = SERVICE
    path: Address | None = None
    """The user's own heights, read like a `raster`, to which the next five settings go as well."""
    band: int | str | None = None
    variable: str | None = None
    crs: str | int | None = None
    nodata: float | None = None
    credit: str = ""

    @model_validator(mode="after")
    def _one_origin(self) -> "Terrain":
        if self.path and self.root != SERVICE:
            raise ValueError("give `path` for your own heights or `root` for a copy of GLO-30, but not both")
        for key in ("band", "variable", "crs", "nodata", "credit"):
            if getattr(self, key) not in (None, "") and not self.path:
                raise ValueError(f"`{key}` describes your own heights, so it needs `path`")
        return self

    @property
    def _heights(self) -> Source:
        from embercube.cube.sources.raster import Raster

        settings = self.model_dump(include={"path", "variable", "crs", "nodata", "credit", "as_of"})
        return Raster(source="raster", bands=None if self.band is None else (self.band,), **settings)

    @property
    def own_files(self) -> bool:
        return self.path is not None

    @property
    def per_fire(self) -> bool:
        return self.own_files and self._heights.per_fire

    @property
    def yearly(self) -> bool:
        return self.own_files and self._heights.yearly

    def find(self, request: Request) -> Found:
        if self.own_files:
            return self._find_own(request)
        root = Location.of(self.root, public=True)
        rimmed = [tile.grown(1) for tile in request.tiles]
        keys = [tile_key(*cell) for cell in mosaic.degree_cells(rimmed, 1)]
        with service("The Copernicus DEM"):
            images = mosaic.headers(root, keys)
            if not images:
                raise InputError(
                    f"The Copernicus DEM has no tile here: {root / keys[0]} does not exist. The sea and a "
                    "few countries have none. Check `root`, or leave out this descriptor."
                )
            groups = _pieces(list(images.values()), request.tiles)
            facts = mosaic.facts(
                images.values(), request.tiles, [piece for _, own in groups for piece in own]
            )
            return Found(
                LAYER, mosaic.as_inputs(images), request.year, "terrain glo-30", CREDIT, facts, GLO_M
            )

    def _find_own(self, request: Request) -> Found:
        found = self._heights.find(replace(request, tiles=[tile.grown(1) for tile in request.tiles]))
        if len(bands := found.layer.bands) != 1:
            raise InputError(
                f"{Location(str(self.path))} has the bands {', '.join(bands)}. Pick the heights with `band`."
            )
        metres = FEET.get("".join(found.layer.units).lower(), 1)
        inputs = tuple(replace(item, detail={**item.detail, "metres": metres}) for item in found.inputs)
        return replace(found, layer=LAYER, inputs=inputs, identity="terrain of own heights")

    def read(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        rimmed = [window.grown(1) for window in windows]
        for tile in self._read_own(found, rimmed) if self.own_files else self._read_glo(found, rimmed):
            bands = _derive(tile.arrays[VALUES][0], tile.window.pixel)
            yield replace(tile, window=tile.window.grown(-1), arrays={VALUES: bands})

    def _read_own(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        for tile in self._heights.read(replace(found, layer=HEIGHTS), windows):
            tile.arrays[VALUES] *= found.inputs[0].detail["metres"]
            yield tile

    def _read_glo(self, found: Found, windows: Sequence[Window]) -> Iterator[Tile]:
        with service("The Copernicus DEM"):
            groups = _pieces(mosaic.reopen(Location.of(self.root, public=True), found.inputs), windows)
            parts = zip(groups, mosaic.read_pieces([pieces for _, pieces in groups]), strict=True)
            for window in windows:
                tile = Tile(window, HEIGHTS.empty(window.shape))
                for (part, pieces), pixels in itertools.islice(parts, len(_parts(window))):
                    tile.arrays[VALUES][0, *part.within(window)] = _elevation(part, pieces, pixels)
                yield tile


def _method(window: Window) -> Method:
    return "average" if is_coarser(window.pixel, (GLO_M, GLO_M)) else "bilinear"


def _parts(window: Window) -> list[Window]:
    """Cut a window into squares whose heights fit in memory."""
    side = max(int(PART_M / window.pixel), 1)
    return [window] if max(window.shape) <= side else window.tiles(side)


def _pieces(images: Sequence[Image], windows: Sequence[Window]) -> list[tuple[Window, list[mosaic.Piece]]]:
    """Return each part of the windows, with what the files or their overviews hold for it."""
    levels = []
    for image in images:
        # Cells of nearly a pixel's size would show as ripples in the slope.
        level = overview_level(image, windows[0].pixel / GLO_M / GOOD_CELLS) if windows else None
        levels.append(image if level is None else image.overviews[level])
    return [
        (part, mosaic.pieces_of(levels, part, _method(part))) for window in windows for part in _parts(window)
    ]


def _elevation(window: Window, pieces: Sequence[mosaic.Piece], pixels: Sequence[np.ndarray]) -> np.ndarray:
    """Interpolate or average over a window.

    Each file adds its samples' shares of the weighted sum and of the weight. A pixel between two files
    therefore blends both, even where their columns differ in width.
    """
    sums = np.zeros((2, *window.shape), np.float32)
    for (image, warp, (rows, columns)), [heights] in zip(pieces, pixels, strict=True):
        if _method(window) == "average":
            sums += warp.sums(heights, image.nodata)
            continue
        known = np.isfinite(heights) & (heights != image.nodata)
        shares = np.pad([np.where(known, heights, 0), known], [(0, 0), (1, 1), (1, 1)]).astype(np.float32)
        sums += np.nan_to_num(warp.bilinear(shares, origin=(rows.start - 1, columns.start - 1)), copy=False)
    return mean_of(*sums)


def _rise(before: np.ndarray, here: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the central difference per pixel, or the one-sided one where a neighbour is missing."""
    back, forth = here - before, after - here
    return (np.where(np.isnan(back), forth, back) + np.where(np.isnan(forth), back, forth)) / 2


def _derive(heights: np.ndarray, pixel: float) -> np.ndarray:
    here = heights[1:-1, 1:-1]
    east = _rise(heights[1:-1, :-2], here, heights[1:-1, 2:]) / pixel
    north = _rise(heights[2:, 1:-1], here, heights[:-2, 1:-1]) / pixel
    steepness = np.hypot(east, north)
    length = np.where(steepness < 1e-4, np.inf, steepness)  # Flat ground faces nowhere, despite rounding.
    return np.stack([here, np.degrees(np.arctan(steepness)), -east / length, -north / length])
