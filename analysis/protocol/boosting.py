"""Tuned LightGBM. An inner fold is binned once, and one booster answers for every number of rounds."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from embercube.analysis.protocol.tuning import InnerFolds

LEAVES = (7, 31)
ROUNDS = (25, 50, 100, 150, 200)
FIXED = {
    "objective": "binary",
    "learning_rate": 0.1,
    "max_bin": 63,
    "colsample_bytree": 0.5,
    "deterministic": True,
    "force_col_wise": True,
    "n_jobs": 1,
    "verbose": -1,
}


@dataclass(frozen=True, eq=False)
class TunedBooster:
    """The inner AUC of each (leaves, rounds), and the best of them fitted on all the training rows."""

    inner_auc: dict[tuple[int, int], float]
    best: tuple[int, int]
    booster: Any

    def choice(self, x: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the chosen model's scores, and the table columns that describe it."""
        setting = "leaves={} rounds={}".format(*self.best)
        scores = self.booster.predict(x, raw_score=True, num_threads=1)
        return scores, {"inner_auc": self.inner_auc[self.best], "setting": setting}


def tune_boosting(
    x: np.ndarray, y: np.ndarray, train: np.ndarray, inner: InnerFolds, seed: int
) -> TunedBooster:
    import lightgbm

    options = FIXED | {"random_state": seed % 2**31}
    scores = np.zeros((len(LEAVES), len(ROUNDS), len(y)))
    for rows, tests in zip(inner.train, inner.tests, strict=True):
        data = lightgbm.Dataset(x[rows], y[rows], params=options, free_raw_data=False)
        test = np.concatenate(tests)
        for k, leaves in enumerate(LEAVES):
            booster = lightgbm.train(
                options | {"num_leaves": leaves}, data, ROUNDS[-1], keep_training_booster=True
            )
            total = np.zeros(len(test))
            for stage, (start, end) in enumerate(pairwise((0, *ROUNDS))):
                if start < booster.current_iteration():  # boosting ends early when no split is left
                    total += booster.predict(x[test], start, end - start, raw_score=True, num_threads=1)
                scores[k, stage, test] = total
    inner_auc = {
        (leaves, rounds): inner.mean_auc(y, scores[k, stage])
        for stage, rounds in enumerate(ROUNDS)
        for k, leaves in enumerate(LEAVES)
    }
    leaves, rounds = best = max(inner_auc, key=inner_auc.__getitem__)
    data = lightgbm.Dataset(x[train], y[train], params=options)
    return TunedBooster(inner_auc, best, lightgbm.train(options | {"num_leaves": leaves}, data, rounds))
