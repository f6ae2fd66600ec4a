"""Distance, density and classes on a window, from the segments themselves and not from their pixels."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from embercube.cube.grid import Window
from embercube.cube.sources.vector import kernels
from embercube.cube.sources.vector.features import Drawing, segments_of, single_parts, to_grid

NO_SHAPE = -1


def _near(drawing: Drawing, window: Window) -> np.ndarray:
    """Return whether each shape's box meets a window."""
    left, top, right, bottom = drawing.boxes
    return (left <= window.right) & (right >= window.left) & (top <= window.bottom) & (bottom >= window.top)


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the whole numbers of several ranges, each with its range's position."""
    lengths = np.maximum(stops - starts, 0).astype(np.int64)
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return np.arange(len(owners)) + (starts.astype(np.int64) - lengths.cumsum() + lengths)[owners], owners


def polygon_at_centres(drawing: Drawing, window: Window) -> np.ndarray:
    """Return the last polygon that holds each pixel's centre, or `NO_SHAPE`."""
    out = np.full(window.shape, NO_SHAPE, np.int64)
    chosen = (_near(drawing, window) & drawing.is_polygon)[drawing.owners]
    if not chosen.any():
        return out
    x0, y0, x1, y1 = drawing.segments[chosen].T
    ends = np.ceil(np.sort([y0, y1], axis=0) - 0.5).clip(window.top, window.bottom)
    rows, edge = _ranges(*ends)
    x = x0[edge] + (rows + 0.5 - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    columns = np.ceil(x - 0.5).clip(window.left, window.right).astype(np.int64) - window.left
    owners = drawing.owners[chosen][edge]
    # Along a row, a polygon's edges take turns to enter and to leave it.
    enter, leave = np.lexsort((columns, rows, owners)).reshape(-1, 2).T
    spans = np.stack([rows[enter] - window.top, columns[enter], columns[leave], owners[enter]], axis=1)
    kernels.fill_spans(spans, out)
    return out


def distance(drawing: Drawing, window: Window) -> np.ndarray:
    """Return the metres from each pixel's centre to the nearest shape, which are 0 inside a polygon."""
    out = np.empty(window.shape, np.float32)
    kernels.distances(drawing.segments, window.top, window.left, out)
    out *= window.pixel
    if drawing.is_polygon.any():
        out[polygon_at_centres(drawing, window) != NO_SHAPE] = 0
    return out


class Cuts(NamedTuple):
    """The parts of segments in single pixels of a window."""

    pixels: np.ndarray
    """Positions in the flattened window."""
    segments: np.ndarray
    """The segment that each is a part of."""
    start: np.ndarray
    """From 0 to 1 along that segment, as is the end."""
    end: np.ndarray


def _cut_along(
    first: np.ndarray, last: np.ndarray, start: np.ndarray, end: np.ndarray, low: int, high: int
) -> tuple[np.ndarray, ...]:
    """Cut parts of segments where one coordinate is whole. Return each cut's cell, part, start and end."""
    change = last - first
    reach = np.floor(np.sort([first + start * change, first + end * change], axis=0))
    cells, part = _ranges(np.maximum(reach[0], low), np.minimum(reach[1] + 1, high))
    with np.errstate(divide="ignore", invalid="ignore"):
        edges = np.sort((np.stack([cells, cells + 1]) - first[part]) / change[part], axis=0)
    edges = np.where(change[part] == 0, [[0], [1]], edges)
    start, end = np.maximum(start[part], edges[0]), np.minimum(end[part], edges[1])
    real = end - start > 1e-12
    return cells[real] - low, part[real], start[real], end[real]


def _cut(segments: np.ndarray, window: Window) -> Cuts:
    """Cut segments at the pixels' edges. What lies on an edge belongs to the pixel east or south of it."""
    x0, y0, x1, y1 = segments.T
    whole = np.zeros(len(segments)), np.ones(len(segments))
    rows, own, start, end = _cut_along(y0, y1, *whole, window.top, window.bottom)
    columns, part, start, end = _cut_along(x0[own], x1[own], start, end, window.left, window.right)
    return Cuts(rows[part] * window.shape[1] + columns, own[part], start, end)


def _sums(pixels: np.ndarray, weights: np.ndarray | None, window: Window) -> np.ndarray:
    return np.bincount(pixels, weights, window.size).reshape(window.shape).astype(float)


def shape_at(drawing: Drawing, window: Window) -> np.ndarray:
    """Return the last shape at each pixel: a polygon over its centre, or a line or point anywhere in it."""
    shapes = polygon_at_centres(drawing, window)
    chosen = (_near(drawing, window) & ~drawing.is_polygon)[drawing.owners]
    cuts = _cut(drawing.segments[chosen], window)
    np.maximum.at(shapes.reshape(-1), cuts.pixels, drawing.owners[chosen][cuts.segments])
    return shapes


def point_density(drawing: Drawing, window: Window) -> np.ndarray:
    """Return the points per km² in each pixel."""
    cuts = _cut(drawing.segments[_near(drawing, window)[drawing.owners]], window)
    return _sums(cuts.pixels, None, window) * (1000 / window.pixel) ** 2


def line_density(drawing: Drawing, window: Window) -> np.ndarray:
    """Return the kilometres of line per km² in each pixel."""
    segments = drawing.segments[_near(drawing, window)[drawing.owners]]
    cuts, lengths = _cut(segments, window), np.hypot(*(segments[:, 2:] - segments[:, :2]).T)
    return _sums(cuts.pixels, (cuts.end - cuts.start) * lengths[cuts.segments], window) * (
        1000 / window.pixel
    )


def polygon_share(drawing: Drawing, window: Window) -> np.ndarray:
    """Return the share of each pixel that polygons cover, with overlaps counted once."""
    move = partial(to_grid, epsg=window.epsg, pixel=window.pixel)
    shapes = shapely.transform(drawing.shapes[_near(drawing, window)], move)
    broken = ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    box = shapely.box(window.left, window.top, window.right, window.bottom)
    crossing = ~shapely.covers(box, shapes)
    shapes[crossing] = shapely.intersection(shapes[crossing], box)
    merged, _ = single_parts(np.array([shapely.disjoint_subset_union_all(shapes)]))
    vertices, ends, _ = segments_of(shapely.orient_polygons(merged[shapely.get_dimensions(merged) == 2]))
    segments = vertices[ends].reshape(-1, 4)
    cuts = _cut(segments, window)
    x0, y0, x1, y1 = segments[cuts.segments].T
    # An edge adds its height to every pixel east of it, and a part of that to its own.
    heights = (y0 - y1) * (cuts.end - cuts.start)
    across = x0 + (x1 - x0) * (cuts.start + cuts.end) / 2 - window.left - cuts.pixels % window.shape[1]
    shares = _sums(cuts.pixels, heights, window).cumsum(axis=1) - _sums(cuts.pixels, heights * across, window)
    return np.round(shares, 8).clip(0, 1)


def disc_means(values: np.ndarray, radius: float) -> np.ndarray:
    """Average over the pixels whose centres lie within a radius, in pixels. The result lacks that rim."""
    rim = math.floor(radius)
    height, width = values.shape[0] - 2 * rim, values.shape[1] - 2 * rim
    running = np.pad(values, [(0, 0), (1, 0)]).cumsum(axis=1)
    total, count = np.zeros((height, width)), 0
    for row in range(2 * rim + 1):
        half = math.floor(math.sqrt(radius**2 - (row - rim) ** 2))
        rows = running[row : row + height]
        total += rows[:, rim + half + 1 :][:, :width] - rows[:, rim - half :][:, :width]
        count += 2 * half + 1
    return total / count
