"""Repair and measure polygons given in longitude and latitude."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import shapely

RADIUS_M = 6378137.0
ECCENTRICITY = 0.0818191908426215
METRES_PER_DEGREE = RADIUS_M * np.pi / 180
POLYGON, MULTIPOLYGON = 3, 6
FEW = 8
BATCH_VERTICES = 100_000
MOST_THREADS = 8


def batches(shapes: np.ndarray) -> Iterator[slice]:
    """Cut shapes into runs with few vertices, since moving a vertex takes several times its own memory."""
    numbers = np.cumsum(shapely.get_num_coordinates(shapes)) // BATCH_VERTICES
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(shapes)])


def on_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Map a function that spends its time in GEOS, which leaves the other threads free."""
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        return list(pool.map(function, items))


def _polygons(shapes: np.ndarray | shapely.Geometry) -> np.ndarray:
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return parts[(shapely.get_type_id(parts) == POLYGON) & ~shapely.is_empty(parts)]


def _repaired(shape: shapely.Geometry) -> shapely.Geometry:
    parts = _polygons(shape)
    # Exporters write islands as holes, which only the even-odd rule of "linework" sorts out. Separate
    # parts, and loops of one ring, add up where they overlap.
    holed = shapely.get_num_interior_rings(parts) > 0
    parts[holed] = shapely.make_valid(parts[holed], method="linework")
    parts[~holed] = shapely.make_valid(parts[~holed], method="structure", keep_collapsed=False)
    return (
        parts[0] if len(parts) == 1 and parts[0].geom_type == "MultiPolygon" else dissolve(_polygons(parts))
    )


def repair(shapes: np.ndarray) -> np.ndarray:
    """Return valid, flat polygons, and None where a shape encloses nothing."""
    shapes = shapes.copy()
    raised = shapely.has_z(shapes)
    shapes[raised] = shapely.force_2d(shapes[raised])
    shapes[shapely.get_dimensions(shapes) != 2] = None
    valid = on_threads(shapely.is_valid, [shapes[batch] for batch in batches(shapes)])
    sound = np.isin(shapely.get_type_id(shapes), (POLYGON, MULTIPOLYGON)) & np.concatenate(
        [[], *valid]
    ).astype(bool)
    broken = np.flatnonzero(~sound & ~shapely.is_missing(shapes))
    shapes[broken] = on_threads(_repaired, shapes[broken].tolist())
    shapes[shapely.is_empty(shapes)] = None
    return shapes


def edges_of(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges of polygons as rows of x0, y0, x1, y1, and how many each polygon has."""
    parts, part_owners = shapely.get_parts(shapes, return_index=True)
    rings, ring_parts = shapely.get_rings(parts, return_index=True)
    points, counts = shapely.get_coordinates(rings), shapely.get_num_coordinates(rings)
    edges = np.delete(np.hstack([points[:-1], points[1:]]), np.cumsum(counts)[:-1] - 1, axis=0)
    return edges, np.bincount(part_owners[ring_parts], counts - 1, len(shapes)).astype(np.int64)


def with_short_edges(shapes: np.ndarray, longest: float) -> np.ndarray:
    """Add vertices to long edges. `shapely.segmentize` also validates whole polygons, which is far slower."""
    edges, counts = edges_of(shapes)
    too_long = np.flatnonzero(np.hypot(*(edges[:, 2:] - edges[:, :2]).T) > longest)
    coarse, shapes = np.unique(np.searchsorted(np.cumsum(counts), too_long, "right")), shapes.copy()
    if len(coarse):
        parts, owners = shapely.get_parts(shapes[coarse], return_index=True)
        rings, ring_parts = shapely.get_rings(parts, return_index=True)
        shapely.polygons(shapely.segmentize(rings, longest), indices=ring_parts, out=parts)
        joined = shapely.multipolygons(parts, indices=owners)
        is_single = shapely.get_type_id(shapes[coarse]) == POLYGON
        shapes[coarse] = np.where(is_single, shapely.get_geometry(joined, 0), joined)
    return shapes


def dissolve(shapes: np.ndarray) -> shapely.Geometry:
    """Return the union of valid polygons."""
    if len(shapes) > FEW:  # A mapped scar is mostly specks that do not meet, which need no overlay.
        together = shapely.multipolygons(_polygons(shapes))
        if together.is_valid:
            return together
    return shapely.union_all(shapes)


def _equal_area(points: np.ndarray) -> np.ndarray:
    sine = ECCENTRICITY * np.sin(np.radians(points[:, 1]))
    height = (1 - ECCENTRICITY**2) / (2 * ECCENTRICITY) * (sine / (1 - sine**2) + np.arctanh(sine))
    return np.column_stack([points[:, 0] * METRES_PER_DEGREE, height * RADIUS_M])


def hectares(shapes: np.ndarray) -> np.ndarray:
    """Return areas on the WGS84 ellipsoid."""
    areas = np.empty(len(shapes))
    for batch in batches(shapes):
        areas[batch] = shapely.area(shapely.transform(shapes[batch], _equal_area))
    return areas / 1e4


def _mercator(points: np.ndarray) -> np.ndarray:
    height = np.arcsinh(np.tan(np.radians(points[:, 1])))
    return np.column_stack([points[:, 0] * METRES_PER_DEGREE, height * RADIUS_M])


def within_distance(shapes: np.ndarray, pairs: np.ndarray, metres: float) -> np.ndarray:
    """Say which pairs of indices, the columns of `pairs`, lie within a distance small beside the Earth."""
    used, places = np.unique(pairs, return_inverse=True)
    flat = shapely.transform(shapes[used], _mercator)
    one, other = places.reshape(pairs.shape)
    # Only the first of a pair is indexed, so it should be the more intricate.
    vertices = shapely.get_num_coordinates(flat)
    first, second = np.where(vertices[one] >= vertices[other], [one, other], [other, one])
    shapely.prepare(flat)
    latitude = shapely.bounds(shapes[pairs[0]])[:, 1::2].mean(axis=1)
    return shapely.dwithin(flat[first], flat[second], metres / np.cos(np.radians(latitude)))


def grown_bounds(shapes: np.ndarray, metres: float) -> np.ndarray:
    """Return each shape's bounds, in degrees, moved outwards."""
    bounds = shapely.bounds(shapes)
    north = np.full(len(bounds), metres / METRES_PER_DEGREE)
    east = north / np.cos(np.radians(np.minimum(np.abs(bounds[:, 1::2]).max(axis=1), 85)))
    return bounds + np.column_stack([-east, -north, east, north])
