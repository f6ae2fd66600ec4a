"""Place an area on a grid of its own."""

from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from embercube.cube.crs import Crs, crs_id, parse_crs
from embercube.cube.errors import InputError
from embercube.cube.grid import PIXEL_M, ROUND_TRIP_M, TILE, Window, reproject, utm_epsg
from embercube.zarr_store.layer import Layer

REACH_M = 1_000_000
"""How far from its central meridian a UTM zone is the default CRS. Lengths there are 1.2 % too long."""
MOST_PIXELS = 10**10
MOST_TILES = 1_000_000
"""In the bounding box, which is far larger than the land where that is scattered."""
LARGEST_PIXEL_M = 10_000
MASK_LAYER = Layer((), "uint8", "class")
"""1 where a pixel's centre is inside the outline, 0 elsewhere."""


class Area(NamedTuple):
    """An outline in a grid's CRS, its bounding pixels, and their parts in each tile that it reaches."""

    outline: BaseGeometry
    window: Window
    tiles: list[Window]

    @classmethod
    def of(cls, outline: BaseGeometry, epsg: int | str, pixel: float = PIXEL_M) -> "Area":
        """Place an outline that is given in the grid's metres."""
        if outline.area < pixel**2:
            raise InputError(
                f"The area is smaller than one {pixel:g} m pixel. Check its coordinates and the resolution."
            )
        window = Window.around(epsg, outline.bounds, -ROUND_TRIP_M, pixel)
        if outline.area / pixel**2 > MOST_PIXELS or window.size / TILE**2 > MOST_TILES:
            raise InputError(
                f"The area is too large: the limit is {MOST_PIXELS * pixel**2 / 1e6:,.0f} km² at {pixel:g} m."
                " Choose a coarser resolution, or take it in parts."
            )
        tiles = window.tiles()
        shapely.prepare(outline)
        reached = shapely.intersects(outline, shapely.box(*np.transpose([tile.bounds for tile in tiles])))
        return cls(outline, window, [tile for tile, keep in zip(tiles, reached, strict=True) if keep])


def place_area(outline: BaseGeometry, pixel_m: float = PIXEL_M, crs: Crs = None) -> Area:
    """Place a longitude, latitude outline on a grid, by default in the UTM zone at its middle."""
    if not PIXEL_M <= pixel_m <= LARGEST_PIXEL_M:
        raise InputError(
            f"The resolution must be from {PIXEL_M} to {LARGEST_PIXEL_M:,} metres, not {pixel_m:g}."
        )
    epsg = _middle_zone(outline) if crs is None else grid_crs(crs)
    projected = project(outline, epsg)
    west, _, east, _ = projected.bounds
    if crs is None and not max(500_000 - west, east - 500_000) <= REACH_M:
        raise _no_zone()
    if not np.isfinite(projected.bounds).all():
        raise InputError(f"The area lies outside the range of {parse_crs(crs).name}. Choose another crs.")
    return Area.of(projected, epsg, int(pixel_m) if pixel_m % 1 == 0 else float(pixel_m))


def project(shape: BaseGeometry, epsg: int | str) -> BaseGeometry:
    """Move a longitude, latitude shape into a projected CRS, where its long edges become curves."""
    return reproject(shapely.segmentize(shape, 0.02), 4326, epsg)


def grid_crs(crs: Crs) -> int | str:
    """Return the EPSG code of a projected CRS in metres, or its WKT if it has no code."""
    parsed = parse_crs(crs).to_2d()
    if not parsed.is_projected or any(axis.unit_conversion_factor != 1 for axis in parsed.axis_info):
        raise InputError(
            f"crs: {parsed.name} is not a projected CRS in metres. Name one that is, such as EPSG:3035."
        )
    return crs_id(parsed)


def _middle_zone(outline: BaseGeometry) -> int:
    west, south, east, north = outline.bounds
    if south < -80 or north > 84 or east - west > 60:
        raise _no_zone()
    return utm_epsg((west + east) / 2, (south + north) / 2)


def _no_zone() -> InputError:
    return InputError(
        "No UTM zone suits the area: it must lie between 80°S and 84°N, on one side of the antimeridian, and "
        f"span at most {2 * REACH_M // 1000:,} km from west to east. Name a crs, or take it in parts."
    )
