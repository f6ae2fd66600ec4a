"""Fit one stage of a map's model: some features, with the score of the earlier stages as an offset."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from embercube.analysis.regional.additive import Additive, Basis, Kind, fit_ridge
from embercube.analysis.regional.learners import Boosted, Classifiers, fit_other
from embercube.analysis.regional.rows import HeldOut, held_out_aucs

Scorer = Additive | Boosted | Classifiers
"""The fit of each fold, then the fit on all rows."""
RIDGE = 20.0
"""For a model with surroundings, whose weights add up to the effective number of fires in each class."""
RIDGES = (1000.0, 100.0, 10.0, 1.0, 0.1, 0.01)


class StageFit:
    """The fits of a `learner` ("linear", "lightgbm" or a classifier) on rows with a `weight` and `offset`.

    Without a `ridge`, the linear one is tuned on the folds. Folds are fitted only when something needs them.
    """

    def __init__(
        self,
        rows: pd.DataFrame,
        x: np.ndarray,
        kinds: Sequence[Kind],
        learner: Any,
        seed: int,
        ridge: float | None = None,
    ) -> None:
        self.rows, self.x, self.learner, self.seed = rows, x, learner, seed
        self.burned, self.weight = rows["burned"].to_numpy(), rows["weight"].to_numpy()
        self.offset = rows["offset"].to_numpy(np.float32)
        self.held_out = HeldOut.of(rows)
        self.folds = self.held_out.folds(rows)
        self.basis = Basis(x, ~self.burned, kinds) if learner == "linear" else None
        self.ridge = ridge or (self._tuned(self.basis.table) if self.basis else 0.0)
        self._whole = self._fit(np.ones(len(x), bool))

    def _fit(
        self, train: np.ndarray, table: np.ndarray | None = None, start: np.ndarray | None = None
    ) -> Any:
        given = self.burned[train], self.weight[train], self.offset[train]
        if self.basis is None:
            return fit_other(self.learner, (self.x if table is None else table)[train], *given, self.seed)
        return fit_ridge((self.basis.table if table is None else table)[train], *given, self.ridge, start)

    def _tuned(self, table: np.ndarray) -> float:
        """Weaken the penalty for as long as the held-out loss falls by more than its standard error."""
        if not self.held_out.count:
            return 1.0
        betas: list[Any] = [None] * self.held_out.count
        best, least = RIDGES[0], None
        for self.ridge in RIDGES:
            betas = [self._fit(self.folds != fold, start=beta) for fold, beta in enumerate(betas)]
            scores = self.offset + np.vecdot(table, np.array(betas)[self.folds])
            losses = np.bincount(
                self.folds, self.weight * np.logaddexp(0, np.where(self.burned, -scores, scores))
            )
            if least is not None:
                gains = least - losses
                if gains.mean() <= gains.std(ddof=1) / np.sqrt(len(gains)):
                    break
            best, least = self.ridge, losses
        return best

    def _scorer(self, fits: list[Any]) -> Scorer:
        if self.basis is None:
            return Boosted(fits) if self.learner == "lightgbm" else Classifiers(fits)
        return self.basis.model(np.array(fits))

    @cached_property
    def _fold_fits(self) -> list[Any]:
        start = self._whole if self.basis else None
        return [self._fit(self.folds != fold, start=start) for fold in range(self.held_out.count)]

    def scorer(self, with_folds: bool = True) -> Scorer:
        return self._scorer([*(self._fold_fits if with_folds else ()), self._whole])

    def out_of_fold(self, rows: pd.DataFrame, x: np.ndarray) -> np.ndarray:
        """Score any rows, each by the fit that did not see its year or fire."""
        return self.scorer().scores(x)[self.held_out.folds(rows), np.arange(len(x))]

    def fire_aucs(self, without: np.ndarray | None = None) -> pd.Series:
        """Return each fire's held-out AUC, if need be after refitting `without` a mask of features."""
        if not self.held_out.count:
            return pd.Series(dtype=float)
        if without is None:
            scores = self.out_of_fold(self.rows, self.x)
        else:
            scores = np.zeros(len(self.x), np.float32) if without.all() else self._refitted(~without)
        return held_out_aucs(self.rows, self.folds, self.offset + scores)

    def _refitted(self, features: np.ndarray) -> np.ndarray:
        """Return the out-of-fold scores of fits on some of the features."""
        kept = np.append(features[self.basis.feature], True) if self.basis else features
        table = (self.basis.table if self.basis else self.x).compress(kept, axis=1)
        scores = np.empty(len(table), np.float32)
        for fold, earlier in enumerate(self._fold_fits):
            test = self.folds == fold
            if self.basis:
                scores[test] = table[test] @ self._fit(~test, table, earlier[kept])
            else:
                scores[test] = self._scorer([self._fit(~test, table)]).scores(table[test])[0]
        return scores
