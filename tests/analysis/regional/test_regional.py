import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from embercube.analysis.regional.additive import Basis, fit_ridge
from embercube.analysis.regional.density import FLOOR, DensityGrid
from embercube.analysis.regional.rows import HeldOut, row_weights
from embercube.analysis.regional.scores import borrowed, mean_interval, percentiles


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_ridge_fit_is_scikit_learns_and_the_model_reproduces_it_from_raw_features(rng):
    x = np.column_stack(
        [rng.normal(900, 300, 3000), rng.random(3000) < 0.1, rng.normal(size=3000), np.ones(3000)]
    )
    x, weight = x.astype("f4"), rng.random(3000)
    burned = rng.random(3000) < expit(x[:, 1] + x[:, 2] - abs(x[:, 0] - 900) / 200)
    basis = Basis(x, ~burned, ["curve", "share", "line", "curve"])
    beta = fit_ridge(basis.table, burned, weight, np.zeros(3000, "f4"), 20)
    oracle = LogisticRegression(C=1 / 20, tol=1e-9).fit(basis.table[:, :-1].astype(float), burned, weight)
    scores = basis.model(beta[None]).scores(x)[0]
    np.testing.assert_allclose(scores, oracle.decision_function(basis.table[:, :-1]), atol=2e-3)


def test_an_offset_leaves_only_the_rest_to_learn(rng):
    x = rng.standard_normal((20_000, 1)).astype("f4")
    burned, table = rng.random(len(x)) < expit(3 * x[:, 0]), np.hstack([x, np.ones_like(x)])
    np.testing.assert_allclose(fit_ridge(table, burned, np.ones(len(x)), 2 * x[:, 0], 1e-6), [1, 0], atol=0.1)


def test_a_fires_density_leaves_out_its_year_and_is_the_mean_far_away(rng):
    land = np.mgrid[0:100_000:500, 0:100_000:500].reshape(2, -1).T
    fires, years = np.array([[20_000.0, 20_000], [80_000, 80_000]]), np.array([2001, 2002])
    grid = DensityGrid(land, 500)
    density, own = grid.by_year(fires, np.ones(2), years, fires, years)
    assert (own < -1.5).all() and (density.at(fires) > 2).all()
    gaussian = 1 / (2 * np.pi * 10_000**2) / (2 / 100_000**2)
    assert np.exp(density.at(fires)[0, 2]) == pytest.approx(gaussian, rel=0.08)
    np.testing.assert_allclose(density.at(np.array([[1e7, 1e7]])), np.log(1 + FLOOR), atol=1e-6)


def test_each_stratums_background_weighs_as_its_fires_and_folds_hold_whole_years():
    rows = pd.DataFrame({"fire": [0, 0, 1, 2, -1, -1, -1, -1], "year": [1, 1, 2, 3, 1, 2, 3, 3]})
    rows = rows.assign(burned=rows["fire"] >= 0, stratum=rows["year"], hectares=[8, 8, 1, 1, 0, 0, 0, 0])
    weights = row_weights(rows, equal_fires=False)
    assert weights[:2].sum() / weights[3] == pytest.approx(16**0.25 * 0.5 ** (2 / 5))
    np.testing.assert_allclose(
        np.bincount(rows["year"], np.where(rows["burned"], weights, -weights)), 0, atol=1e-12
    )
    assert HeldOut.of(rows).folds(rows).tolist() == [0, 0, 1, 2, 0, 1, 2, 2]


def test_the_mean_percentile_is_the_auc_also_with_ties(rng):
    land, burned = rng.integers(9, size=500), rng.integers(3, 12, 40)
    expected = roc_auc_score(np.repeat([0, 1], [500, 40]), np.append(land, burned))
    assert percentiles(land, burned).mean() == pytest.approx(expected)


def test_the_interval_of_equal_fires_is_students_and_that_of_unequal_ones_covers(rng):
    values = rng.random(12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    np.testing.assert_allclose(mean_interval(values, np.ones(12))[1:], expected)
    ends = [mean_interval(rng.beta(4, 2, 60), rng.lognormal(0, 1.8, 60))[1:] for _ in range(500)]
    assert np.mean([low < 2 / 3 < high for low, high in ends]) > 0.93


def test_borrowed_values_follow_the_known_score_and_vary_among_ties(rng):
    known = np.repeat([0.0, 1.0], 500)
    found = borrowed(known, 10 * known + rng.standard_normal(1000), known[::-1], rng)
    np.testing.assert_allclose(
        [found[:500].mean(), found[500:].mean(), found[:500].std()], [10, 0, 1], atol=0.2
    )
