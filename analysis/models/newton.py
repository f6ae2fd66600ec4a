"""Newton's method for one penalised logistic regression. See `loss` for what a design is."""

import numpy as np
import scipy

from embercube.analysis.models import loss

FEATURES_PER_STEP = 32
MAX_STEPS = 200
MAX_FLOAT32_STEPS = 25
"""A fit that needs more has stalled on rounding, as on a rare class that never burned."""


def newton(
    design: np.ndarray,
    weight: np.ndarray,
    penalty: np.ndarray,
    tolerance: float,
    start: np.ndarray | None = None,
    *,
    rough: bool = False,
) -> tuple[np.ndarray, bool]:
    """Minimise the weighted loss plus `penalty @ beta**2 / 2`, in the design's precision.

    Returns the coefficients, and whether the squared Newton decrement fell below `tolerance`. With many
    features a Hessian is costly, so it also preconditions some conjugate-gradient steps. A `rough` fit may
    end on one of those, where the decrement is only an estimate.
    """
    factorise, solve = scipy.linalg.get_lapack_funcs(("potrf", "potrs"), (design,))
    weight, penalty = weight.astype(design.dtype), penalty.astype(design.dtype)
    beta = np.zeros_like(penalty) if start is None else start.astype(design.dtype)
    margin = design @ beta
    jitter = 8 * np.finfo(design.dtype).eps

    def slopes() -> tuple[np.ndarray, np.ndarray]:
        tanh = np.tanh(margin)
        return tanh, (weight * (tanh - 1)) @ design + penalty * beta

    tanh, gradient = slopes()
    for _ in range(min(MAX_STEPS, MAX_FLOAT32_STEPS) if design.dtype == np.float32 else MAX_STEPS):
        hessian = loss.hessian(design, tanh, weight)
        diagonal = hessian.reshape(-1)[:: len(beta) + 1]
        diagonal += penalty + jitter * diagonal
        factor, failed = factorise(hessian.T, lower=True, overwrite_a=True, clean=False)
        direction = downhill = solve(factor, -gradient, lower=True)[0]
        decrement = -float(gradient @ downhill)
        if failed or not np.isfinite(decrement):
            break
        if decrement <= tolerance:
            return beta + downhill, True
        for _ in range(1 + len(beta) // FEATURES_PER_STEP):
            change = design @ direction
            linear, square = float(penalty * beta @ direction), float(penalty @ direction**2)
            step = _line_search(margin, change, weight, linear, square, -float(gradient @ direction))
            beta += step * direction
            margin += step * change
            before, (tanh, gradient) = gradient, slopes()
            downhill = solve(factor, -gradient, lower=True)[0]
            direction = downhill + max(0, float((before - gradient) @ downhill) / decrement) * direction
            decrement = -float(gradient @ downhill)
            if rough and decrement <= tolerance:
                return beta + downhill, True
            if not (decrement > tolerance / 10 and gradient @ direction < 0):
                break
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
