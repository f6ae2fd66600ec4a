"""The probe's compiled passes over rows: designs, moments, gradients, Hessians and scores.

Their matrix products are thin: a few fits against a few hundred rows. BLAS spends most of such a product in
repacking its operands, so `_multiply` reads them where they lie, and each pass finishes with a tile of rows
while it is in the cache. See `newton` for what a design is.

`edges` cut a design's rows into chunks. `cover` is (chunks, fits), and tells how a fit weighs a chunk's rows.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

NONE, SOME, ALL = 0, 1, 2
"""The values of `cover`. `ALL` means a weight of exactly 1 on every row."""
_VECTOR_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32
_TILE = 96
_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
_summing_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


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


@_kernel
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


@_kernel
def _padded(rows: int, columns: int, like: np.ndarray) -> np.ndarray:
    """Return zeros of `like`'s type, with each row widened and aligned to whole vectors."""
    lanes = _VECTOR_BYTES // like.itemsize
    columns = -(-columns // lanes) * lanes
    room = np.zeros(rows * columns + lanes, like.dtype)
    start = -np.intp(room.ctypes.data) % _VECTOR_BYTES // like.itemsize
    return room[start : start + rows * columns].reshape(rows, columns)


@_kernel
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


@_summing_kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = b.dtype.type(0)
    for j in range(len(a)):
        total += a[j] * b[j]
    return total  # type: ignore[no-any-return]


@_kernel
def signed_design(
    x: np.ndarray, y: np.ndarray, centre: np.ndarray, scale: np.ndarray, design: np.ndarray
) -> np.ndarray:
    """Fill and return the design of `(x - centre) / scale`."""
    inverse = (1 / scale).astype(design.dtype)
    for i in range(len(x)):
        half = design.dtype.type(0.5 if y[i] else -0.5)
        for j in range(len(inverse)):
            design[i, j] = design.dtype.type(x[i, j] - centre[j]) * inverse[j] * half
        design[i, len(inverse)] = half
    return design


@_kernel
def coverage(weight: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `cover`, and the (fits, chunks) mean of the (fits, rows) weights."""
    cover = np.empty((len(edges) - 1, len(weight)), np.int8)
    shares = np.empty((len(weight), len(cover)), np.float32)
    for fit in range(len(weight)):
        for chunk in range(len(cover)):
            own = weight[fit, edges[chunk] : edges[chunk + 1]]
            used = ones = 0
            for i in range(len(own)):
                used += own[i] != 0
                ones += own[i] == 1
            cover[chunk, fit] = ALL if ones == len(own) else SOME if used else NONE
            shares[fit, chunk] = (ones if ones == used else own.sum()) / len(own)
    return cover, shares


@_kernel
def _add_moments(rows: np.ndarray, sums: np.ndarray) -> None:
    width = rows.shape[1]
    squares = sums[width:]
    for i in range(len(rows)):
        sign = rows[i, width - 1]
        for j in range(width):
            sums[j] += rows[i, j] * sign
            squares[j] += rows[i, j] * rows[i, j]


@_kernel
def moments(design: np.ndarray, weight: np.ndarray, edges: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """Return for each fit a quarter of the weighted sums of the unsigned columns, then of their squares."""
    width = design.shape[1]
    total, terms = np.zeros((len(weight), 2 * width)), _padded(_TILE, 2 * width, design)
    for chunk in range(len(cover)):
        # Row 0 of the weights serves every fit that takes the whole chunk.
        place = np.zeros(len(weight), np.intp)
        count = 1
        for fit in range(len(weight)):
            if cover[chunk, fit] == SOME:
                place[fit], count = count, count + 1
        weights, sums = np.ones((count, _TILE), np.float32), _padded(count, 2 * width, design)
        for start in range(edges[chunk], edges[chunk + 1], _TILE):
            rows = design[start : min(start + _TILE, edges[chunk + 1])]
            if count == 1:
                _add_moments(rows, sums[0])
                continue
            for i in range(len(rows)):
                sign, squares = rows[i, width - 1], terms[i, width:]
                for j in range(width):
                    terms[i, j], squares[j] = rows[i, j] * sign, rows[i, j] * rows[i, j]
            for fit in range(len(weight)):
                own, into = weight[fit, start:], weights[place[fit]]
                for i in range(len(rows) if place[fit] else 0):
                    into[i] = own[i]
            _multiply(weights[:, : len(rows)], terms, sums, False)
        for fit in range(len(weight)):
            own_sums = sums[place[fit]]
            for j in range(2 * width if cover[chunk, fit] != NONE else 0):
                total[fit, j] += own_sums[j]
    return total


@_kernel
def _add_gradient(rows: np.ndarray, weight: np.ndarray, beta: np.ndarray, sums: np.ndarray) -> None:
    """Add one fit's gradient. It could not fill a vector, so these run along the features."""
    own, room = beta.astype(np.float32), np.empty(32, np.float32)
    for start in range(0, len(rows), len(room)):
        tile, weights = rows[start : start + len(room)], weight[start:]
        for i in range(len(tile)):
            room[i] = _dot(tile[i], own)
        _to_slopes(room[: len(tile)])
        for i in range(len(tile)):
            slope = room[i] * np.float32(weights[i])
            for j in range(len(sums)):
                sums[j] += slope * tile[i, j]


@_kernel
def _add_gradients(
    design: np.ndarray,
    first: int,
    last: int,
    weight: np.ndarray,
    cover: np.ndarray,
    fits: np.ndarray,
    beta: np.ndarray,
    which: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add the gradients of `fits[which]` over one chunk, with a fit in each lane of a vector."""
    count, width = total.shape
    own, sums = _padded(width, count, design), _padded(width, count, design)
    room = _padded(_TILE, count, design)
    for n in range(count):
        point = beta[which[n]]
        for j in range(width):
            own[j, n] = point[j]
    for start in range(first, last, _TILE):
        rows = design[start : min(start + _TILE, last)]
        slopes = room[: len(rows)]
        slopes.reshape(-1).fill(0)
        _multiply(rows, own, slopes, False)
        _to_slopes(slopes.reshape(-1))
        for n in range(count):
            if cover[fits[which[n]]] == SOME:
                weights = weight[fits[which[n]], start:]
                for i in range(len(rows)):
                    slopes[i, n] *= weights[i]
        _multiply(rows.T, slopes, sums, False)
    for n in range(count):
        for j in range(width):
            total[n, j] += sums[j, n]


@_kernel
def gradients(
    design: np.ndarray,
    weight: np.ndarray,
    edges: np.ndarray,
    cover: np.ndarray,
    fits: np.ndarray,
    beta: np.ndarray,
) -> np.ndarray:
    """Return the gradient of the loss of each of `fits`, at its row of `beta`.

    Successive fits at one point, as at their start, share the work on the chunks that they take whole.
    """
    width, point = design.shape[1], np.arange(len(fits))
    for k in range(1, len(fits)):
        same = True
        for j in range(width):
            same &= beta[k, j] == beta[k - 1, j]
        point[k] = point[k - 1] if same else k
    total = np.zeros((len(fits), width))
    lane, leaders = np.empty(len(fits), np.intp), np.empty(len(fits), np.intp)
    for chunk in range(len(cover)):
        count, whole = 0, -1
        for k in range(len(fits)):
            kind = cover[chunk, fits[k]]
            if kind == NONE:
                lane[k] = -1
            elif kind == ALL and whole >= 0 and point[whole] == point[k]:
                lane[k] = lane[whole]
            else:
                lane[k], leaders[count], count = count, k, count + 1
                whole = k if kind == ALL else whole
        first, last = edges[chunk], edges[chunk + 1]
        sums = np.zeros((count, width), np.float32)
        if count <= min(width // 48, 2):
            for n in range(count):
                _add_gradient(
                    design[first:last], weight[fits[leaders[n]], first:last], beta[leaders[n]], sums[n]
                )
        else:
            _add_gradients(design, first, last, weight, cover[chunk], fits, beta, leaders[:count], sums)
        for k in range(len(fits)):
            if lane[k] >= 0:
                found = sums[lane[k]]
                for j in range(width):
                    total[k, j] += found[j]
    return total


@_kernel
def curvature(design: np.ndarray, tanh: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the upper triangle of the Hessian of the loss, without the penalty."""
    width = design.shape[1]
    sums, scaled = _padded(width, width, design), _padded(_TILE, width, design)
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


@_kernel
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


@_kernel
def project(x: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return `weights @ x.T + offset`, summed in float64 and rounded to float32 so that equal rows tie."""
    scores = np.empty((len(weights), len(x)), np.float32)
    if len(weights) < 4:
        for i in range(len(x)):
            for fit in range(len(weights)):
                scores[fit, i] = _dot(x[i], weights[fit]) + offset[fit]
        return scores
    columns, sums = _padded(x.shape[1], _TILE, weights), _padded(len(weights), _TILE, weights)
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
