"""The logistic loss on a design matrix: its gradients and its Hessian.

A design here has a last column of ones, and each row is multiplied by +1/2 if burned and -1/2 if not. With
`m = design @ beta`, a row's loss is `log(1 + exp(-2m))`, its slope `tanh(m) - 1` and its curvature
`1 - tanh(m)**2`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from embercube.cube.jit import kernel

CACHED_VALUES = 131_072
CHUNK_ROWS = 512


def row_slices(rows: int, width: int) -> list[slice]:
    """Cut a matrix's rows into stretches that stay in the processor's cache from one product to the next."""
    step = max(CACHED_VALUES // width, 256)
    return [slice(start, start + step) for start in range(0, rows, step)]


def common_scaling(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a rough centre and unit of each column, in which float32 can solve fits on any of the rows."""
    subset = x[:: max(1, len(x) // 512)].T.astype(float, order="C")
    centre, unit = subset.mean(axis=1).astype(x.dtype), subset.std(axis=1)
    for column in np.flatnonzero((subset == subset[:, :1]).all(axis=1)):
        centre[column], unit[column] = subset[column, 0], x[:, column].std(dtype=float)
    unit[~(unit > 0)] = 1
    return centre, unit


class Stretch(NamedTuple):
    """Float32 design rows, their (fits, rows) weights or one column for all, and which fits use them."""

    design: np.ndarray
    weight: np.ndarray
    used: np.ndarray


def gradients(stretches: Sequence[Stretch], fits: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """Return the gradients of some fits, given their indices and a row of `beta` for each."""
    # Successive fits at one point, as at their start, share their slopes.
    moved = np.append(True, (beta[1:] != beta[:-1]).any(axis=1))
    points, point_of_fit = beta[moved].astype(np.float32), np.cumsum(moved) - 1
    is_shared, total = not moved.all(), np.zeros(beta.shape)
    for design, weight, used in stretches:
        own = np.flatnonzero(used[fits])
        weight, of_point = weight[fits[own]], point_of_fit[own] if is_shared else slice(None)
        slopes = (points if is_shared else points[own]) @ design.T
        _to_slopes(slopes.ravel())
        if weight.shape[1] == 1:
            total[own] += (slopes @ design)[of_point] * weight
        else:
            weight *= slopes[of_point]
            total[own] += weight @ design
    return total


@kernel(error_model="numpy", fastmath={"contract"})
def _chance_against(log_odds: np.float32) -> np.float32:
    """Return `1 / (1 + exp(log_odds))`, by an exponential that vectorises."""
    f = np.float32
    power = f(1 / np.log(2)) * min(max(log_odds, f(-24)), f(24))
    whole = np.floor(power + f(0.5))
    r = (power - whole) * f(np.log(2))
    series = f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720))
    series = f(1) + r * (f(1) + r * (f(1 / 2) + r * (f(1 / 6) + r * series)))
    exponential = series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return f(log_odds <= 24) / (f(1) + exponential)


@kernel(error_model="numpy", fastmath={"contract"})
def _to_slopes(margins: np.ndarray) -> None:
    """Replace each `m` by `tanh(m) - 1`."""
    for i in range(len(margins)):
        margins[i] = np.float32(-2) * _chance_against(np.float32(2) * margins[i])


def hessian(design: np.ndarray, tanh: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the upper triangle of the Hessian of one fit's loss, without the penalty."""
    syrk = scipy.linalg.blas.ssyrk if design.dtype == np.float32 else scipy.linalg.blas.dsyrk
    # The floor keeps rows that are far from the boundary out of the slow subnormal range.
    root = np.sqrt(weight * np.maximum(1 - tanh * tanh, 1e-12), dtype=design.dtype)
    total = np.zeros((design.shape[1], design.shape[1]), design.dtype)
    for rows in row_slices(*design.shape):
        syrk(1, (design[rows] * root[rows, None]).T, beta=1, c=total.T, lower=True, overwrite_c=True)
    return total


def derivatives(
    rows: Sequence[np.ndarray], weight: np.ndarray, penalty: np.ndarray, beta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each fit's gradient and Hessian on `narrow.SortedRows`, given (fits, segments) weights."""
    fits, width = beta.shape
    gradient, hessian = penalty * beta, np.zeros((fits, width, width))
    # Rows of scratch that start on a cache line are a sixth quicker.
    spare = np.empty(4 * CHUNK_ROWS + 16, np.float32)
    scratch = spare[-spare.ctypes.data % 64 // 4 :][: 4 * CHUNK_ROWS].reshape(4, -1)
    sums = np.empty((len(rows[0]) + 1, len(rows[0]) + 2))
    _add_derivatives(*rows, weight, beta, gradient, hessian, scratch, sums)
    diagonal = hessian.reshape(fits, -1)[:, :: width + 1]
    diagonal += penalty + 1e-9 * diagonal + 1e-30
    return gradient, hessian


@kernel(error_model="numpy", fastmath={"contract", "reassoc"})
def _add_derivatives(
    numbers: np.ndarray,
    burned: np.ndarray,
    segments: np.ndarray,
    chunks: np.ndarray,
    number_places: np.ndarray,
    class_places: np.ndarray,
    weight: np.ndarray,
    beta: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
    scratch: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Take each chunk through all the fits while it is in the cache. Unsigned indices let loops vectorise."""
    f, u = np.float32, np.uintp
    weights, slopes, curvatures, scores = scratch[0], scratch[1], scratch[2], scratch[3]
    last = len(numbers)  # The intercept follows the numbers.
    for chunk in range(len(class_places)):
        first, place = segments[chunks[chunk]], class_places[chunk]
        start, size, previous = u(first), u(segments[chunks[chunk + 1]] - first), -1
        for fit in range(len(beta)):
            # A fit with the weights and coefficients of the one before has its sums too.
            used, same = False, previous >= 0
            for segment in range(chunks[chunk], chunks[chunk + 1]):
                used |= weight[fit, segment] > 0
                same &= weight[fit, segment] == weight[previous, segment]
            if not used:
                continue
            if not same:
                for segment in range(chunks[chunk], chunks[chunk + 1]):
                    value = weight[fit, segment]
                    for i in range(u(segments[segment] - first), u(segments[segment + 1] - first)):
                        weights[i] = value
            count = last + 1 + (place >= 0)
            for j in range(count):
                own = number_places[j] if j <= last else place
                same &= beta[fit, own] == beta[previous, own]
            previous = fit

            if not same:
                level = f(beta[fit, -1] + beta[fit, place] * (place >= 0))
                for i in range(size):
                    scores[i] = level
                for j in range(last):
                    factor = f(beta[fit, number_places[j]])
                    for i in range(size):
                        scores[i] += factor * numbers[j, start + i]
                slope = square = f(0)
                for i in range(size):
                    sign = f(2) * burned[start + i] - f(1)
                    miss = _chance_against(sign * scores[i])
                    slopes[i] = -sign * miss * weights[i]
                    curvatures[i] = miss * (f(1) - miss) * weights[i]
                    slope += slopes[i]
                    square += curvatures[i]
                sums[last, -1], sums[last, last] = slope, square
                for j in range(last):
                    slope = square = total = f(0)
                    for i in range(size):
                        number = numbers[j, start + i]
                        scores[i] = curvatures[i] * number
                        slope += slopes[i] * number
                        square += scores[i] * number
                        total += scores[i]
                    sums[j, -1], sums[j, j] = slope, square
                    sums[j, last] = sums[last, j] = total
                    for k in range(j):
                        product = f(0)
                        for i in range(size):
                            product += scores[i] * numbers[k, start + i]
                        sums[j, k] = sums[k, j] = product

            for j in range(count):
                own, row = (number_places[j], j) if j <= last else (place, last)
                gradient[fit, own] += sums[row, -1]
                for k in range(count):
                    other, column = (number_places[k], k) if k <= last else (place, last)
                    hessian[fit, own, other] += sums[row, column]
