"""The fused kernel: from stacked uint16 scenes to index summaries, one row at a time and in cache.

Pixels go in runs of 64, the bits of one mask word. A run's observations are sorted by a network of
compare-exchanges, which is the same for every pixel and so works on all 64 at once.
"""

import numpy as np

from embercube.cube.jit import kernel
from embercube.cube.sources.sentinel2.placement import AT_10M, RUN, WARPED

QUANTILES = (0.1, 0.5, 0.9)
SCALE = 1e-4
f32, u64 = np.float32, np.uint64
compiled = kernel(error_model="numpy")


@compiled
def _exchange(values: np.ndarray, low: int, high: int, length: int) -> None:
    """Order two stretches of values pixel by pixel."""
    for k in range(length):
        a, b = values[u64(low + k)], values[u64(high + k)]
        # A comparison and a choice in their place take over three times as long.
        values[u64(low + k)], values[u64(high + k)] = np.minimum(a, b), np.maximum(a, b)


@compiled
def _sort(values: np.ndarray, start: int, count: int) -> None:
    """Sort `count` consecutive runs by Batcher's merge exchange."""
    top = 1
    while 2 * top < count:
        top *= 2
    bit = top
    while bit:
        span, wanted, distance = top, 0, bit
        while True:
            for first in range(wanted, count - distance, 2 * bit):
                low, runs = start + first * RUN, min(bit, count - distance - first)
                _exchange(values, low, low + distance * RUN, runs * RUN)
            if span == bit:
                break
            span, wanted, distance = span // 2, bit, span - bit
        bit //= 2


@compiled
def _reflectance(source: np.ndarray, start: int, offset: float, out: np.ndarray) -> None:
    """Write reflectance in units of 0.0001, at least 1, and 0 where the source has none."""
    for x in range(len(out)):
        value = f32(source[u64(start + x)])
        out[x] = max(value + offset, f32(1)) if value > 0 else f32(0)


@compiled
def _double(
    near: np.ndarray, far: np.ndarray, total: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """Interpolate a 10 m row between two 20 m rows, leaving out missing neighbours.

    Elements 2j and 2j + 1 lie between source pixels j and j + 1. The sums are exact in float32.
    """
    gaps = 0
    for j in range(len(near)):
        total[j] = f32(3) * f32(near[j]) + f32(far[j])
        gaps |= (near[j] == 0) | (far[j] == 0)
    if not gaps:
        for j in range(len(near) - 1):
            a, b = total[u64(j)], total[u64(j + 1)]
            out[u64(2 * j)], out[u64(2 * j + 1)] = (f32(3) * a + b) / f32(16), (a + f32(3) * b) / f32(16)
        return
    for j in range(len(near)):
        weight[j] = (f32(3) if near[j] else f32(0)) + (f32(1) if far[j] else f32(0))
    for j in range(len(near) - 1):
        a, b, wa, wb = total[u64(j)], total[u64(j + 1)], weight[u64(j)], weight[u64(j + 1)]
        west, east = (f32(3) * a + b) / (f32(3) * wa + wb), (a + f32(3) * b) / (wa + f32(3) * wb)
        out[u64(2 * j)], out[u64(2 * j + 1)] = west if wa >= 3 else f32(0), east if wb >= 3 else f32(0)


@compiled
def _quantile(values: np.ndarray, start: int, count: int, quantile: float) -> float:
    position = quantile * (count - 1)
    below = int(position)
    low = np.float64(values[u64(start + below * RUN)])
    return low + (values[u64(start + min(below + 1, count - 1) * RUN)] - low) * (position - below)


@compiled
def summarise(
    stack: np.ndarray,
    layout: np.ndarray,
    masks: np.ndarray,
    offsets: np.ndarray,
    pairs: np.ndarray,
    top: int,
    out: np.ndarray,
    counts: np.ndarray,
    step: int,
    first_row: int,
) -> None:
    """Reduce every `step`-th row of a strip of scenes.

    Parameters
    ----------
    stack
        The scenes' pixels, flat uint16 (float32 if warped), with a run's worth of slack after each band.
    layout
        For each scene and band: its `View.step`, its start in elements of its own type, its row length,
        and for 20 m bands whether the strip's first row and column lie in the first half of a source pixel.
    masks
        (scene, row, word): the pixels that each scene serves.
    pairs
        The two bands of each index, then each median's band and -1.
    top, out, counts
        The strip's first row in the (feature, row, column) summaries and the numbers of observations.
    """
    scenes, height, runs = masks.shape
    bands, features, width = layout.shape[1], len(pairs), out.shape[2]
    floats = stack.view(np.float32)
    memory = np.empty(runs * features * scenes * RUN + RUN, np.float32)
    values = memory[-memory.ctypes.data % 64 // 4 :]
    rows, work = np.empty((bands, runs * RUN), np.float32), np.empty((3, runs * RUN + 4), np.float32)
    flat, least = rows.reshape(-1), np.empty(RUN, np.float32)
    depth, seen = np.empty(runs, np.int64), np.empty(runs * RUN, np.int32)
    total, squares = np.empty(RUN), np.empty(RUN)
    for y in range(first_row, height, step):
        depth[:] = 0
        seen[:] = 0
        for scene in range(scenes):
            first, last = 0, runs
            while first < last and not masks[scene, y, first]:
                first += 1
            while first < last and not masks[scene, y, last - 1]:
                last -= 1
            if first == last:
                continue
            left, right = first * RUN, last * RUN
            for band in range(bands):
                kind, start, stride = layout[scene, band, 0], layout[scene, band, 1], layout[scene, band, 2]
                row = rows[band, left:right]
                if kind == AT_10M:
                    _reflectance(stack, start + y * stride + left, offsets[scene], row)
                elif kind == WARPED:
                    _reflectance(floats, start + y * stride + left, offsets[scene], row)
                else:
                    half = y + layout[scene, band, 3]
                    upper = start + half // 2 * stride + left // 2
                    near, far = (upper + stride, upper) if half % 2 else (upper, upper + stride)
                    span = len(row) // 2 + 2
                    _double(stack[near : near + span], stack[far : far + span], work[0], work[1], work[2])
                    _reflectance(work[2], layout[scene, band, 4], offsets[scene], row)
            for run in range(first, last):
                word = masks[scene, y, run]
                if not word:
                    continue
                for k in range(RUN):
                    least[k] = f32(1) if (word >> u64(k)) & u64(1) else f32(0)
                for band in range(bands):
                    at = (band * runs + run) * RUN
                    for k in range(len(least)):
                        least[k] = least[k] if flat[u64(at + k)] > 0 else f32(0)
                for k in range(len(least)):
                    seen[u64(run * RUN + k)] += np.int32(least[k])
                for feature in range(features):
                    to = ((run * features + feature) * scenes + depth[run]) * RUN
                    one, two = (pairs[feature, 0] * runs + run) * RUN, (pairs[feature, 1] * runs + run) * RUN
                    if two < 0:
                        for k in range(len(least)):
                            value = flat[u64(one + k)]
                            values[u64(to + k)] = value if least[k] > 0 else f32(np.inf)
                    else:
                        for k in range(len(least)):
                            a, b = flat[u64(one + k)], flat[u64(two + k)]
                            value = (a - b) / (a + b)
                            values[u64(to + k)] = value if least[k] > 0 else f32(np.inf)
                depth[run] += 1
        for run in range(runs):
            plane, left = 0, run * RUN
            for feature in range(features):
                start, is_index = (run * features + feature) * scenes * RUN, pairs[feature, 1] >= 0
                _sort(values, start, depth[run])
                total[:] = 0
                squares[:] = 0
                for slot in range(depth[run] if is_index else 0):
                    for k in range(len(total)):
                        value = values[u64(start + slot * RUN + k)]
                        wide = np.float64(value if value < f32(np.inf) else f32(0))
                        total[k] += wide
                        squares[k] += wide * wide
                for k in range(min(RUN, width - left)):
                    count, line, x = seen[left + k], u64(top + y), u64(left + k)
                    counts[line, x] = count
                    if count and is_index:
                        for number in range(3):
                            out[plane + number, line, x] = _quantile(
                                values, start + k, count, QUANTILES[number]
                            )
                        mean = total[k] / count
                        out[plane + 3, line, x] = mean
                        out[plane + 4, line, x] = np.sqrt(max(squares[k] / count - mean * mean, 0))
                    elif count:
                        out[plane, line, x] = _quantile(values, start + k, count, 0.5) * SCALE
                plane += 5 if is_index else 1


def load_kernel() -> None:
    """Reduce no pixel, so that Numba loads while the first scenes are read."""
    stack, layout, masks = np.empty(0, np.uint16), np.empty((0, 0, 5), int), np.empty((0, 0, 0), u64)
    out, counts = np.empty((0, 0, 0), f32), np.empty((0, 0), np.uint16)
    summarise(stack, layout, masks, np.empty(0, f32), np.empty((0, 2), int), 0, out, counts, 1, 0)
