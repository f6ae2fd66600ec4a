import numpy as np
import pytest

from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.protocol.sample import Features, Sample
from embercube.analysis.protocol.scorer import Scorer
from embercube.analysis.stats.folds import Folds
from tests.support.samples import B, fire_table, rank_auc

FEATURES = Features({"one": ["a0"], "two": B, "cover": ["cover"]}, {"cover": [10, 20, 30, 40, 50]})


@pytest.mark.parametrize("has_folds", [True, False])
@pytest.mark.parametrize("descriptor", FEATURES.columns)
def test_fits_are_judged_as_their_scores_of_every_row_would_be(descriptor, has_folds):
    sample = Sample(fire_table("f").round(1), FEATURES)
    y, x = sample.burned, sample.x(descriptor)
    folds = Folds.draw(sample.block, y, 4, 2, np.random.default_rng(0))
    rising, falling, missing = (fit_logistic(x, labels) for labels in (y, ~y, y & False))
    fits = rising.join([rising, falling, missing])
    *found, nothing = Scorer(sample, folds if has_folds else None, sample.x).judge_fits(fits, descriptor)
    assert np.isnan(list(nothing.values())).all()
    for judged, scores in zip(found, fits.scores(x), strict=False):
        by_fold = np.mean([rank_auc(y[test], scores[test]) for test in folds.test]) if has_folds else np.nan
        assert judged == pytest.approx({"auc": rank_auc(y, scores), "fold_auc": by_fold}, nan_ok=True)
