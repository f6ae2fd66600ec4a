"""Choosing a setting on training rows alone, in inner folds of whole blocks or whole fires."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.models.linear import LinearFits
from embercube.analysis.models.matrix import FeatureMatrix
from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.protocol.pooled_rows import TrainingRows
from embercube.analysis.protocol.target import TargetFire, shared
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.metrics import auc

INNER_FOLDS = 3


@dataclass(frozen=True, eq=False)
class InnerFolds:
    """A (folds, rows) training mask, and for each fold the sets of rows that are scored apart."""

    train: np.ndarray
    tests: list[list[np.ndarray]]

    def mean_auc(self, burned: np.ndarray, scores: np.ndarray) -> float:
        """Average over the test sets, given each row's score from the fold that tests it."""
        return float(np.mean([auc(burned[rows], scores[rows]) for tests in self.tests for rows in tests]))


def inner_blocks(fire: TargetFire, split: int) -> InnerFolds:
    """Divide the training blocks of one saved split."""
    rows = np.flatnonzero(~fire.folds.test[split])
    block = np.unique(fire.block[rows], return_inverse=True)[1]
    count = max(2, min(INNER_FOLDS, fire.folds.count - 1))
    inner = Folds.draw(block, fire.burned[rows], count, 1, fire.rng("inner", split))
    train = np.zeros((count, len(fire.burned)), dtype=bool)
    train[:, rows] = inner.train
    return InnerFolds(train, [[rows[test]] for test in inner.test])


def inner_fires(fire: TargetFire, rows: TrainingRows) -> InnerFolds:
    """Divide the source fires into at most five folds. Each fire is scored on its own."""
    burned, total = np.bincount(rows.fire, rows.burned), np.bincount(rows.fire)
    fires = fire.rng("inner fires").permutation(np.flatnonzero((burned > 0) & (burned < total)))
    if len(fires) < 2:
        raise Unsupported("tuning needs two source fires in other regions")
    folds = [fires[k::5] for k in range(min(5, len(fires)))]
    tests = [[np.arange(*rows.fire.searchsorted([source, source + 1])) for source in fold] for fold in folds]
    return InnerFolds(
        np.array([~np.isin(np.arange(len(total)), fold).repeat(total) for fold in folds]), tests
    )


@dataclass(frozen=True, eq=False)
class Tuned:
    """For each `c` of the grid, the inner AUC and the fit on all the training rows."""

    grid: np.ndarray
    inner_auc: np.ndarray
    fits: LinearFits

    @property
    def best(self) -> int:
        """The strongest penalty among those with the best inner AUC."""
        return int(np.argmax(self.inner_auc >= self.inner_auc.max() - 1e-9))

    def choice(self, x: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the chosen model's scores, and the table columns that describe it."""
        columns = {"inner_auc": self.inner_auc[self.best], "setting": f"c={self.grid[self.best]:g}"}
        return self.fits.take([self.best]).scores(x)[0], columns


def tune_logistic(
    x: FeatureMatrix,
    y: np.ndarray,
    outer: np.ndarray,
    inner: list[InnerFolds],
    grid: tuple[float, ...],
    groups: np.ndarray,
) -> list[Tuned]:
    """Tune the penalty for each of the (splits, rows) masks `outer`, all in one batch."""
    strengths = np.unique(grid)
    train = np.vstack([outer, *(folds.train for folds in inner)])
    fits = fit_logistic(
        x, y, np.tile(train, (len(strengths), 1)), c=strengths.repeat(len(train)), groups=groups
    )
    offsets = np.arange(len(strengths)) * len(train)
    found, first = [], len(outer)
    for split, folds in enumerate(inner):
        scores = np.empty((len(strengths), len(y)), np.float32)
        for fold, tests in enumerate(folds.tests):
            rows = np.concatenate(tests)
            scores[:, rows] = fits.take(offsets + first + fold).scores(x.take(rows).encoded())
        found.append(
            Tuned(strengths, np.array([folds.mean_auc(y, s) for s in scores]), fits.take(offsets + split))
        )
        first += len(folds.tests)
    return found


@shared
def tune_held_out(fire: TargetFire, descriptor: str) -> Tuned:
    """Tune the held-out model's penalty on its source fires."""
    rows = fire.held_out_rows(descriptor)
    everything = np.ones((1, len(rows)), dtype=bool)
    return tune_logistic(
        rows.x, rows.burned, everything, [inner_fires(fire, rows)], fire.settings.c_grid, rows.fire
    )[0]
