"""Newton's method for one penalised logistic regression. See `loss` for what a design is."""

import numpy as np
from scipy.linalg import get_lapack_funcs

from embercube.analysis.models import loss

MAX_STEPS = 200
MAX_FLOAT32_STEPS = 25
"""A fit that needs more has stalled on rounding, as on a rare class that never burned."""


def newton(
    design: np.ndarray,
    weight: np.ndarray,
    penalty: np.ndarray,
    tolerance: float,
    start: np.ndarray | None = None,
) -> tuple[np.ndarray, bool]:
    """Minimise the weighted loss plus `penalty @ beta**2 / 2`, in the design's precision.

    Returns the coefficients, and whether the squared Newton decrement fell below `tolerance`.
    """
    (solve,) = get_lapack_funcs(("posv",), (design,))
    weight, penalty = weight.astype(design.dtype), penalty.astype(design.dtype)
    beta = np.zeros_like(penalty) if start is None else start.astype(design.dtype)
    margin = design @ beta
    jitter = 8 * np.finfo(design.dtype).eps
    for _ in range(min(MAX_STEPS, MAX_FLOAT32_STEPS) if design.dtype == np.float32 else MAX_STEPS):
        tanh = np.tanh(margin)
        gradient = (weight * (tanh - 1)) @ design + penalty * beta
        hessian = loss.hessian(design, tanh, weight)
        diagonal = hessian.reshape(-1)[:: len(beta) + 1]
        diagonal += penalty + jitter * diagonal
        _, direction, failed = solve(hessian.T, -gradient, lower=True, overwrite_a=True)
        decrement = -float(gradient @ direction)
        if failed or not np.isfinite(decrement):
            break
        if decrement <= tolerance:
            return beta + direction, True
        change = design @ direction
        linear, square = float(penalty * beta @ direction), float(penalty @ direction**2)
        step = _line_search(margin, change, weight, linear, square, decrement)
        beta += step * direction
        margin += step * change
    return beta, False


def _line_search(
    margin: np.ndarray, change: np.ndarray, weight: np.ndarray, linear: float, square: float, decrement: float
) -> float:
    """Find where the slope along a direction has nearly vanished, by Newton steps inside a bracket.

    The objective is convex, so slopes suffice, and unlike its values they survive rounding near the optimum.
    """
    low, high, step = 0.0, np.inf, 1.0
    pull = weight * change
    for _ in range(40):
        tanh = np.tanh(margin + step * change)
        slope = float(pull @ (tanh - 1)) + linear + step * square
        if abs(slope) <= 0.05 * decrement:
            return step
        low, high = (step, high) if slope < 0 else (low, step)
        guess = step - slope / max(float((pull * change) @ (1 - tanh * tanh)) + square, 1e-30)
        step = min(guess if low < guess < high else (low + high) / 2, 4 * step)
    return low
