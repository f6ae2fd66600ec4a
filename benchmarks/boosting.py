"""Tuned LightGBM on one fold, against `GridSearchCV` with the same grid and folds. The data is simulated."""

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from benchmarks.harness import report, timed
from embercube.analysis.protocol.boosting import FIXED, LEAVES, ROUNDS, tune_boosting
from embercube.analysis.protocol.sample import Sample
from embercube.analysis.protocol.tuning import INNER_FOLDS, InnerFolds
from embercube.analysis.stats.folds import Folds
from tests.support.simulated_fires import FEATURES, simulated_fire


def main() -> None:
    sample, rng = Sample(simulated_fire(0), FEATURES), np.random.default_rng(0)
    train = Folds.draw(sample.block, sample.burned, 5, 1, rng).train[0]
    x, y = sample.x("tessera")[train], sample.burned[train]
    folds = Folds.draw(np.unique(sample.block[train], return_inverse=True)[1], y, INNER_FOLDS, 1, rng)
    inner = InnerFolds(folds.train, [[np.flatnonzero(test)] for test in folds.test])
    search = GridSearchCV(
        LGBMClassifier(**FIXED, random_state=0),
        {"n_estimators": ROUNDS, "num_leaves": LEAVES},
        cv=[(np.flatnonzero(~test), np.flatnonzero(test)) for test in folds.test],
        scoring="roc_auc",
    )
    with threadpool_limits(1):
        ours, tuned = timed(lambda: tune_boosting(x, y, np.ones(len(y), bool), inner, 0))
        theirs, _ = timed(lambda: search.fit(x, y))
    np.testing.assert_allclose(
        list(tuned.inner_auc.values()), search.cv_results_["mean_test_score"], atol=1e-6
    )
    detail = (
        f"{ours:.1f} s against {theirs:.1f} s; {len(LEAVES)} tree sizes × {len(ROUNDS)} lengths; equal AUCs"
    )
    report("Tuned LightGBM, against GridSearchCV", theirs / ours, "×", detail=detail)


if __name__ == "__main__":
    main()
