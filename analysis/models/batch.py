"""Many logistic regressions on overlapping rows, solved together.

The fits are the rows of one matrix product. All start near the optimum of their average. A fit's Hessian
there is the sum of the Hessians of its groups of rows, and preconditions a quasi-Newton descent.
"""

from itertools import pairwise

import numpy as np
from scipy.linalg.blas import strsv
from scipy.linalg.lapack import spotrf

from embercube.analysis.models import loss
from embercube.analysis.models.descent import descend
from embercube.analysis.models.newton import newton
from embercube.cube.jit import kernel

MAX_STEPS = 60


def moments(design: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each fit's mean and mean square of every feature, given (fits, rows) weights."""
    # Runs of rows that every fit weighs alike are summed first. They are kept short enough for float32.
    starts_run = np.append(True, (weight[:, 1:] != weight[:, :-1]).any(axis=0))
    starts_run[::512] = True
    firsts = np.flatnonzero(starts_run)
    edges, sums = np.append(firsts, len(design)), np.zeros((len(weight), 2 * design.shape[1]))
    for first in range(0, len(firsts), 1024):
        runs = edges[first : first + 1025]
        sums += weight[:, runs[:-1]].astype(np.float32) @ _run_sums(design, runs)
    totals, squares = np.split(sums, 2, axis=1)
    return totals[:, :-1] / totals[:, -1:], squares[:, :-1] / totals[:, -1:]


@kernel()
def _run_sums(design: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return, for each run of rows, a quarter of the sums of the unsigned columns and of their squares."""
    width = design.shape[1]
    sums = np.zeros((len(edges) - 1, 2 * width), np.float32)
    for run in range(len(sums)):
        totals, squares = sums[run, :width], sums[run, width:]
        for i in range(edges[run], edges[run + 1]):
            row, sign = design[i], design[i, width - 1]
            for j in range(width):
                totals[j] += row[j] * sign
                squares[j] += row[j] * row[j]
    return sums


def solve_batch(
    design: np.ndarray,
    weight: np.ndarray,
    penalty: np.ndarray,
    kinds: np.ndarray,
    tolerance: np.ndarray,
    groups: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of fits on a float32 design, and which converged.

    Each has its rows' `weight`, a diagonal `penalty` and a `tolerance`. Fits of one kind start at one point.
    """
    beta, start = np.empty(penalty.shape), None
    factors = np.empty((*penalty.shape, penalty.shape[1]), dtype=np.float32)
    edges = _edges(len(design), design.shape[1], groups)
    for kind in np.unique(kinds):
        own = kinds == kind
        beta[own] = start = _start(design, weight[own], penalty[own].mean(axis=0), start)
        factors[own] = _factors(design, weight[own], penalty[own], start, edges)

    def gradients(live: np.ndarray, points: np.ndarray) -> np.ndarray:
        return loss.gradients(design, weight[live], points) + penalty[live] * points

    def precondition(live: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        solved = vectors.astype(np.float32)
        for fit, vector in zip(live, solved, strict=True):
            vector[:] = strsv(factors[fit].T, strsv(factors[fit].T, vector, lower=True), lower=True, trans=1)
        return solved.astype(float)

    return descend(gradients, precondition, beta, tolerance, MAX_STEPS)


def _start(
    design: np.ndarray, weight: np.ndarray, penalty: np.ndarray, guess: np.ndarray | None
) -> np.ndarray:
    """Roughly solve the average fit, on evenly spaced rows of each class."""
    burned = design[:, -1] > 0
    wanted = max(16 * design.shape[1], len(burned) // 32, 500)
    classes = [np.flatnonzero(burned), np.flatnonzero(~burned)]
    picked = [rows[:: max(1, len(rows) // wanted)] for rows in classes]
    boost = np.repeat([len(a) / len(b) for a, b in zip(classes, picked, strict=True)], list(map(len, picked)))
    rows = np.concatenate(picked)
    average = weight.take(rows, axis=1).mean(axis=0, dtype=np.float32) * boost
    return newton(design.take(rows, axis=0), average, penalty, 1e-3 * average.sum(), guess)[0]


def _factors(
    design: np.ndarray, weight: np.ndarray, penalty: np.ndarray, beta: np.ndarray, edges: list[int]
) -> np.ndarray:
    """Return the upper Cholesky factor of each fit's rough Hessian at `beta`, or NaN where there is none."""
    width = len(beta)
    shares = np.add.reduceat(weight, edges, axis=1, dtype=np.float32) / np.diff([*edges, len(design)])
    changes = np.flatnonzero(np.append(True, (shares[:, 1:] != shares[:, :-1]).any(axis=0)))
    # For a few fits on many rows, a Hessian from some rows saves more than its extra steps cost.
    stride = max(1, min(len(design) // (48 * width), width // (2 * len(weight)) + 1))
    parts = []
    for first, end in pairwise([*np.take(edges, changes), len(design)]):
        rows = design[first:end:stride]
        # An outlying row would overstate the curvature for some fits, and so feign their convergence.
        damping = np.minimum(1, 16 * width / np.vecdot(rows, rows))
        parts.append(loss.hessian(rows, np.tanh(rows @ beta), damping * ((end - first) / len(rows))).ravel())
    hessians = shares[:, changes].astype(np.float32) @ parts
    hessians[:, :: width + 1] *= 1 + 2e-6
    hessians[:, :: width + 1] += penalty
    factors = hessians.reshape(-1, width, width)
    for factor in factors:
        if spotrf(factor.T, lower=True, overwrite_a=True, clean=False)[1]:
            factor[:] = np.nan
    return factors


def _edges(rows: int, width: int, groups: np.ndarray | None) -> list[int]:
    """Return the first row of each group. Groups too short for a Hessian of their own join the next."""
    shortest = max(rows // 512, 4096 // width, 16)
    edges = [0]
    for row in [] if groups is None else (np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist():
        if row - edges[-1] >= shortest:
            edges.append(row)
    return edges
