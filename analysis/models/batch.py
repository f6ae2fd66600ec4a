"""Many logistic regressions on overlapping rows, solved together.

The fits are the rows of one matrix product. All start near the optimum of their average. A fit's Hessian
there is the sum of the Hessians of its chunks of rows, and preconditions a quasi-Newton descent.
"""

import numpy as np
from scipy.linalg.lapack import spotrf

from embercube.analysis.models import passes
from embercube.analysis.models.descent import descend
from embercube.analysis.models.newton import newton

MAX_STEPS = 60
_LONGEST_CHUNK = 1024


class Batch:
    """A float32 design (see `newton`) and the (fits, rows) weights of the fits on it."""

    def __init__(self, design: np.ndarray, weight: np.ndarray, groups: np.ndarray | None) -> None:
        self.design, self._given = design, weight
        self.edges = np.array(_edges(len(design), design.shape[1], groups))
        self.cover, self.weights, self.shares = passes.coverage(np.ascontiguousarray(weight), self.edges)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each fit's weighted mean and mean square of every feature."""
        sums = passes.moments(self.design, self.edges, self.cover, self.weights).reshape(
            len(self._given), 2, -1
        )
        means = sums[:, :, :-1] / sums[:, :, -1:]
        return means[:, 0], means[:, 1]

    def solve(
        self, fits: np.ndarray, penalty: np.ndarray, kinds: np.ndarray, tolerance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients of some fits, and which converged.

        Each has its diagonal `penalty` and its `tolerance`. Fits of one kind share a starting point.
        """
        beta, start = np.empty(penalty.shape), None
        factors = np.empty((*penalty.shape, penalty.shape[1]), dtype=np.float32)
        for kind in np.unique(kinds):
            own = np.flatnonzero(kinds == kind)
            beta[own] = start = self._start(fits[own], penalty[own].mean(axis=0), start)
            factors[own] = self._factors(fits[own], penalty[own], start)

        def gradients(live: np.ndarray, beta: np.ndarray) -> np.ndarray:
            cover = self.cover.take(fits[live], axis=1)
            loss = passes.gradients(self.design, self.edges, cover, self.weights, beta.astype(np.float32))
            return loss + penalty[live] * beta

        return descend(gradients, beta, factors, tolerance, MAX_STEPS)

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
        weight = self._given.take(rows, axis=1)[fits].mean(axis=0, dtype=np.float32) * boost
        return newton(self.design.take(rows, axis=0), weight, penalty, 1e-3 * weight.sum(), guess)[0]

    def _factors(self, fits: np.ndarray, penalty: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """Return the upper Cholesky factor of each fit's Hessian at `beta`, or NaN where there is none."""
        width, shares = len(beta), self.shares[fits]
        # For a few fits on many rows, a Hessian from some rows saves more than its extra steps cost.
        stride = max(1, min(len(self.design) // (48 * width), width // (2 * len(fits)) + 1))
        firsts = np.flatnonzero(np.append(True, (shares[:, 1:] != shares[:, :-1]).any(axis=0)))
        edges = np.append(self.edges[firsts], len(self.design))
        parts = passes.rough_curvatures(self.design, edges, stride, beta)
        hessians = shares[:, firsts] @ parts.reshape(len(parts), -1)
        hessians[:, :: width + 1] *= 1 + 2e-6
        hessians[:, :: width + 1] += penalty
        factors = hessians.reshape(-1, width, width)
        for factor in factors:
            if spotrf(factor.T, lower=True, overwrite_a=True, clean=False)[1]:
                factor[:] = np.nan
        return factors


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
