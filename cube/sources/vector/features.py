"""A vector file's shapes, and their straight segments on a grid."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import shapely
import xxhash

from embercube.cube.crs import parse_crs
from embercube.cube.errors import InputError, nearest
from embercube.cube.grid import transformer
from embercube.cube.limits import FEATURES, VECTOR_CLASSES
from embercube.cube.missing import FILL_CODES, MISSING

POINT, LINE, POLYGON = 0, 1, 2
REACH_DEGREES = 30
"""How far beyond its area of use a projection is still asked to place a shape."""


@dataclass(frozen=True, eq=False)
class VectorFeatures:
    """Single points, lines and polygons in longitude and latitude, in the file's order."""

    shapes: np.ndarray
    codes: np.ndarray | None = None
    """Each one's class."""
    names: Mapping[int, str] = field(default_factory=dict)
    """Of the classes, if the file gives them as text."""

    @cached_property
    def kinds(self) -> list[int]:
        return np.unique(shapely.get_dimensions(self.shapes)).tolist()

    @cached_property
    def bounds(self) -> np.ndarray:
        return shapely.total_bounds(self.shapes)

    @cached_property
    def version(self) -> str:
        """A digest of all that shapes a value, which saving the file again does not change."""
        sizes, kinds = shapely.get_num_coordinates(self.shapes), shapely.get_type_id(self.shapes)
        digest = xxhash.xxh64(repr(self.names).encode())
        for array in (shapely.get_coordinates(self.shapes), sizes, kinds, self.codes):
            digest.update(b"" if array is None else array.tobytes())
        return digest.hexdigest()


def single_parts(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take collections apart, and return the parts that are not empty, with their shapes' positions."""
    rows = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT).any():
        shapes, parents = shapely.get_parts(shapes, return_index=True)
        rows = rows[parents]
    real = shapely.get_num_coordinates(shapes) > 0
    return shapes[real], rows[real]


def read_features(
    path: str, layer: str | None, crs: str | int | None, encoding: str | None, column: str | None, label: str
) -> VectorFeatures:
    """Read a file. Rows without a shape, or without a class where one is wanted, are left out."""
    from embercube.cube.io.vectors import read_vector

    wanted = (column or "").strip().lower()
    frame = read_vector(
        path,
        layer,
        crs,
        fits=lambda frame: bool(frame.geometry.notna().any()),
        rows=FEATURES,
        encoding=encoding,
        columns=lambda name: name.strip().lower() == wanted,
    )
    shapes, rows = single_parts(frame.geometry.to_numpy())
    if not len(shapes):
        raise InputError(f"{label} holds no point, line or polygon. Check `path` and `layer`.")
    if column is None:
        return VectorFeatures(shapes)
    columns = [name for name in frame.columns if name != "geometry"]
    matches = [column] if column in columns else [name for name in columns if name.strip().lower() == wanted]
    if not matches:
        raise InputError(f"`column`: {label} has no column {column!r}. {nearest(column, columns)}")
    codes, names = _classes(frame[matches[0]], f"Column {matches[0]} of {label}")
    known = np.isfinite(codes[rows])
    return VectorFeatures(shapes[known], codes[rows][known].astype(np.int32), names)


def _classes(column: Any, label: str) -> tuple[np.ndarray, dict[int, str]]:
    """Return each row's code, NaN where blank. Whole numbers are their own codes; names count from 1."""
    import pandas as pd

    positions, distinct = pd.factorize(column)
    texts = [str(value).strip() for value in distinct]
    given = sorted({text for text in texts if text.lower() not in MISSING})
    if not given:
        raise InputError(f"{label} is empty. Name the column that holds the classes.")
    VECTOR_CLASSES.check(len(given), label)
    numbers = np.asarray(pd.to_numeric(given, errors="coerce"), float)
    names = dict(enumerate(given, 1)) if np.isnan(numbers).any() else {}
    if not names and ((numbers % 1).any() or np.abs(numbers).max() >= 2**31):
        raise InputError(f"{label} holds fractions, or numbers beyond 2³¹. Name a column of classes.")
    code_of = dict(zip(given, names or np.where(np.isin(numbers, FILL_CODES), np.nan, numbers), strict=True))
    return np.array([*(code_of.get(text, np.nan) for text in texts), np.nan], float)[positions], names


@dataclass(frozen=True, eq=False)
class Drawing:
    """Shapes in the columns and rows of a grid. A point is a segment without length."""

    shapes: np.ndarray
    """Still in longitude and latitude."""
    segments: np.ndarray
    """x0, y0, x1, y1."""
    owners: np.ndarray
    """The shape of each segment."""
    is_polygon: np.ndarray
    """For each shape, as are the rest."""
    rows: np.ndarray
    """Its position among the features."""
    boxes: np.ndarray
    """Left, top, right and bottom."""


def segments_of(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the vertices of single shapes, the two vertices of each segment, and its shape's position."""
    polygons = shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON
    rings, parents = shapely.get_rings(shapes[polygons], return_index=True)
    owners = np.concatenate([np.flatnonzero(~polygons), np.flatnonzero(polygons)[parents]])
    vertices, paths = shapely.get_coordinates(np.concatenate([shapes[~polygons], rings]), return_index=True)
    starts = np.flatnonzero(paths[1:] == paths[:-1])
    points = np.flatnonzero(np.bincount(paths)[paths] == 1)
    ends = np.stack([np.concatenate([starts, points]), np.concatenate([starts + 1, points])], axis=1)
    return vertices, ends, owners[paths[ends[:, 0]]]


def to_grid(vertices: np.ndarray, epsg: int | str, pixel: float) -> np.ndarray:
    """Return the columns and rows of longitudes and latitudes."""
    x, y = transformer(4326, epsg).transform(*vertices.T)
    # Rounded, so that a vertex on a pixel's edge is there again after its way through degrees.
    return np.round(np.stack([x, -np.asarray(y)], axis=1), 6) / pixel


@lru_cache(maxsize=4)
def draw(features: VectorFeatures, epsg: int | str, pixel: float) -> Drawing:
    """Move the vertices onto a grid, and join them by straight segments, as a GIS does."""
    shapes, rows = features.shapes, np.arange(len(features.shapes))
    use = parse_crs(epsg).area_of_use
    if use and use.west < use.east and not _within(features.bounds, reach := _grown(use.bounds)):
        shapes, rows = single_parts(shapely.clip_by_rect(shapes, *reach))
    vertices, ends, owners = segments_of(shapes)
    segments = to_grid(vertices, epsg, pixel)[ends].reshape(-1, 4)
    placed = ~np.isin(owners, owners[~np.isfinite(segments).all(axis=1)])
    segments, owners = segments[placed], owners[placed]
    boxes = np.full((4, len(shapes)), np.inf) * [[1], [1], [-1], [-1]]
    for axis in (0, 1):
        np.minimum.at(boxes[axis], owners, np.minimum(segments[:, axis], segments[:, axis + 2]))
        np.maximum.at(boxes[axis + 2], owners, np.maximum(segments[:, axis], segments[:, axis + 2]))
    return Drawing(shapes, segments, owners, shapely.get_dimensions(shapes) == POLYGON, rows, boxes)


def _grown(bounds: tuple[float, ...]) -> np.ndarray:
    return np.array(bounds) + REACH_DEGREES * np.array([-1, -1, 1, 1])


def _within(inner: np.ndarray, outer: np.ndarray) -> bool:
    return bool((inner[:2] >= outer[:2]).all() and (inner[2:] <= outer[2:]).all())
