"""Many logistic regressions on overlapping rows, solved together.

The fits are the rows of one matrix product. All start near the optimum of their average. A fit's Hessian
there is the sum of the Hessians of its chunks of rows, and preconditions a quasi-Newton descent.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg.lapack import spotrf, spotrs

from embercube.analysis.newton import curvature, newton

MAX_STEPS = 60
MEMORY = 12
_LONGEST_CHUNK = 1024


@dataclass(frozen=True)
class _Chunk:
    design: np.ndarray
    used: np.ndarray  # which fits train on any of these rows
    weight: np.ndarray | None  # (fits, rows); None if the fits that use the chunk give every row weight 1


class Batch:
    """A float32 design (see `newton`) and the (fits, rows) weights of the fits on it."""

    def __init__(self, design: np.ndarray, weight: np.ndarray, groups: np.ndarray | None) -> None:
        self.design, self.weight = design, weight
        self.chunks = []
        shares = []
        for start, end in pairwise(_edges(len(design), design.shape[1], groups)):
            part = weight[:, start:end]
            used = np.asarray(part.any(axis=1))
            if used.any():
                whole = part.dtype == bool and bool(part[used].all())
                self.chunks.append(
                    _Chunk(design[start:end], used, None if whole else part.astype(np.float32))
                )
                shares.append(used if whole else part.mean(axis=1))
        self.shares = np.array(shares, dtype=np.float32).T

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each fit's weighted mean and mean square of every feature."""
        sums = np.zeros((2, len(self.weight), self.design.shape[1]))
        for chunk in self.chunks:
            weight = (
                np.ones((1, len(chunk.design)), np.float32)
                if chunk.weight is None
                else chunk.weight[chunk.used]
            )
            sums[0, chunk.used] += (weight * chunk.design[:, -1]) @ chunk.design
            sums[1, chunk.used] += weight @ np.square(chunk.design)
        mean, square = sums[:, :, :-1] / sums[:, :, -1:]
        return mean, square

    def solve(
        self, fits: np.ndarray, penalty: np.ndarray, kinds: np.ndarray, tolerance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients of some fits, and which converged.

        Each has its diagonal `penalty` and its `tolerance`. Fits of one kind share a starting point.
        """
        beta, start = np.empty(penalty.shape), None
        factors: dict[int, np.ndarray] = {}
        for kind in np.unique(kinds):
            own = np.flatnonzero(kinds == kind)
            beta[own] = start = self._start(fits[own], penalty[own].mean(axis=0), start)
            factors.update(zip(own.tolist(), self._factors(fits[own], penalty[own], start), strict=True))

        def evaluate(live: np.ndarray, beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gradient = self._gradient(fits[live], beta) + penalty[live] * beta
            rounded = gradient.astype(np.float32)
            solved = [spotrs(factors[k], row, lower=True)[0] for k, row in zip(live, rounded, strict=True)]
            return gradient, np.array(solved, dtype=float)

        live = np.arange(len(fits))
        answer, converged = beta.copy(), np.zeros(len(fits), dtype=bool)
        gradient, solved = evaluate(live, beta)
        history = _History(len(fits))
        step = np.ones(len(fits))
        for _ in range(MAX_STEPS):
            direction = history.direction(gradient, solved)
            decrement = -np.vecdot(gradient, direction)
            done = np.maximum(np.abs(decrement), np.vecdot(gradient, solved) / 10) <= tolerance[live]
            answer[live[done]], converged[live[done]] = (beta + direction)[done], True
            going = ~done & (decrement > 0)
            if not going.any():
                break
            if not going.all():
                state = (live, beta, gradient, solved, direction, decrement, step)
                live, beta, gradient, solved, direction, decrement, step = (part[going] for part in state)
                history.keep(going)
            move = step[:, None] * direction
            new_gradient, new_solved = evaluate(live, beta + move)
            history.add(move, new_gradient - gradient, new_solved - solved)
            # Backtracking on the slope: a step that overshoots is dropped, and only its curvature is kept.
            good = np.vecdot(new_gradient, direction) <= 0.8 * decrement
            beta[good] += move[good]
            gradient[good], solved[good] = new_gradient[good], new_solved[good]
            step = np.where(good, 1.0, step / 2)
        return answer, converged

    def _start(self, fits: np.ndarray, penalty: np.ndarray, guess: np.ndarray | None) -> np.ndarray:
        """Roughly solve the average fit, on evenly spaced rows of each class."""
        burned = self.design[:, -1] > 0
        wanted = max(16 * self.design.shape[1], len(burned) // 32, 500)
        classes = [np.flatnonzero(burned), np.flatnonzero(~burned)]
        picked = [rows[:: max(1, len(rows) // wanted)] for rows in classes]
        boost = np.repeat(
            [len(a) / len(b) for a, b in zip(classes, picked, strict=True)], list(map(len, picked))
        )
        rows = np.concatenate(picked)
        weight = self.weight.take(rows, axis=1)[fits].mean(axis=0) * boost
        return newton(self.design[rows], weight, penalty, 1e-3 * weight.sum(), guess)[0]

    def _factors(self, fits: np.ndarray, penalty: np.ndarray, beta: np.ndarray) -> list[np.ndarray]:
        """Return the Cholesky factor of each fit's Hessian at `beta`, or NaN where there is none."""
        width = len(beta)
        parts = np.empty((len(self.chunks), width, width), dtype=np.float32)
        # For a few fits on many rows, a Hessian from some rows saves more than its extra steps cost.
        stride = max(1, min(len(self.design) // (48 * width), width // (2 * len(fits)) + 1))
        for part, chunk in zip(parts, self.chunks, strict=True):
            rows = chunk.design[::stride]
            # An outlying row would overstate the curvature for some fits, and so feign their convergence.
            damping = np.minimum(1, 16 * width / np.vecdot(rows, rows))
            part[:] = curvature(rows, np.tanh(rows @ beta), damping * (len(chunk.design) / len(rows)))
        hessians = self.shares[fits] @ parts.reshape(len(parts), -1)
        hessians[:, :: width + 1] *= 1 + 2e-6
        hessians[:, :: width + 1] += penalty
        found = (
            spotrf(h.reshape(width, width).T, lower=True, overwrite_a=True, clean=False) for h in hessians
        )
        return [factor * np.nan if failed else factor for factor, failed in found]

    def _gradient(self, fits: np.ndarray, beta: np.ndarray) -> np.ndarray:
        beta = beta.astype(np.float32)
        total = np.zeros_like(beta)
        for chunk in self.chunks:
            (using,) = chunk.used[fits].nonzero()
            if not len(using):
                continue
            which = slice(None) if len(using) == len(fits) else using
            own = beta[which]
            # Both products of a piece run while its rows and slopes are in the cache.
            pieces = 1 + len(chunk.design) * len(using) // 32768
            for start, end in pairwise(len(chunk.design) * piece // pieces for piece in range(pieces + 1)):
                rows = chunk.design[start:end]
                slope = own @ rows.T
                np.tanh(slope, out=slope)
                slope -= 1
                if chunk.weight is not None:
                    slope *= chunk.weight[fits[which], start:end]
                total[which] += slope @ rows
        return total


class _History:
    """The last steps of every live fit, from which L-BFGS corrects the preconditioner."""

    def __init__(self, count: int) -> None:
        self.steps: list[tuple[np.ndarray, ...]] = []
        self.scale = np.ones((count, 1))

    def keep(self, which: np.ndarray) -> None:
        self.steps = [tuple(part[which] for part in step) for step in self.steps]
        self.scale = self.scale[which]

    def add(self, move: np.ndarray, change: np.ndarray, solved_change: np.ndarray) -> None:
        bend, length = np.vecdot(move, change), np.vecdot(change, solved_change)
        sound = (bend > 0) & (length > 0)
        inverse = np.divide(1, bend, out=np.zeros_like(bend), where=sound)
        self.scale = np.divide(bend, length, out=np.ones_like(bend), where=sound)[:, None]
        self.steps = [*self.steps[1 - MEMORY :], (move * inverse[:, None], move, change, solved_change)]

    def direction(self, gradient: np.ndarray, solved: np.ndarray) -> np.ndarray:
        gradient, result = gradient.copy(), solved.copy()
        alphas = []
        for scaled_move, _, change, solved_change in reversed(self.steps):
            alpha = np.vecdot(scaled_move, gradient)[:, None]
            gradient -= alpha * change
            result -= alpha * solved_change
            alphas.append(alpha)
        result *= self.scale
        for (scaled_move, move, change, _), alpha in zip(self.steps, reversed(alphas), strict=True):
            result += alpha * move - np.vecdot(change, result)[:, None] * scaled_move
        return -result


def _edges(rows: int, width: int, groups: np.ndarray | None) -> list[int]:
    """Cut rows where the group changes, into chunks that fit the cache and are worth a call each."""
    shortest = max(rows // 512, 4096 // width, 16)
    longest = max(_LONGEST_CHUNK, 65536 // width, rows // 256)
    changes = [] if groups is None else (np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist()
    edges = [0]
    for end in [*changes, rows]:
        length = end - edges[-1]
        if length >= shortest or end == rows:
            pieces = -(-length // longest)
            edges += [end - length + length * piece // pieces for piece in range(1, pieces + 1)]
    return edges
