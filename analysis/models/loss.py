"""The logistic loss on a design matrix: its gradients and its Hessian.

A design here has a last column of ones, and each row is multiplied by +1/2 if burned and -1/2 if not. With
`m = design @ beta`, a row's loss is `log(1 + exp(-2m))`, its slope `tanh(m) - 1` and its curvature
`1 - tanh(m)**2`.
"""

import numpy as np

from embercube.cube.jit import kernel

CACHED_VALUES = 65_536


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
    """Return the gradient of each fit's loss, given (fits, rows) weights and (fits, columns) coefficients."""
    total, beta = np.zeros(beta.shape), beta.astype(design.dtype)
    for rows in row_slices(design):
        slopes = beta @ design[rows].T
        np.tanh(slopes, out=slopes)
        slopes -= 1
        slopes *= weight[:, rows]
        total += slopes @ design[rows]
    return total


def hessian(design: np.ndarray, tanh: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the Hessian of one fit's loss, without the penalty."""
    # The floor keeps rows that are far from the boundary out of the slow subnormal range.
    root = np.sqrt(weight * np.maximum(1 - tanh * tanh, 1e-12), dtype=design.dtype)
    total = np.zeros((design.shape[1], design.shape[1]), design.dtype)
    for rows in row_slices(design):
        scaled = design[rows] * root[rows, None]
        total += scaled.T @ scaled
    return total
