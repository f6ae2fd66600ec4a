"""Many logistic regressions on many features and overlapping rows, solved together.

The fits are the rows of one matrix product. All start near the optimum of their average. A fit's Hessian
there is the sum of the Hessians of its groups of rows, and preconditions a quasi-Newton descent.
"""

from itertools import pairwise

import numpy as np
import scipy

from embercube.analysis.models import loss
from embercube.analysis.models.descent import descend
from embercube.analysis.models.newton import newton
from embercube.cube.jit import kernel

MAX_STEPS = 60


class WideDesign:
    """The features in one scaling for all fits. Weights are given for the runs of rows between `edges`."""

    classes = slice(0, 0)

    def __init__(self, x: np.ndarray, y: np.ndarray, edges: np.ndarray, groups: np.ndarray | None) -> None:
        self._x, self.edges = x, edges
        self._run = np.arange(len(edges) - 1).repeat(np.diff(edges))
        # Only where the weights change can a group be worth a Hessian or a product of its own.
        changes = edges[1:-1]
        self._groups = changes[:0] if groups is None else changes[groups[changes] != groups[changes - 1]]
        self.centre, self.unit = loss.common_scaling(x)
        self._design = np.empty((len(x), x.shape[1] + 1), np.float32)
        # Sums are kept short enough for float32.
        self._summed = np.union1d(edges, np.arange(0, len(x), 512))
        self._sums = np.zeros((2, len(self._summed) - 1, x.shape[1]), np.float32)
        factor = (1 / self.unit).astype(np.float32)
        _fill(x, y, self.centre, factor, self._summed, self._design, *self._sums)

    def feature(self, place: int) -> np.ndarray:
        return self._x[:, place]

    def moments(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each fit's mean and mean square of every feature."""
        total = weight @ np.diff(self.edges).astype(float)
        weight = weight.take(self._run[self._summed[:-1]], axis=1).astype(np.float32)
        parts = (slice(first, first + 1024) for first in range(0, weight.shape[1], 1024))
        sums = np.sum([weight[:, part] @ self._sums[:, part] for part in parts], axis=0, dtype=float)
        mean, square = sums / total[:, None]
        return mean, square

    def solve(
        self, weight: np.ndarray, penalty: np.ndarray, kinds: np.ndarray, tolerance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the fits' coefficients, and which converged. Fits of one kind start at one point."""
        weight, width = weight.astype(np.float32), penalty.shape[1]
        beta, start = np.empty(penalty.shape), None
        factors = np.empty((*penalty.shape, width), dtype=np.float32)
        for kind in np.unique(kinds):
            own = np.flatnonzero(kinds == kind)
            beta[own] = start = self._start(weight[own].mean(axis=0), penalty[own].mean(axis=0), start)
            factors[own] = self._factors(weight[own], penalty[own], start)
        stretches = self._stretches(weight)

        def gradients(live: np.ndarray, points: np.ndarray) -> np.ndarray:
            return loss.gradients(stretches, live, points) + penalty[live] * points

        def precondition(live: np.ndarray, vectors: np.ndarray) -> np.ndarray:
            solved, strsv = vectors.astype(np.float32), scipy.linalg.blas.strsv
            for fit, vector in zip(live, solved, strict=True):
                lower = factors[fit].T
                vector[:] = strsv(lower, strsv(lower, vector, lower=True), lower=True, trans=1)
            return solved.astype(float)

        return descend(gradients, precondition, beta, tolerance, MAX_STEPS)

    def _cuts(self, shortest: int) -> list[int]:
        """Return the first row of each group, and the end. Groups that are too short join the next."""
        cuts = [0]
        for row in self._groups.tolist():
            if row - cuts[-1] >= shortest:
                cuts.append(row)
        return [*cuts, len(self._design)]

    def _stretches(self, weight: np.ndarray) -> list[loss.Stretch]:
        stretches, width = [], self._design.shape[1]
        for first, end in pairwise(self._cuts(loss.CACHED_VALUES // 8 // width)):
            design, runs = self._design[first:end], self._run[first:end]
            for rows in loss.row_slices(*design.shape):
                run = runs[rows]
                own = weight.take(run if run[0] < run[-1] else run[:1], axis=1)
                stretches.append(loss.Stretch(design[rows], own, np.asarray(own.any(axis=1))))
        return stretches

    def _start(self, weight: np.ndarray, penalty: np.ndarray, guess: np.ndarray | None) -> np.ndarray:
        """Roughly solve one fit, on evenly spaced rows of each class."""
        burned = self._design[:, -1] > 0
        wanted = max(16 * len(penalty), len(burned) // 32, 500)
        classes = [np.flatnonzero(burned), np.flatnonzero(~burned)]
        picked = [rows[:: max(1, len(rows) // wanted)] for rows in classes]
        counts = np.array([len(rows) for rows in picked])
        rows = np.concatenate(picked)
        weight = weight[self._run[rows]] * ([len(own) for own in classes] / counts).repeat(counts)
        design = self._design.take(rows, axis=0)
        return newton(design, weight, penalty, 1e-4 * weight.sum(), guess, rough=True)[0]

    def _factors(self, weight: np.ndarray, penalty: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """Return the upper Cholesky factor of each fit's rough Hessian at `beta`, or NaN if there is none."""
        count, width = self._design.shape
        cuts = np.array(self._cuts(max(count // 512, 4096 // width, 16)))
        totals = np.add.reduceat(weight * np.diff(self.edges), self._run[cuts[:-1]], axis=1)
        shares = (totals / np.diff(cuts)).astype(np.float32)
        changes = np.flatnonzero(np.append(True, (shares[:, 1:] != shares[:, :-1]).any(axis=0)))
        # For a few fits on many rows, a Hessian from some rows saves more than its extra steps cost.
        stride = max(1, min(count // (48 * width), width // (2 * len(weight)) + 1))
        parts = np.empty((len(changes), width * width), np.float32)
        for part, (first, end) in zip(parts, pairwise([*cuts[changes], count]), strict=True):
            rows = self._design[first:end:stride]
            # An outlying row would overstate the curvature for some fits, and so feign their convergence.
            damping = np.minimum(1, 16 * width / np.vecdot(rows, rows))
            part[:] = loss.hessian(rows, np.tanh(rows @ beta), damping * ((end - first) / len(rows))).ravel()
        hessians = shares[:, changes] @ parts
        hessians[:, :: width + 1] *= 1 + 2e-6
        hessians[:, :: width + 1] += penalty
        factors = hessians.reshape(-1, width, width)
        for factor in factors:
            if scipy.linalg.lapack.spotrf(factor.T, lower=True, overwrite_a=True, clean=False)[1]:
                factor[:] = np.nan
        return factors


@kernel()
def _fill(
    x: np.ndarray,
    y: np.ndarray,
    centre: np.ndarray,
    factor: np.ndarray,
    edges: np.ndarray,
    design: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Write the design of `(x - centre) * factor`, and sum those values and their squares between `edges`."""
    for run in range(len(edges) - 1):
        for i in range(edges[run], edges[run + 1]):
            half = np.float32(0.5 if y[i] else -0.5)
            for j in range(len(factor)):
                value = np.float32(x[i, j] - centre[j]) * factor[j]
                design[i, j] = value * half
                totals[run, j] += value
                squares[run, j] += value * value
            design[i, len(factor)] = half
