"""The logistic loss on a design matrix: its gradients and its Hessian.

A design here has a last column of ones, and each row is multiplied by +1/2 if burned and -1/2 if not. With
`m = design @ beta`, a row's loss is `log(1 + exp(-2m))`, its slope `tanh(m) - 1` and its curvature
`1 - tanh(m)**2`.
"""

import numpy as np
from scipy.linalg.blas import dsyrk, ssyrk

from embercube.cube.jit import kernel

CACHED_VALUES = 131_072


def row_slices(matrix: np.ndarray) -> list[slice]:
    """Cut a matrix's rows into runs that stay in the processor's cache from one product to the next."""
    step = max(CACHED_VALUES // matrix.shape[1], 256)
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


@kernel()
def signed_design(
    x: np.ndarray, y: np.ndarray, centre: np.ndarray, factor: np.ndarray, design: np.ndarray
) -> np.ndarray:
    """Fill and return the design of `(x - centre) * factor`."""
    for i in range(len(x)):
        half = design.dtype.type(0.5 if y[i] else -0.5)
        for j in range(len(factor)):
            design[i, j] = design.dtype.type(x[i, j] - centre[j]) * factor[j] * half
        design[i, len(factor)] = half
    return design


def gradients(design: np.ndarray, weight: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """Return each fit's gradient on a float32 design, given its row of `weight` and of `beta`."""
    # Successive fits at one point, as at their start, share their margins.
    moved = np.append(True, (beta[1:] != beta[:-1]).any(axis=1))
    points, point_of_fit = beta[moved].astype(np.float32), np.cumsum(moved) - 1
    total = np.zeros(beta.shape)
    for rows in row_slices(design):
        total += _slopes(points @ design[rows].T, point_of_fit, weight, rows.start) @ design[rows]
    return total


@kernel(error_model="numpy", fastmath={"contract"})
def _slopes(margins: np.ndarray, point_of_fit: np.ndarray, weight: np.ndarray, first: int) -> np.ndarray:
    """Return the weighted `tanh(m) - 1` of the rows from `first`, by an exponential that vectorises."""
    f = np.float32
    slopes = np.empty((len(weight), margins.shape[1]), np.float32)
    for fit in range(len(weight)):
        own, weights = margins[point_of_fit[fit]], weight[fit, first:]
        for i in range(len(own)):
            power = f(2 / np.log(2)) * min(max(own[i], f(-12)), f(12))
            whole = np.floor(power + f(0.5))
            r = (power - whole) * f(np.log(2))
            series = f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720))
            series = f(1) + r * (f(1) + r * (f(1 / 2) + r * (f(1 / 6) + r * series)))
            exponential = series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)
            slopes[fit, i] = f(weights[i]) * f(-2 * (own[i] <= 12)) / (f(1) + exponential)
    return slopes


def hessian(design: np.ndarray, tanh: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the upper triangle of the Hessian of one fit's loss, without the penalty."""
    syrk = ssyrk if design.dtype == np.float32 else dsyrk
    # The floor keeps rows that are far from the boundary out of the slow subnormal range.
    root = np.sqrt(weight * np.maximum(1 - tanh * tanh, 1e-12), dtype=design.dtype)
    total = np.zeros((design.shape[1], design.shape[1]), design.dtype)
    for rows in row_slices(design):
        syrk(1, (design[rows] * root[rows, None]).T, beta=1, c=total.T, lower=True, overwrite_c=True)
    return total
