"""Which pixel centres lie inside a polygon, and which lie beyond given distances from its edge.

Both are exact: no buffer stands in for a distance. A square of pixels that no threshold can cross is filled
at once; any other is quartered, keeping only the edges that could be nearest to one of its pixels.
"""

from collections.abc import Sequence

import numpy as np
from shapely.geometry.base import BaseGeometry

from embercube.cube.geometry import edges_of
from embercube.cube.grid import Window
from embercube.cube.jit import kernel


def edges(polygons: BaseGeometry) -> np.ndarray:
    """Return the edges of all rings as rows of x0, y0, x1, y1."""
    return edges_of(np.array([polygons], object))[0]


def inside(outline: np.ndarray, window: Window) -> np.ndarray:
    """Return the pixels whose centres the `edges` of a valid polygon enclose."""
    return enclosed(outline, window.x[0], window.y[0], *window.shape, float(window.pixel))


def beyond(outline: np.ndarray, window: Window, distances: Sequence[float]) -> np.ndarray:
    """Return, in bit i of each pixel, whether its centre is more than `distances[i]` from every edge."""
    limits = np.asarray(distances, float)
    return _beyond(outline, window.x[0], window.y[0], *window.shape, float(window.pixel), limits)


@kernel()
def enclosed(outline: np.ndarray, x: float, y: float, height: int, width: int, step: float) -> np.ndarray:
    """As `inside`, for other kernels. The first pixel's centre is at x, y."""
    crossed = np.zeros((height, width), np.bool_)
    for edge in range(len(outline)):
        x0, y0, x1, y1 = outline[edge]
        first, last = int(np.floor((y - max(y0, y1)) / step)), int(np.ceil((y - min(y0, y1)) / step))
        for row in range(max(first, 0), min(last + 1, height)):
            level = y - row * step
            if (y0 > level) != (y1 > level):
                column = max(int(np.ceil((x0 + (level - y0) / (y1 - y0) * (x1 - x0) - x) / step)), 0)
                if column < width:
                    crossed[row, column] ^= True
    for row in range(height):
        for column in range(1, width):
            crossed[row, column] ^= crossed[row, column - 1]
    return crossed


@kernel()
def _beyond(
    outline: np.ndarray, x: float, y: float, height: int, width: int, step: float, limits: np.ndarray
) -> np.ndarray:
    out = np.empty((height, width), np.uint8)
    count = len(outline)
    side, depths = 1, 2
    while side < max(height, width):
        side, depths = side * 2, depths + 1
    candidates, sizes = np.empty((depths, count), np.int32), np.zeros(depths, np.int64)
    candidates[0], sizes[0] = np.arange(count), count
    squares = np.empty(count)
    stack = [(0, 0, side, 0)]
    while stack:
        top, left, side, depth = stack.pop()
        centre_x, centre_y = x + (left + (side - 1) / 2) * step, y - (top + (side - 1) / 2) * step
        least = np.inf
        for i in range(sizes[depth]):
            edge = candidates[depth, i]
            to_x, to_y = centre_x - outline[edge, 0], centre_y - outline[edge, 1]
            run, rise = outline[edge, 2] - outline[edge, 0], outline[edge, 3] - outline[edge, 1]
            along, length = to_x * run + to_y * rise, run * run + rise * rise
            if along <= 0:
                squares[i] = to_x * to_x + to_y * to_y
            elif along >= length:
                squares[i] = (centre_x - outline[edge, 2]) ** 2 + (centre_y - outline[edge, 3]) ** 2
            else:
                squares[i] = (to_x * rise - to_y * run) ** 2 / length
            least = min(least, squares[i])
        nearest, radius = np.sqrt(least), (side - 1) * step * 0.7072
        bits, crossed = 0, False
        for i in range(len(limits)):
            bits |= int(nearest > limits[i]) << i
            crossed |= abs(nearest - limits[i]) <= radius
        if side == 1 or not crossed:
            out[top : top + side, left : left + side] = bits
            continue
        reach, kept = (nearest + 2 * radius) ** 2, 0
        for i in range(sizes[depth]):
            if squares[i] <= reach:
                candidates[depth + 1, kept] = candidates[depth, i]
                kept += 1
        sizes[depth + 1], half = kept, side // 2
        for row in (top, top + half):
            for column in (left, left + half):
                if row < height and column < width:
                    stack.append((row, column, half, depth + 1))
    return out
