"""Where tiles and source grids lie: outlines, coverage, and cells of longitude and latitude."""

from collections.abc import Iterable, Sequence

import numpy as np
import shapely
import shapely.affinity
from affine import Affine
from shapely.geometry.base import BaseGeometry

from embercube.cube.grid import Window, reproject
from embercube.cube.resample import Box, Warp


def outline(transform: Affine, shape: tuple[int, int]) -> BaseGeometry:
    """Return the ground that a grid covers, in its own CRS."""
    a, b, c, d, e, f = transform[:6]
    return shapely.affinity.affine_transform(shapely.box(0, 0, shape[1], shape[0]), (a, b, d, e, c, f))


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
