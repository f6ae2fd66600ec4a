"""The compiled loops of the `vector` source. A segment is x0, y0, x1, y1 in columns and rows of the grid."""

import math

import numpy as np

from embercube.cube.jit import kernel

LEAF = 8
"""Side of the squares in which every pixel is measured against every segment that may be nearest."""
DEPTH = 40


@kernel(inline="always", fastmath=True)
def _squared_distance(x: float, y: float, dx: float, dy: float, inverse: float) -> float:
    """From a point to a segment that starts at the origin; `inverse` is 1 / its squared length."""
    along = min(max((x * dx + y * dy) * inverse, 0.0), 1.0)
    return (x - along * dx) ** 2 + (y - along * dy) ** 2


@kernel(fastmath=True)
def distances(segments: np.ndarray, top: int, left: int, out: np.ndarray) -> None:
    """Give each pixel's centre its distance to the nearest segment.

    The window is halved again and again. A part keeps only the segments that may be the nearest somewhere in
    it: those no further from its centre than the nearest one plus the part's diagonal.
    """
    count = len(segments)
    kept, far = np.empty(DEPTH * count, np.int32), np.empty(count)
    for index in range(count):
        kept[index] = index
    best = np.empty(LEAF * LEAF)
    parts = [(0, 0, out.shape[0], out.shape[1], 0, count)]
    while parts:
        row, column, height, width, start, stop = parts.pop()
        x, y = left + column + width / 2, top + row + height / 2
        nearest = 1e300
        for at in range(start, stop):
            index = kept[at]
            x0, y0 = segments[index, 0], segments[index, 1]
            dx, dy = segments[index, 2] - x0, segments[index, 3] - y0
            far[at - start] = _squared_distance(x - x0, y - y0, dx, dy, 1 / (dx * dx + dy * dy + 1e-30))
            nearest = min(nearest, far[at - start])
        limit = (math.sqrt(nearest) + math.sqrt((height - 1) ** 2 + (width - 1) ** 2) + 1e-6) ** 2
        end = stop
        for at in range(start, stop):
            kept[end] = kept[at]
            end += far[at - start] <= limit
        if max(height, width) > LEAF:
            cut = (max(height, width) // 2 + LEAF - 1) // LEAF * LEAF
            down, across = (cut, 0) if height >= width else (0, cut)
            parts.append((row, column, down or height, across or width, stop, end))
            parts.append((row + down, column + across, height - down, width - across, stop, end))
            continue
        for pixel in range(LEAF * LEAF):
            best[pixel] = 1e300
        for at in range(stop, end):
            index = kept[at]
            x0, y0 = segments[index, 0], segments[index, 1]
            dx, dy = segments[index, 2] - x0, segments[index, 3] - y0
            inverse = 1 / (dx * dx + dy * dy + 1e-30)
            x, y = left + column + 0.5 - x0, top + row + 0.5 - y0
            for pixel in range(LEAF * LEAF):
                squared = _squared_distance(x + PLACES[1, pixel], y + PLACES[0, pixel], dx, dy, inverse)
                best[pixel] = min(best[pixel], squared)
        for down in range(height):
            for across in range(width):
                out[row + down, column + across] = math.sqrt(best[down * LEAF + across])


PLACES = np.indices((LEAF, LEAF), float).reshape(2, -1)
"""The row and column of each pixel in such a square."""


@kernel()
def fill_spans(spans: np.ndarray, out: np.ndarray) -> None:
    """Write spans of row, first column, last column + 1 and value, in order."""
    for span in range(len(spans)):
        for column in range(spans[span, 1], spans[span, 2]):
            out[spans[span, 0], column] = spans[span, 3]
