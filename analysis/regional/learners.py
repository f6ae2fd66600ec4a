"""Boosted trees and scikit-learn classifiers, with the interface of the additive model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from embercube.analysis.models.trees import Trees


@dataclass(frozen=True, eq=False)
class Boosted:
    """LightGBM fits."""

    fits: list[Trees]

    def scores(self, x: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(x.T, np.float32)
        return np.array([fit.score_columns(columns) for fit in self.fits], np.float32)

    def importance(self, x: np.ndarray) -> np.ndarray:
        return np.sqrt(self.fits[-1].booster.feature_importance("gain"))


@dataclass(frozen=True, eq=False)
class Classifiers:
    """Fitted scikit-learn classifiers."""

    fits: list[Any]

    def scores(self, x: np.ndarray) -> np.ndarray:
        if hasattr(self.fits[0], "decision_function"):
            return np.array([fit.decision_function(x) for fit in self.fits], np.float32)
        chances = np.array([fit.predict_proba(x)[:, 1] for fit in self.fits])
        return scipy.special.logit(0.001 + 0.998 * chances).astype(np.float32)

    def importance(self, x: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(getattr(self.fits[-1], "feature_importances_", np.ones(x.shape[1])), 0))


def fit_other(
    learner: Any, x: np.ndarray, burned: np.ndarray, weight: np.ndarray, offset: np.ndarray, seed: int
) -> Any:
    """Fit "lightgbm" or a classifier, whose log-odds are then to be added to the offset.

    Few classifiers take an offset. Weighting the background by its odds leaves them the same to learn.
    """
    odds = weight * np.exp(np.clip(offset, -5, 5))
    weight = np.where(burned, weight, odds * weight[burned].sum() / odds[~burned].sum())
    if isinstance(learner, str):
        return Trees.fit(x, burned, weight, seed)
    from sklearn.utils.validation import has_fit_parameter

    from embercube.analysis.models.learner import seeded

    estimator = seeded(learner, seed)
    if has_fit_parameter(estimator, "sample_weight"):
        return estimator.fit(x, burned.astype(int), sample_weight=weight / weight.mean(dtype=float))
    rows = np.random.default_rng(seed).choice(len(x), len(x), p=weight / weight.sum())
    return estimator.fit(x[rows], burned[rows].astype(int))
