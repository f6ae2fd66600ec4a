"""An area as users give it: boxes typed as numbers, and polygons in any CRS."""

import re
from functools import cached_property
from typing import Any

import numpy as np
import pyproj
import shapely

from embercube.cube.crs import crs_id
from embercube.cube.errors import InputError
from embercube.cube.geometry import repair, with_short_edges
from embercube.cube.grid import Window, reproject, transformer

STEP_DEGREES = 0.005
"""The longest edge of a polygon that is moved to another CRS, where straight lines become curves."""
STEP_M = 500
MOST_ADDED_VERTICES = 2_000_000
DECIMALS = 5
"""Projected metres are rounded to this, so that a point on a pixel's edge survives a change of CRS."""
BOX_FORM = "four numbers, west,south,east,north"


def parse_numbers(given: Any, counts: tuple[int, ...], form: str) -> np.ndarray:
    """Return rows of numbers from one tuple or text, or from a list of either."""

    def split(row: Any) -> Any:
        if not isinstance(row, str):
            return row
        return re.split(r"\s*[,;]\s*|\s+", row.replace("−", "-").strip(" []()"))

    try:
        rows = np.array(split(given) if isinstance(given, str) else list(map(split, given)), float)
    except (TypeError, ValueError):
        rows = np.empty(0)
    if rows.ndim == 2 and rows.shape[1] == 1:  # One number in each text.
        rows = rows.T
    rows = np.atleast_2d(rows)
    if rows.ndim != 2 or rows.shape[1] not in counts or not np.isfinite(rows).all():
        raise InputError(f"{repr(given)[:80]} is not {form}. Write the numbers with decimal points.")
    return rows


def parse_boxes(given: Any) -> np.ndarray:
    """Return the polygons of one box or several."""
    rows = parse_numbers(given, (4,), BOX_FORM)
    if (rows[:, :2] >= rows[:, 2:]).any():
        raise InputError(
            f"{repr(given)[:80]} is not west,south,east,north, with west below east and south below north. "
            "Across the antimeridian, give a file of polygons."
        )
    return shapely.box(*rows.T)


def require_on_globe(bounds: np.ndarray, crs: pyproj.CRS, label: str, widest: float = 360) -> None:
    """Refuse degrees that are no longitudes and latitudes."""
    off = np.flatnonzero((abs(bounds) > [widest, 90, widest, 90]).any(axis=1))
    if crs.is_geographic and off.size:
        raise InputError(
            f"{label}: place {off[0] + 1}, at {bounds[off[0], 0]:g}, {bounds[off[0], 1]:g}, is out of range "
            "for longitude and latitude. Check that they are not swapped; for metres, set crs."
        )


class Polygons:
    """Valid polygons in their own CRS. `label` is what messages call them."""

    def __init__(self, shapes: np.ndarray, crs: pyproj.CRS, label: str) -> None:
        self._shapes, self._crs, self._label = shapes, crs, label
        self._trees: dict[bool, shapely.STRtree] = {}

    @classmethod
    def checked(cls, shapes: np.ndarray, crs: pyproj.CRS, label: str) -> "Polygons":
        """Take a user's shapes, repairing those that are not valid."""
        if (wrong := np.flatnonzero(np.isin(shapely.get_dimensions(shapes), (0, 1)))).size:
            raise InputError(
                f"{label}: row {wrong[0] + 1} is a {shapes[wrong[0]].geom_type}. Give polygons only; "
                "buffer a line or point to make one."
            )
        require_on_globe(shapely.bounds(shapes), crs, label)
        return cls(repair(shapes), crs, label)

    def __len__(self) -> int:
        return len(self._shapes)

    def union(self) -> "Polygons":
        return Polygons(np.array([shapely.union_all(self._shapes)]), self._crs, self._label)

    @cached_property
    def _epsg(self) -> int | str:
        return crs_id(self._crs)

    @cached_property
    def _lonlat(self) -> np.ndarray:
        """In degrees, with enough vertices to keep their edges where they were drawn."""
        crs, shapes = self._crs, self._shapes
        step = STEP_DEGREES if crs.is_geographic else STEP_M / crs.axis_info[0].unit_conversion_factor
        step = max(step, np.nansum(shapely.length(shapes)) / MOST_ADDED_VERTICES)
        shapes = with_short_edges(shapes, step)
        if self._epsg != 4326:
            shapes = reproject(shapes, crs.srs, 4326)
        if np.isinf(shapely.bounds(shapes)).any():
            raise InputError(
                f"{self._label}: the coordinates lie outside the range of {crs.name}. Check the CRS."
            )
        return shapes

    def in_degrees(self) -> np.ndarray:
        """Return longitudes and latitudes, repaired again where new vertices have made edges cross."""
        shapes = self._lonlat.copy()
        moved = ~shapely.equals_identical(shapes, self._shapes)
        shapes[moved] = repair(shapes[moved])
        return shapes

    def near(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the polygons near a window: their numbers, and their near parts in its CRS."""
        is_same = self._epsg == window.epsg
        shapes, bounds = (
            (self._shapes, window.grown(2).bounds) if is_same else (self._lonlat, lonlat_box(window))
        )
        if is_same not in self._trees:
            self._trees[is_same] = shapely.STRtree(shapes)
        box = shapely.box(*bounds)
        numbers = np.sort(self._trees[is_same].query(box, predicate="intersects"))
        shapes = shapes[numbers]
        # Far parts of a polygon have no place in another CRS.
        own = shapely.bounds(shapes)
        large = (own[:, :2] < bounds[:2]).any(axis=1) | (own[:, 2:] > bounds[2:]).any(axis=1)
        if is_same:
            shapes[large] = shapely.intersection(shapes[large], box)
            return numbers, shapes
        shapes[large] = shapely.segmentize(shapely.intersection(repair(shapes[large]), box), STEP_DEGREES)
        return numbers, reproject(shapes, 4326, window.epsg)


def lonlat_box(window: Window) -> np.ndarray:
    """Return a window's west, south, east and north in degrees, with about a kilometre to spare."""
    west, south, east, north = transformer(window.epsg, 4326).transform_bounds(*window.bounds)
    if west > east:  # It lies across the antimeridian.
        west, east = -180, 180
    return np.array([west - 0.01, south - 0.01, east + 0.01, north + 0.01])
