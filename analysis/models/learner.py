"""One way to fit many models, be they the built-in probe or any scikit-learn classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from embercube.analysis.models.linear import LinearFits
from embercube.analysis.models.matrix import FeatureMatrix
from embercube.analysis.models.solver import fit_logistic


@dataclass(frozen=True)
class EstimatorFits:
    """Fitted classifiers, with the interface of `LinearFits`. A fit that saw one class is None."""

    estimators: Sequence[Any]

    @classmethod
    def join(cls, parts: Sequence["EstimatorFits"]) -> "EstimatorFits":
        return cls([estimator for part in parts for estimator in part.estimators])

    def __len__(self) -> int:
        return len(self.estimators)

    @property
    def converged(self) -> np.ndarray:
        return np.array([estimator is not None for estimator in self.estimators])

    def take(self, which: Sequence[int] | np.ndarray) -> "EstimatorFits":
        return EstimatorFits([self.estimators[index] for index in which])

    def scores(self, x: np.ndarray) -> np.ndarray:
        scores = np.full((len(self), len(x)), np.nan)
        for row, estimator in zip(scores, self.estimators, strict=True):
            if hasattr(estimator, "decision_function"):
                row[:] = estimator.decision_function(x)
            elif estimator is not None:
                row[:] = estimator.predict_proba(x)[:, 1]
        return scores


Fits = LinearFits | EstimatorFits


def seeded(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy of an estimator, whose unset random states are `seed`."""
    from sklearn.base import clone

    unset = [k for k, v in estimator.get_params().items() if k.endswith("random_state") and v is None]
    return clone(estimator).set_params(**dict.fromkeys(unset, seed % 2**31))


@dataclass(frozen=True)
class Learner:
    """The probe with penalty `c`, or an `estimator`, whose unset random states become `seed`."""

    c: float = 1.0
    estimator: Any | None = None
    seed: int = 0

    def fit(
        self,
        x: np.ndarray | FeatureMatrix,
        y: np.ndarray,
        train: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Fits:
        """Fit one model per row of the (fits, rows) mask `train`, or one on every row."""
        if self.estimator is None:
            return fit_logistic(x, y, train, c=self.c, groups=groups)
        from sklearn.base import clone

        template, x = seeded(self.estimator, self.seed), FeatureMatrix.of(x).encoded()
        return EstimatorFits(
            [
                clone(template).fit(x[rows], y[rows].astype(int)) if 0 < y[rows].sum() < rows.sum() else None
                for rows in (np.ones((1, len(y)), dtype=bool) if train is None else np.atleast_2d(train))
            ]
        )
