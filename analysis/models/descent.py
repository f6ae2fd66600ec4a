"""Preconditioned L-BFGS for many convex problems in step, so that their gradients are computed together."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import njit

MEMORY = 12
_kernel: Any = partial(njit, cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
_step = _kernel(no_cfunc_wrapper=True, no_cpython_wrapper=True)


def descend(
    gradients: Callable[[np.ndarray, np.ndarray], np.ndarray],
    start: np.ndarray,
    factors: np.ndarray,
    tolerance: np.ndarray,
    steps: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each problem's minimum, and whether its squared Newton decrement fell below its `tolerance`.

    Parameters
    ----------
    gradients
        Takes the indices of some problems and a point for each.
    factors
        For each problem, the upper Cholesky factor of an estimate of its Hessian.
    """
    count, width = start.shape
    trial, live, converged = start.copy(), np.arange(count), np.zeros(count, dtype=bool)
    states, history = np.zeros((count, 4, width)), np.empty((count, MEMORY, 3, width))
    lengths = np.ones(count)
    for step in range(steps):
        found = gradients(live, trial[live])
        live = _advance(step, live, found, trial, states, history, lengths, factors, tolerance, converged)
        if not len(live):
            break
    return trial, converged


@_step
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = a.dtype.type(0)
    for j in range(len(a)):
        total += a[j] * b[j]
    return total  # type: ignore[no-any-return]


@_step
def _combine(out: np.ndarray, a: np.ndarray, factor: float, b: np.ndarray) -> None:
    """Set `out` to `a + factor * b`."""
    for j in range(len(out)):
        out[j] = a[j] + factor * b[j]


@_step
def _add(out: np.ndarray, factor: float, b: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] += factor * b[j]


@_step
def _precondition(factor: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    solved = gradient.astype(np.float32)
    for j in range(len(solved)):
        solved[j] /= factor[j, j]
        _add(solved[j + 1 :], -solved[j], factor[j, j + 1 :])
    for j in range(len(solved) - 1, -1, -1):
        solved[j] = (solved[j] - _dot(solved[j + 1 :], factor[j, j + 1 :])) / factor[j, j]
    return solved.astype(np.float64)


@_step
def _correct(gradient: np.ndarray, solved: np.ndarray, history: np.ndarray, step: int) -> np.ndarray:
    """Return the preconditioned gradient, corrected by the moves and changes of the last steps."""
    gradient, result = gradient.copy(), solved.copy()
    count, scale = min(step, MEMORY), 1.0
    inverses, alphas = np.zeros(count), np.zeros(count)
    for age in range(count):
        past = history[(step - age) % MEMORY]
        move, change, solved_change = past[0], past[1], past[2]
        bend, length = _dot(move, change), _dot(change, solved_change)
        if bend > 0 and length > 0:
            scale = scale if age else bend / length
            inverses[age], alphas[age] = 1 / bend, _dot(move, gradient) / bend
            _add(gradient, -alphas[age], change)
            _add(result, -alphas[age], solved_change)
    for j in range(len(result)):
        result[j] *= scale
    for age in range(count - 1, -1, -1):
        past = history[(step - age) % MEMORY]
        _add(result, alphas[age] - _dot(past[1], result) * inverses[age], past[0])
    return result


@_kernel
def _advance(
    step: int,
    live: np.ndarray,
    found: np.ndarray,
    trial: np.ndarray,
    states: np.ndarray,
    history: np.ndarray,
    lengths: np.ndarray,
    factors: np.ndarray,
    tolerance: np.ndarray,
    converged: np.ndarray,
) -> np.ndarray:
    """Given the gradients `found` at the live problems' trial points, set the next; return who goes on."""
    going, count = np.empty_like(live), 0
    for place in range(len(live)):
        k = live[place]
        point, gradient, solved, uphill = states[k, 0], states[k, 1], states[k, 2], states[k, 3]
        new, new_solved = found[place], _precondition(factors[k], found[place])
        past = history[k, step % MEMORY]
        _combine(past[0], trial[k], -1.0, point)
        _combine(past[1], new, -1.0, gradient)
        _combine(past[2], new_solved, -1.0, solved)
        # Backtracking on the slope: a step that overshoots is dropped, and only its curvature is kept.
        if not step or -_dot(new, uphill) <= 0.8 * _dot(gradient, uphill):
            for j in range(len(point)):
                point[j], gradient[j], solved[j] = trial[k, j], new[j], new_solved[j]
            lengths[k] = 1
        else:
            lengths[k] /= 2
        corrected = _correct(gradient, solved, history[k], step)
        for j in range(len(point)):
            uphill[j] = corrected[j]
        decrement = _dot(gradient, uphill)
        converged[k] = abs(decrement) <= tolerance[k] and _dot(gradient, solved) <= 10 * tolerance[k]
        _combine(trial[k], point, -1.0 if converged[k] else -lengths[k], uphill)
        if decrement > 0 and not converged[k]:
            going[count] = k
            count += 1
    return going[:count]
