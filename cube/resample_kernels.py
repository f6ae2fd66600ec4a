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
    cell, first = divmod(left, step)
    while done < len(out):
        west = mesh[node, cell] + (mesh[node + 1, cell] - mesh[node, cell]) * down
        east = mesh[node, cell + 1] + (mesh[node + 1, cell + 1] - mesh[node, cell + 1]) * down
        slope = (east - west) / step
        if not math.isfinite(slope):
            west, slope = FAR, 0.0
        count = min(step - first, len(out) - done)
        for k in range(count):  # With these types the loop uses vector instructions.
            out[np.uint64(done + k)] = west + slope * np.int32(first + k)
        done, cell, first = done + count, cell + 1, 0


@kernel()
def nearest(mesh: np.ndarray, place: Place, data: np.ndarray, out: np.ndarray) -> None:
    top, left, step, first_row, first_column = place
    height, width = data.shape[1:]
    ys, xs = np.empty(out.shape[2]), np.empty(out.shape[2])
    places = np.empty(out.shape[2])
    flat = data.reshape(len(data), height * width)
    for row in range(out.shape[1]):
        line(mesh[0], top + row, left, step, ys)
        line(mesh[1], top + row, left, step, xs)
        for k in range(len(places)):
            y, x = np.floor(ys[k]) - first_row, np.floor(xs[k]) - first_column
            places[k] = y * width + x if (y >= 0) & (y < height) & (x >= 0) & (x < width) else -1.0
        for band in range(len(data)):
            for k in range(len(places)):
                if places[k] >= 0:
                    out[band, row, k] = flat[band, np.uint64(int(places[k]))]


@kernel(inline="always")
def _known(value: float, nodata: float) -> bool:
    return (value != nodata) & (abs(value) < np.inf)


@kernel()
def _neighbours(at: np.ndarray, first: int, size: int, pairs: np.ndarray, shares: np.ndarray) -> None:
    """Give each position along a source axis its own pixel, the next nearest, and that one's weight.

    `pairs` gets one number for both: 4 × the own pixel + 1 + the step to the other, or -1 beyond the data.
    """
    for k in range(len(at)):
        offset, own = at[k] - np.floor(at[k]) - 0.5, np.floor(at[k]) - first
        towards = 1.0 if offset > 0 else -1.0
        # Beyond the data's edge, the pixel's own row or column takes all the weight.
        is_within = (own + towards >= 0) & (own + towards < size)
        shares[k] = abs(offset) if is_within else 0.0
        pair = 4 * own + 1 + (towards if is_within else 0.0)
        pairs[k] = pair if (own >= 0) & (own < size) else -1.0


@kernel(error_model="numpy")
def bilinear(mesh: np.ndarray, place: Place, data: np.ndarray, nodata: float, out: np.ndarray) -> None:
    """Each column keeps its four source values until it reaches others, so a coarse source costs little."""
    top, left, step, first_row, first_column = place
    height, width = data.shape[1:]
    count = out.shape[2]
    at, dy, dx = np.empty(count), np.empty(count), np.empty(count)
    ys, xs, last_ys, last_xs = np.empty(count), np.empty(count), np.full(count, FAR), np.full(count, FAR)
    moved, places = np.empty(count, np.uint64), np.empty((count, 4), np.int64)
    values = np.zeros((len(data), 4, count + 8))  # Rows of 2ⁿ bytes would contend for the same cache lines.
    flat = data.reshape(len(data), height * width)
    for row in range(out.shape[1]):
        line(mesh[0], top + row, left, step, at)
        _neighbours(at, first_row, height, ys, dy)
        line(mesh[1], top + row, left, step, at)
        _neighbours(at, first_column, width, xs, dx)
        moves = 0
        for k in range(count):
            moved[moves] = k
            moves += (ys[k] != last_ys[k]) | (xs[k] != last_xs[k])
        for i in range(moves):
            rows, columns = int(ys[moved[i]]), int(xs[moved[i]])
            y, x = rows >> 2, columns >> 2
            y2, x2 = y + (rows & 3) - 1, x + (columns & 3) - 1
            places[i, 0] = y * width + x if y >= 0 and x >= 0 else -1
            places[i, 1], places[i, 2], places[i, 3] = y * width + x2, y2 * width + x, y2 * width + x2
        ys, xs, last_ys, last_xs = last_ys, last_xs, ys, xs
        for band in range(len(data)):
            for i in range(moves):
                if places[i, 0] < 0:
                    values[band, 0, moved[i]] = np.nan
                    continue
                for corner in range(4):
                    value = np.float64(flat[band, np.uint64(places[i, corner])])
                    values[band, corner, moved[i]] = value if _known(value, nodata) else np.nan
            _blend(values[band], dy, dx, out[band, row])


@kernel(error_model="numpy")
def _blend(values: np.ndarray, dy: np.ndarray, dx: np.ndarray, out: np.ndarray) -> None:
    """Weigh each pixel's own source value and those beside, below and across from it that are not NaN."""
    for k in range(len(out)):
        own, weight, change = values[0, k], (1 - dy[k]) * (1 - dx[k]), 0.0
        shares = (1 - dy[k]) * dx[k], dy[k] * (1 - dx[k]), dy[k] * dx[k]
        for corner in range(3):
            other = values[corner + 1, k]
            weight += shares[corner] if other == other else 0.0
            change += shares[corner] * (other - own) if other == other else 0.0
        out[k] = own + change / weight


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
