"""Preconditioned L-BFGS for many convex problems in step, so that their gradients are computed together."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MEMORY = 12
ForProblems = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes the indices of some problems and a vector for each, and returns a vector for each."""


class PastStep(NamedTuple):
    """Each problem's move, its change of gradient, plain and preconditioned, and 1 / (move · change)."""

    move: np.ndarray
    change: np.ndarray
    solved_change: np.ndarray
    inverse: np.ndarray


def descend(
    gradients: ForProblems, precondition: ForProblems, start: np.ndarray, tolerance: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each problem's minimum, and whether its squared Newton decrement fell below its `tolerance`."""
    minimum, converged = start.copy(), np.zeros(len(start), dtype=bool)
    live, point, length = np.arange(len(start)), start, np.ones((len(start), 1))
    gradient = gradients(live, point)
    uphill = solved = precondition(live, gradient)
    history: list[PastStep] = []
    for _ in range(steps):
        decrement, limit = np.vecdot(gradient, uphill), tolerance[live]
        converged[live] = (abs(decrement) <= limit) & (np.vecdot(gradient, solved) <= 10 * limit)
        minimum[live] = point - uphill
        going = (decrement > 0) & ~converged[live]
        if not going.any():
            break
        if not going.all():
            state = live, point, gradient, solved, uphill, length, decrement
            live, point, gradient, solved, uphill, length, decrement = (array[going] for array in state)
            history = [PastStep(*(array[going] for array in past)) for past in history]

        move = -length * uphill
        new = gradients(live, point + move)
        new_solved = precondition(live, new)
        history = [_past_step(move, new - gradient, new_solved - solved), *history[: MEMORY - 1]]
        # Backtracking on the slope: a step that overshoots is dropped, and only its curvature is kept.
        taken = (-np.vecdot(new, uphill) <= 0.8 * decrement)[:, None]
        point, length = np.where(taken, point + move, point), np.where(taken, 1, length / 2)
        gradient, solved = np.where(taken, new, gradient), np.where(taken, new_solved, solved)
        uphill = _corrected(gradient, solved, history)
    return minimum, converged


def _past_step(move: np.ndarray, change: np.ndarray, solved_change: np.ndarray) -> PastStep:
    """A step without positive curvature gets no weight."""
    curvature = np.vecdot(move, change)
    usable = (curvature > 0) & (np.vecdot(change, solved_change) > 0)
    return PastStep(move, change, solved_change, np.where(usable, 1 / curvature, 0))


def _corrected(gradient: np.ndarray, solved: np.ndarray, history: list[PastStep]) -> np.ndarray:
    """Correct the preconditioned gradient by the last steps, newest first, in the two-loop recursion."""
    alphas = []
    for past in history:
        alphas.append(alpha := np.vecdot(past.move, gradient) * past.inverse)
        gradient = gradient - alpha[:, None] * past.change
        solved = solved - alpha[:, None] * past.solved_change
    last = history[0]
    stretch = np.vecdot(last.change, last.solved_change) * last.inverse
    solved /= np.where(stretch > 0, stretch, 1)[:, None]
    for past, alpha in zip(reversed(history), reversed(alphas), strict=True):
        solved += (alpha - np.vecdot(past.change, solved) * past.inverse)[:, None] * past.move
    return solved
