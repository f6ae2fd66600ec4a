"""The compiled loops of `Warp`.

Each takes the mesh as (axis, node row, node column), and `place`: the window's first row and column counted
from the mesh's first node, the pixels between nodes, and the source row and column at which `data` starts.
"""

import math

import numpy as np

from embercube.cube.jit import kernel

Place = tuple[int, int, int, int, int]
FAR = -1e9
"""Stands for a position that the source's CRS cannot express."""
HALF = 0.5 - 1e-6
"""The share of a pixel that must have values, short of a half by what rounding may lose."""


@kernel()
def line(mesh: np.ndarray, row: int, left: int, step: int, out: np.ndarray) -> None:
    """Interpolate one source coordinate along a row of pixels, counted from the mesh's first node."""
    node, down = row // step, row % step / step
    done = 0
    while done < len(out):
        cell, first = divmod(left + done, step)
        west = mesh[node, cell] + (mesh[node + 1, cell] - mesh[node, cell]) * down
        east = mesh[node, cell + 1] + (mesh[node + 1, cell + 1] - mesh[node, cell + 1]) * down
        slope = (east - west) / step
        if not math.isfinite(slope):
            west, slope = FAR, 0.0
        count = min(step - first, len(out) - done)
        for k in range(count):
            out[done + k] = west + slope * (first + k)
        done += count


@kernel()
def nearest(mesh: np.ndarray, place: Place, data: np.ndarray, out: np.ndarray) -> None:
    top, left, step, first_row, first_column = place
    height, width = data.shape[1:]
    ys, xs = np.empty(out.shape[2]), np.empty(out.shape[2])
    places = np.empty(out.shape[2], np.int64)
    flat = data.reshape(len(data), height * width)
    for row in range(out.shape[1]):
        line(mesh[0], top + row, left, step, ys)
        line(mesh[1], top + row, left, step, xs)
        for k in range(len(places)):
            y, x = math.floor(ys[k]) - first_row, math.floor(xs[k]) - first_column
            places[k] = y * width + x if 0 <= y < height and 0 <= x < width else -1
        for band in range(len(data)):
            for k in range(len(places)):
                if places[k] >= 0:
                    out[band, row, k] = flat[band, np.uint64(places[k])]


@kernel(inline="always")
def _known(value: float, nodata: float) -> bool:
    return (value != nodata) & (abs(value) < np.inf)


@kernel(error_model="numpy")
def bilinear(mesh: np.ndarray, place: Place, data: np.ndarray, nodata: float, out: np.ndarray) -> None:
    top, left, step, first_row, first_column = place
    height, width = data.shape[1:]
    count = out.shape[2]
    ys, xs = np.empty(count), np.empty(count)
    places, shares = np.empty((count, 4), np.int64), np.empty((count, 4))
    flat = data.reshape(len(data), height * width)
    for row in range(out.shape[1]):
        line(mesh[0], top + row, left, step, ys)
        line(mesh[1], top + row, left, step, xs)
        for k in range(count):
            y, x = math.floor(ys[k]), math.floor(xs[k])
            dy, dx = ys[k] - y - 0.5, xs[k] - x - 0.5
            y, x = y - first_row, x - first_column
            y2, x2 = y + (1 if dy > 0 else -1), x + (1 if dx > 0 else -1)
            # Beyond the data's edge, the pixel's own row or column takes all the weight.
            if not 0 <= y2 < height:
                y2, dy = y, 0.0
            if not 0 <= x2 < width:
                x2, dx = x, 0.0
            dy, dx = abs(dy), abs(dx)
            places[k, 0] = y * width + x if 0 <= y < height and 0 <= x < width else -1
            places[k, 1], places[k, 2], places[k, 3] = y * width + x2, y2 * width + x, y2 * width + x2
            shares[k, 0], shares[k, 1] = (1 - dy) * (1 - dx), (1 - dy) * dx
            shares[k, 2], shares[k, 3] = dy * (1 - dx), dy * dx
        for band in range(len(data)):
            for k in range(count):
                if places[k, 0] < 0:
                    continue
                own = np.float64(flat[band, np.uint64(places[k, 0])])
                if not _known(own, nodata):
                    continue
                weight, change = shares[k, 0], 0.0
                for corner in range(1, 4):
                    other = np.float64(flat[band, np.uint64(places[k, corner])])
                    if _known(other, nodata):
                        weight += shares[k, corner]
                        change += shares[k, corner] * (other - own)
                out[band, row, k] = own + change / weight


@kernel()
def _spans(mesh: np.ndarray, place: Place, row: int, axis: int, size: int, out: np.ndarray) -> None:
    """Give each pixel of a row its start, end and length along a source axis, the ends cut to the data."""
    top, left, step, first_row, first_column = place
    first = first_column if axis else first_row
    nodes, node = mesh[axis], (top + row) // step
    line(nodes, top + row, left, step, out[0])
    length = 1.0
    for k in range(out.shape[1]):
        if k == 0 or (left + k) % step == 0:
            cell = (left + k) // step
            here = nodes[node, cell]
            length = math.hypot(nodes[node + 1, cell] - here, nodes[node, cell + 1] - here) / step
            length = length if length > 0 else 1.0
        centre = out[0, k]
        out[0, k] = min(max(centre - length / 2, first), first + size) - first
        out[1, k] = min(max(centre + length / 2, first), first + size) - first
        out[2, k] = length


@kernel(inline="always")
def _overlap(index: int, start: float, end: float) -> float:
    return min(index + 1, end) - max(index, start)


@kernel(error_model="numpy")
def sums(
    mesh: np.ndarray, place: Place, data: np.ndarray, nodata: float, totals: np.ndarray, shares: np.ndarray
) -> None:
    count = totals.shape[2]
    ys, xs = np.empty((3, count)), np.empty((3, count))
    column_totals, column_weights = np.empty(data.shape[2]), np.empty(data.shape[2])
    for row in range(totals.shape[1]):
        _spans(mesh, place, row, 0, data.shape[1], ys)
        _spans(mesh, place, row, 1, data.shape[2], xs)
        for band in range(len(data)):
            start = 0
            while start < count:
                # Pixels on the same source rows, as all are where the grids align, share the column sums.
                top, bottom, stop = ys[0, start], ys[1, start], start + 1
                low, high = xs[0, start], xs[1, start]
                while stop < count and ys[0, stop] == top and ys[1, stop] == bottom:
                    low, high, stop = min(low, xs[0, stop]), max(high, xs[1, stop]), stop + 1
                first, last = np.uint64(math.floor(low)), np.uint64(math.ceil(high))
                for x in range(first, last):
                    column_totals[x] = column_weights[x] = 0.0
                for y in range(math.floor(top), math.ceil(bottom)):
                    tall = _overlap(y, top, bottom)
                    for x in range(first, last):
                        value = np.float64(data[band, np.uint64(y), x])
                        known = _known(value, nodata)
                        column_totals[x] += tall * value if known else 0.0
                        column_weights[x] += tall if known else 0.0
                for k in range(start, stop):
                    total = weight = 0.0
                    for column in range(math.floor(xs[0, k]), math.ceil(xs[1, k])):
                        wide = _overlap(column, xs[0, k], xs[1, k])
                        total += wide * column_totals[np.uint64(column)]
                        weight += wide * column_weights[np.uint64(column)]
                    area = ys[2, k] * xs[2, k]
                    totals[band, row, k], shares[band, row, k] = total / area, weight / area
                start = stop


@kernel()
def commonest(
    mesh: np.ndarray, place: Place, image: np.ndarray, nodata: float, most: int, out: np.ndarray
) -> None:
    """`most` is a bound on the source pixels under one pixel."""
    count = out.shape[1]
    ys, xs = np.empty((3, count)), np.empty((3, count))
    codes, weights = np.empty(most, image.dtype), np.empty(most)
    for row in range(out.shape[0]):
        _spans(mesh, place, row, 0, image.shape[0], ys)
        _spans(mesh, place, row, 1, image.shape[1], xs)
        for k in range(count):
            seen = slot = 0
            for y in range(math.floor(ys[0, k]), math.ceil(ys[1, k])):
                tall = _overlap(y, ys[0, k], ys[1, k])
                for x in range(math.floor(xs[0, k]), math.ceil(xs[1, k])):
                    code = image[np.uint64(y), np.uint64(x)]
                    if not _known(np.float64(code), nodata):
                        continue
                    if seen == 0 or codes[slot] != code:
                        slot = 0
                        while slot < seen and codes[slot] != code:
                            slot += 1
                        if slot == seen:
                            codes[slot], weights[slot], seen = code, 0.0, seen + 1
                    weights[slot] += tall * _overlap(x, xs[0, k], xs[1, k])
            best, total = 0, 0.0
            for slot in range(seen):
                total += weights[slot]
                lead = weights[slot] - weights[best]
                if lead > 1e-6 or (lead > -1e-6 and codes[slot] < codes[best]):
                    best = slot
            if total >= HALF * ys[2, k] * xs[2, k]:
                out[row, k] = codes[best]
