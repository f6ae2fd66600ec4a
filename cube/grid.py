"""Grids: windows of square pixels in a projected CRS, their tiles, and a fire's place on its UTM zone."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS, Transformer
from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError

PIXEL_M = 10
"""The pixel size of a fire's cube, and the finest of an area's."""
FALSE_NORTHING = 10_000_000
"""Metres that a southern UTM zone adds to the northings of its northern twin."""
ROUND_TRIP_M = 0.01
"""How far an edge may stray on its way to degrees and back, without gaining a row of pixels."""
TILE = 1024
"""Side of a tile in pixels. Tile edges lie on multiples of it, counted from the origin of the CRS."""


class Window(NamedTuple):
    """A north-up rectangle of square pixels in a projected CRS.

    Rows and columns count from the origin of the CRS. At 10 m, column c spans eastings 10c to 10c + 10, and
    row r spans northings -10r down to -10r - 10. Rows are therefore mostly negative. The ends are exclusive.
    """

    epsg: int | str
    """The EPSG code, or the WKT of a CRS that has none."""
    top: int
    left: int
    bottom: int
    right: int
    pixel: float = PIXEL_M
    """Side of a pixel in metres."""

    @classmethod
    def around(
        cls, epsg: int | str, bounds: Iterable[float], margin: float = 0, pixel: float = PIXEL_M
    ) -> "Window":
        """Return the smallest window that holds west, south, east, north bounds and a margin, in metres."""
        west, south, east, north = bounds
        edges = -(north + margin), west - margin, -(south - margin), east + margin
        # An edge of the grid divided by a size such as 27.3 m is not quite a whole number.
        top, left, bottom, right = (round(edge / pixel, 8) if pixel % 1 else edge / pixel for edge in edges)
        return cls(epsg, math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right), pixel)

    def at(self, top: int, left: int, bottom: int, right: int) -> "Window":
        """Return another window of the same grid."""
        return Window(self.epsg, top, left, bottom, right, self.pixel)

    def grown(self, pixels: int) -> "Window":
        """Return this window with a rim of so many pixels."""
        return self.at(self.top - pixels, self.left - pixels, self.bottom + pixels, self.right + pixels)

    @property
    def crs(self) -> str:
        """The CRS as text that pyproj and rasterio accept."""
        return self.epsg if isinstance(self.epsg, str) else f"EPSG:{self.epsg}"

    @property
    def utm_zone(self) -> int | None:
        """The number of the WGS 84 UTM zone; None in any other CRS."""
        is_utm = isinstance(self.epsg, int) and self.epsg // 100 in (326, 327) and 1 <= self.epsg % 100 <= 60
        return int(self.epsg) % 100 if is_utm else None

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def size(self) -> int:
        return max(self.shape[0], 0) * max(self.shape[1], 0)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north edges in metres."""
        return (
            self.left * self.pixel,
            -self.bottom * self.pixel,
            self.right * self.pixel,
            -self.top * self.pixel,
        )

    @property
    def transform(self) -> Affine:
        return Affine(self.pixel, 0, self.left * self.pixel, 0, -self.pixel, -self.top * self.pixel)

    @property
    def x(self) -> np.ndarray:
        """Eastings of the pixel centres."""
        return (np.arange(self.left, self.right) + 0.5) * self.pixel

    @property
    def y(self) -> np.ndarray:
        """Northings of the pixel centres."""
        return -(np.arange(self.top, self.bottom) + 0.5) * self.pixel

    @property
    def cell(self) -> tuple[int, int]:
        """Lattice row and column of the tile that holds the north-west pixel."""
        return self.top // TILE, self.left // TILE

    @property
    def padded(self) -> "Window":
        """The window, grown north and west to the lattice so that each tile of its cube is a shard."""
        row, column = self.cell
        return self._replace(top=row * TILE, left=column * TILE)

    def overlap(self, other: "Window") -> "Window":
        """Return the common part, whose size is 0 if there is none."""
        return self.at(*map(max, self[1:3], other[1:3]), *map(min, self[3:5], other[3:5]))

    def hull(self, *others: "Window") -> "Window":
        """Return the smallest window that holds this one and the others."""
        _, tops, lefts, bottoms, rights, _ = zip(self, *others, strict=True)
        return self.at(min(tops), min(lefts), max(bottoms), max(rights))

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Return this window's rows and columns in an array that covers `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def tiles(self, side: int = TILE) -> list["Window"]:
        """Cut along the lattice, row by row."""
        return [
            self.overlap(self.at(top, left, top + side, left + side))
            for top in range(self.top // side * side, self.bottom, side)
            for left in range(self.left // side * side, self.right, side)
        ]

    def blocks(self, side: int) -> list["Window"]:
        """Cut from the window's own corner, row by row, as a GeoTIFF of it is cut."""
        return [
            self.overlap(self.at(top, left, top + side, left + side))
            for top in range(self.top, self.bottom, side)
            for left in range(self.left, self.right, side)
        ]

    def footprint(self, epsg: int | str = 4326) -> BaseGeometry:
        """Return the outline in another CRS, with enough vertices to follow its curve."""
        outline = shapely.segmentize(shapely.box(*self.bounds), max(self.shape) * self.pixel / 16)
        return reproject(outline, self.epsg, epsg)


_transformers: dict[tuple[int | str | CRS, int | str], Transformer] = {}


def transformer(source: int | str | CRS, target: int | str) -> Transformer:
    """Return a cached x, y transformer between two EPSG codes or CRS definitions."""
    if (source, target) not in _transformers:
        _transformers[source, target] = Transformer.from_crs(source, target, always_xy=True)
    return _transformers[source, target]


def reproject(geometry: BaseGeometry, source: int | str | CRS, target: int | str) -> BaseGeometry:
    """Move the vertices of a geometry, or of an array of them, to another CRS."""
    return shapely.transform(geometry, transformer(source, target).transform, interleaved=False)


def utm_epsg(lon: float, lat: float) -> int:
    """Return the EPSG code of the nominal 6° UTM zone of a point."""
    return (32600 if lat >= 0 else 32700) + int((lon + 180) // 6) % 60 + 1


class StudyArea(NamedTuple):
    """The land within the margin of one fire's perimeter."""

    perimeter: BaseGeometry
    """In the fire's zone."""
    window: Window
    """The area's bounding pixels."""
    tiles: list[Window]
    """The window's parts in each tile that the area reaches."""

    @property
    def grid(self) -> Window:
        """The cube's extent: the window with its padding."""
        return self.window.padded


MAX_SPAN_M = 1_000_000


def study_area(name: str, perimeter: BaseGeometry, margin_m: float) -> StudyArea:
    """Place a longitude, latitude perimeter and its margin on the grid of its UTM zone."""
    west, south, east, north = perimeter.bounds
    reach = (margin_m + 1000) / (111_000 * max(math.cos(math.radians(max(-south, north))), 0.01))
    if west - reach < -180 or east + reach > 180 or east - west > 180:
        raise InputError(
            f"The study area of {name} reaches the antimeridian (180°), where catalogue searches and "
            "source footprints wrap around the globe. Leave this fire out, or lower labels.margin_m."
        )
    if south < -80 or north > 84:
        raise InputError(f"{name} lies beyond 80°S or 84°N, where there is no UTM zone. Leave it out.")
    epsg = utm_epsg((west + east) / 2, (south + north) / 2)
    projected = reproject(perimeter, 4326, epsg)
    span = np.ptp(np.reshape(projected.bounds, (2, 2)), axis=0).max()
    if not span <= MAX_SPAN_M:
        raise InputError(
            f"{name} spans more than {MAX_SPAN_M // 1000:,} km, the limit for one fire. "
            "Give its distant parts names of their own."
        )
    window = Window.around(epsg, projected.bounds, margin_m)
    tiles = window.tiles()
    shapely.prepare(projected)
    near = shapely.dwithin(projected, shapely.box(*np.transpose([tile.bounds for tile in tiles])), margin_m)
    return StudyArea(projected, window, [tile for tile, keep in zip(tiles, near, strict=True) if keep])
