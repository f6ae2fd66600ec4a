"""The probe's compiled passes over rows: designs, moments, gradients, Hessians and scores.

Their matrix products are thin: a few fits against a few hundred rows. BLAS spends most of such a product in
repacking its operands, so `_multiply` reads them where they lie, and each pass finishes with a tile of rows
while it is in the cache. See `newton` for what a design is.

`edges` cut a design's rows into chunks. A fit's weights on a chunk start at `weights[cover[chunk, fit]]`.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

NONE, ALL = -1, 0
"""In `cover`: the fit takes no row of the chunk, or every row with weight 1."""
# Numba keys its cache by the same features, so kernels of two vector sizes never meet.
_CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN
_VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32
_TILE = 96
_kernel: Any = partial(njit, cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
_pass = _kernel(fastmath={"contract"})
_step = _kernel(fastmath={"contract"}, no_cpython_wrapper=True)
"""For functions that only passes call, which compile sooner without an entry from Python."""


def _register_block(height: int, vectors: int) -> Any:
    """Return `f(a, b, out, i, j)`, which adds to `out` the block of `a @ b` that starts at (i, j).

    The block stays in vector registers, which Numba does not arrange for plain loops. Where it would pass
    the last row it repeats that row, and so stores the same sums again.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, (i, j) = signature.args, arguments[3:]
        arrays = [context.make_array(kinds[n])(context, builder, arguments[n]) for n in range(3)]
        bits = kinds[0].dtype.bitwidth
        lanes = 8 * _VECTOR_BYTES // bits
        vector = ir.VectorType(context.get_value_type(kinds[0].dtype), lanes)
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f{bits}"
        )

        def at(n: int, row: Any, column: Any) -> Any:
            pointer = cgutils.get_item_pointer(context, builder, kinds[n], arrays[n], [row, column])
            return builder.bitcast(pointer, vector.as_pointer()) if n else pointer

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

        count, depth = cgutils.unpack_tuple(builder, arrays[0].shape)
        rows = [builder.add(i, i.type(step)) for step in range(height)]
        rows = [builder.select(builder.icmp_signed("<", row, count), row, i) for row in rows]
        columns = [builder.add(j, j.type(lanes * step)) for step in range(vectors)]
        places = [at(2, row, column) for row in rows for column in columns]
        sums = [cgutils.alloca_once_value(builder, builder.load(place, align=4)) for place in places]
        with cgutils.for_range(builder, depth) as loop:
            right = [builder.load(at(1, loop.index, column), align=4) for column in columns]
            for r, row in enumerate(rows):
                left = spread(builder.load(at(0, row, loop.index)))
                for total, factor in zip(sums[r * vectors :], right, strict=False):
                    builder.store(builder.call(fused, [left, factor, builder.load(total)]), total)
        for total, place in zip(sums, places, strict=True):
            builder.store(builder.load(total), place, align=4)

    return intrinsic(lambda _, a, b, out, i, j: (types.void(a, b, out, types.intp, types.intp), generate))


_wide_block, _narrow_block = _register_block(6, 2), _register_block(8, 1)


@_step
def _multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray, upper: bool) -> None:
    """Add `a @ b` to `out`; with `upper`, at least its upper triangle. `b` and `out` come from `_padded`."""
    lanes, width = _VECTOR_BYTES // out.itemsize, out.shape[1]
    for j in range(0, width, 2 * lanes):
        height = min(len(a), j + 2 * lanes) if upper else len(a)
        if j + lanes < width:
            for i in range(0, height, 6):
                _wide_block(a, b, out, i, j)
        else:
            for i in range(0, height, 8):
                _narrow_block(a, b, out, i, j)


@_step
def _padded(rows: int, columns: int, like: np.ndarray) -> np.ndarray:
    """Return zeros of `like`'s type, with each row widened and aligned to whole vectors."""
    lanes = _VECTOR_BYTES // like.itemsize
    columns = -(-columns // lanes) * lanes
    room = np.zeros(rows * columns + lanes, like.dtype)
    start = -np.intp(room.ctypes.data) % _VECTOR_BYTES // like.itemsize
    return room[start : start + rows * columns].reshape(rows, columns)


@_step
def _to_slopes(margins: np.ndarray) -> None:
    """Turn float32 margins into `tanh(m) - 1`, with an exponential that vectorises."""
    f = np.float32
    for i in range(len(margins)):
        margin = margins[i]
        power = f(2 / np.log(2)) * min(max(margin, f(-12)), f(12))
        whole = np.floor(power + f(0.5))
        r = (power - whole) * f(np.log(2))
        series = f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720))
        series = f(1) + r * (f(1) + r * (f(1 / 2) + r * (f(1 / 6) + r * series)))
        exponential = series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
        margins[i] = f(0) if margin > 12 else f(-2) / (f(1) + exponential)


@_kernel(fastmath={"contract", "reassoc"}, no_cpython_wrapper=True)
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = b.dtype.type(0)
    for j in range(len(a)):
        total += a[j] * b[j]
    return total  # type: ignore[no-any-return]


@_pass
def signed_design(
    x: np.ndarray, y: np.ndarray, centre: np.ndarray, scale: np.ndarray, design: np.ndarray
) -> np.ndarray:
    """Fill and return the design of `(x - centre) / scale`."""
    inverse = np.empty(len(scale), design.dtype)
    for j in range(len(scale)):
        inverse[j] = 1 / scale[j]
    for i in range(len(x)):
        half = design.dtype.type(0.5 if y[i] else -0.5)
        for j in range(len(inverse)):
            design[i, j] = design.dtype.type(x[i, j] - centre[j]) * inverse[j] * half
        design[i, len(inverse)] = half
    return design


@_pass
def coverage(weight: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turn (fits, rows) weights into `cover`, `weights`, and the (fits, chunks) mean weight."""
    cover = np.empty((len(edges) - 1, len(weight)), np.intp)
    shares = np.empty((len(weight), len(cover)), np.float32)
    size = edges[-1]
    for fit in range(len(weight)):
        for chunk in range(len(cover)):
            own = weight[fit, edges[chunk] : edges[chunk + 1]]
            used = ones = 0
            for i in range(len(own)):
                used += own[i] != 0
                ones += own[i] == 1
            cover[chunk, fit] = ALL if ones == len(own) else size if used else NONE
            shares[fit, chunk] = ones / len(own)
            size += len(own) if cover[chunk, fit] > ALL else 0
    weights = np.empty(size, np.float32)
    weights[: edges[-1]] = 1
    for fit in range(len(weight)):
        for chunk in range(len(cover)):
            if cover[chunk, fit] > ALL:
                own, into = weight[fit, edges[chunk] : edges[chunk + 1]], weights[cover[chunk, fit] :]
                for i in range(len(own)):
                    into[i] = own[i]
                shares[fit, chunk] = _dot(weights[: len(own)], into) / len(own)
    return cover, weights, shares


@_step
def _add_moments(rows: np.ndarray, sums: np.ndarray) -> None:
    width = rows.shape[1]
    squares = sums[width:]
    for i in range(len(rows)):
        sign = rows[i, width - 1]
        for j in range(width):
            sums[j] += rows[i, j] * sign
            squares[j] += rows[i, j] * rows[i, j]


@_pass
def moments(design: np.ndarray, edges: np.ndarray, cover: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return for each fit a quarter of the weighted sums of the unsigned columns, then of their squares."""
    width, fits = design.shape[1], cover.shape[1]
    total, terms = np.zeros((fits, 2 * width)), _padded(np.intp(_TILE), 2 * width, design)
    place, starts = np.empty(fits, np.intp), np.empty(fits + 1, np.intp)
    for chunk in range(len(cover)):
        # The first row of sums serves every fit that takes the whole chunk.
        count, starts[0] = 1, ALL
        for fit in range(fits):
            place[fit], starts[count] = count if cover[chunk, fit] > ALL else 0, cover[chunk, fit]
            count += cover[chunk, fit] > ALL
        rows, sums = design[edges[chunk] : edges[chunk + 1]], _padded(count, 2 * width, design)
        if count == 1:
            _add_moments(rows, sums[0])
        for start in range(0, len(rows) if count > 1 else 0, _TILE):
            tile = rows[start : start + _TILE]
            factors = np.empty((count, len(tile)), np.float32)
            for i in range(len(tile)):
                sign, squares = tile[i, width - 1], terms[i, width:]
                for j in range(width):
                    terms[i, j], squares[j] = tile[i, j] * sign, tile[i, j] * tile[i, j]
            for n in range(count):
                own = weights[starts[n] + start :]
                for i in range(len(tile)):
                    factors[n, i] = own[i]
            _multiply(factors, terms, sums, False)
        for fit in range(fits):
            if cover[chunk, fit] != NONE:
                found = sums[place[fit]]
                for j in range(2 * width):
                    total[fit, j] += found[j]
    return total


@_step
def _add_gradient(rows: np.ndarray, weights: np.ndarray, beta: np.ndarray, sums: np.ndarray) -> None:
    """Add one fit's gradient. It could not fill a vector, so these run along the features."""
    slopes = np.empty(32, np.float32)
    for start in range(0, len(rows), len(slopes)):
        tile, own = rows[start : start + len(slopes)], weights[start:]
        for i in range(len(tile)):
            slopes[i] = _dot(tile[i], beta)
        _to_slopes(slopes[: len(tile)])
        for i in range(len(tile)):
            slope = slopes[i] * own[i]
            for j in range(len(sums)):
                sums[j] += slope * tile[i, j]


@_step
def _add_gradients(
    rows: np.ndarray,
    cover: np.ndarray,
    weights: np.ndarray,
    beta: np.ndarray,
    fits: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the gradients of some fits over one chunk, with a fit in each lane of a vector."""
    count, width = out.shape
    points, sums = _padded(width, count, rows), _padded(width, count, rows)
    room = _padded(np.intp(_TILE), count, rows)
    for n in range(count):
        point = beta[fits[n]]
        for j in range(width):
            points[j, n] = point[j]
    for start in range(0, len(rows), _TILE):
        tile = rows[start : start + _TILE]
        slopes = room[: len(tile)]
        slopes.reshape(-1).fill(0)
        _multiply(tile, points, slopes, False)
        _to_slopes(slopes.reshape(-1))
        for n in range(count):
            if cover[fits[n]] != ALL:
                own = weights[cover[fits[n]] + start :]
                for i in range(len(tile)):
                    slopes[i, n] *= own[i]
        _multiply(tile.T, slopes, sums, False)
    for n in range(count):
        for j in range(width):
            out[n, j] += sums[j, n]


@_pass
def gradients(
    design: np.ndarray, edges: np.ndarray, cover: np.ndarray, weights: np.ndarray, beta: np.ndarray
) -> np.ndarray:
    """Return the gradient of each fit's loss at its row of the float32 `beta`.

    Successive fits at one point, as at their start, share the work on the chunks that they take whole.
    """
    fits, width = beta.shape
    point, lane, leaders = np.zeros(fits, np.intp), np.empty(fits, np.intp), np.empty(fits, np.intp)
    for fit in range(1, fits):
        moved = False
        for j in range(width):
            moved |= beta[fit, j] != beta[fit - 1, j]
        point[fit] = point[fit - 1] + moved
    total = np.zeros((fits, width))
    for chunk in range(len(cover)):
        own, count, whole = cover[chunk], 0, -1
        for fit in range(fits):
            if own[fit] == ALL and whole >= 0 and point[whole] == point[fit]:
                lane[fit] = lane[whole]
            elif own[fit] != NONE:
                lane[fit], leaders[count], count = count, fit, count + 1
                whole = fit if own[fit] == ALL else whole
        rows, sums = design[edges[chunk] : edges[chunk + 1]], np.zeros((count, width), np.float32)
        if count > min(width // 48, 2):
            _add_gradients(rows, own, weights, beta, leaders, sums)
        else:
            for n in range(count):
                _add_gradient(rows, weights[own[leaders[n]] :], beta[leaders[n]], sums[n])
        for fit in range(fits):
            if own[fit] != NONE:
                found = sums[lane[fit]]
                for j in range(width):
                    total[fit, j] += found[j]
    return total


@_pass
def curvature(design: np.ndarray, tanh: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the upper triangle of the Hessian of the loss, without the penalty."""
    width = design.shape[1]
    sums, scaled = _padded(width, width, design), _padded(np.intp(_TILE), width, design)
    for start in range(0, len(design), _TILE):
        rows = design[start : start + _TILE]
        for i in range(len(rows)):
            # The floor keeps rows that are far from the boundary out of the slow subnormal range.
            bend = design.dtype.type(weight[start + i] * max(1 - tanh[start + i] ** 2, 1e-12))
            for j in range(width):
                scaled[i, j] = bend * rows[i, j]
        _multiply(rows.T, scaled, sums, True)
    hessian = np.empty((width, width), design.dtype)
    for i in range(width):
        for j in range(width):
            hessian[i, j] = sums[i, j] if j >= i else 0
    return hessian


@_pass
def rough_curvatures(design: np.ndarray, edges: np.ndarray, stride: int, beta: np.ndarray) -> np.ndarray:
    """Estimate each chunk's `curvature` at `beta` from every `stride`th of its rows."""
    width = len(beta)
    parts = np.empty((len(edges) - 1, width, width), np.float32)
    for chunk in range(len(parts)):
        length = edges[chunk + 1] - edges[chunk]
        count = -(-length // stride)
        rows = np.empty((count, width), np.float32)
        tanh, weight = np.empty(count, np.float32), np.empty(count, np.float32)
        for i in range(count):
            row = design[edges[chunk] + i * stride]
            for j in range(width):
                rows[i, j] = row[j]
            tanh[i] = _dot(row, beta)
            # An outlying row would overstate the curvature for some fits, and so feign their convergence.
            weight[i] = min(1, 16 * width / _dot(row, row)) * length / count
        _to_slopes(tanh)
        for i in range(count):
            tanh[i] += 1
        part, into = curvature(rows, tanh, weight).reshape(-1), parts[chunk].reshape(-1)
        for j in range(len(part)):
            into[j] = part[j]
    return parts


@_pass
def project(x: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return `weights @ x.T + offset`, summed in float64 and rounded to float32 so that equal rows tie."""
    scores = np.empty((len(weights), len(x)), np.float32)
    if len(weights) < 4:
        for i in range(len(x)):
            for fit in range(len(weights)):
                scores[fit, i] = _dot(x[i], weights[fit]) + offset[fit]
        return scores
    columns, sums = (
        _padded(x.shape[1], np.intp(_TILE), weights),
        _padded(len(weights), np.intp(_TILE), weights),
    )
    for start in range(0, len(x), _TILE):
        rows = x[start : start + _TILE]
        for i in range(len(rows)):
            for j in range(x.shape[1]):
                columns[j, i] = rows[i, j]
        sums.reshape(-1).fill(0)
        _multiply(weights, columns, sums, False)
        for fit in range(len(weights)):
            into = scores[fit, start:]
            for i in range(len(rows)):
                into[i] = sums[fit, i] + offset[fit]
    return scores
