"""Where tiles and source grids lie: outlines, coverage, and cells of longitude and latitude."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import shapely
import shapely.affinity
from affine import Affine
from pyproj import CRS, Geod
from shapely.geometry.base import BaseGeometry

from embercube.cube.grid import Window, reproject, transformer
from embercube.cube.resample import Box, Warp

_parsed = lru_cache(maxsize=64)(CRS.from_user_input)


def outline(transform: Affine, shape: tuple[int, int]) -> BaseGeometry:
    """Return the ground that a grid covers, in its own CRS."""
    a, b, c, d, e, f = transform[:6]
    return shapely.affinity.affine_transform(shapely.box(0, 0, shape[1], shape[0]), (a, b, d, e, c, f))


def pixel_sides(crs: int | str, transform: Affine, shape: tuple[int, int]) -> tuple[float, float]:
    """Return the height and width in metres of a grid's middle pixel."""
    a, b, _, d, e, _ = transform[:6]
    parsed, nominal = _parsed(crs), np.array([math.hypot(b, e), math.hypot(a, d)])
    nominal *= parsed.axis_info[0].unit_conversion_factor
    row, column = shape[0] / 2, shape[1] / 2
    x, y = transform @ (column + np.array([0, 0, -0.5, 0.5]), row + np.array([-0.5, 0.5, 0, 0]))
    lon, lat = transformer(crs, 4326).transform(x, y)
    measured = Geod(ellps="WGS84").inv(lon[::2], lat[::2], lon[1::2], lat[1::2])[2]
    # Only degrees, and projections such as Web Mercator, are far from the metres on the ground.
    height, width = np.where(np.abs(measured / nominal - 1) > 0.02, measured, nominal).tolist()
    return height, width


def ground(tiles: Sequence[Window], crs: int | str, margin_m: float = 0) -> BaseGeometry:
    """Return the ground of the tiles and a margin in any CRS; empty if the CRS cannot express it."""
    boxes = shapely.box(*(np.array([tile.bounds for tile in tiles]) + np.array([-1, -1, 1, 1]) * margin_m).T)
    area = reproject(shapely.segmentize(shapely.union_all(boxes), 1000), tiles[0].epsg, crs)
    return shapely.make_valid(area) if np.isfinite(shapely.get_coordinates(area)).all() else shapely.Polygon()


def coverage(tiles: Sequence[Window], outlines: Iterable[tuple[int | str, BaseGeometry]]) -> float:
    """Return the share of the tiles that lies within outlines, each given with its CRS."""
    by_crs: dict[int | str, list[BaseGeometry]] = {}
    for crs, shape in outlines:
        by_crs.setdefault(crs, []).append(shape)
    epsg, parts = tiles[0].epsg, []
    for crs, shapes in by_crs.items():
        part = ground(tiles, crs) & shapely.union_all(shapes)
        if part.area:
            parts.append(
                shapely.make_valid(reproject(shapely.segmentize(part, part.length / 256), crs, epsg))
            )
    return round(min(shapely.union_all(parts).area / ground(tiles, epsg).area, 1.0), 3)


def _degree_grid(window: Window, degrees: float) -> tuple[Warp, Box]:
    shape = round(180 / degrees), round(360 / degrees)
    warp = Warp(window, 4326, Affine(degrees, 0, -180, 0, -degrees, 90), shape)
    return warp, warp.needs("nearest") or (slice(0, 0), slice(0, 0))


def graticule(window: Window, degrees: float) -> np.ndarray:
    """Return each pixel's row and column in a grid of so many degrees, counted from 90°N and 180°W."""
    warp, box = _degree_grid(window, degrees)
    return warp.nearest(np.mgrid[box].astype(np.int16))


def zones_in(window: Window) -> range:
    """Return the numbers, from 1 to 60, of the 6° zones that a window's pixels lie in."""
    _, (_, columns) = _degree_grid(window, 6)
    return range(columns.start + 1, columns.stop + 1)


def nominal_zones(window: Window) -> np.ndarray:
    """Return the zone of each pixel, or a single number if they all share one."""
    zones = zones_in(window)
    return np.array(zones[0]) if len(zones) == 1 else graticule(window, 6)[1] + 1
