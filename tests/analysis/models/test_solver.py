import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from embercube.analysis.models import batch, narrow, newton
from embercube.analysis.models.linear import LinearModel
from embercube.analysis.models.matrix import FeatureMatrix
from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.stats.metrics import auc, aucs
from tests.support.samples import reference

ROWS = 3000
BLOCK = np.arange(ROWS) // 100
TRAIN = np.arange(5)[:, None] != BLOCK % 5


def problem(kind, dtype=np.float32):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 12)) @ rng.normal(size=(12, 12)) + rng.normal(size=(30, 12))[BLOCK]
    y = x[:, 0] / 3 - x[:, 1] / 4 + rng.logistic(size=ROWS) > 1
    match kind:
        case "separable":
            y = x[:, 0] > 1
        case "wide gap":
            x[:, 0] += 100 * y
        case "collinear":
            x[:, 3], x[:, 4] = x[:, 0], 2 * x[:, 1] - x[:, 2]
        case "constant":
            x[:, 3], x[:, 4] = 0.1, 0
        case "constant in training":
            x[TRAIN[0], 3] = 0.3
        case "all constant":
            x[:] = 7
        case "one-hot":
            x = np.digitize(x[:, :1], [-9, -3, 0, 1, 4, 11]) == np.arange(8)
        case "scales and offsets":
            x = x * 10.0 ** np.arange(-6, 6) + 1e3 * 10.0 ** np.arange(-6, 6)
        case "outlier":
            x[5, 0], x[1207, 1] = -161_685, 1e9
        case "huge outlier":
            x[5, 0] = -3e38
        case "rare":
            y = np.isin(np.arange(ROWS), np.arange(0, ROWS, 100) + 3)
        case "wide":
            x = np.hstack([x, rng.normal(size=(ROWS, 150))])
    return x.astype(dtype), y


KINDS = ["plain", "separable", "wide gap", "collinear", "constant", "constant in training", "all constant"]
KINDS += ["one-hot", "scales and offsets", "outlier", "huge outlier", "rare", "wide"]


@pytest.mark.filterwarnings(
    "error::RuntimeWarning:embercube", "ignore:.*[Ll]ine [Ss]earch", "ignore:Rounding"
)
@pytest.mark.parametrize(("dtype", "columns"), [(np.float32, None), (np.float64, None), (np.float32, 5)])
@pytest.mark.parametrize("kind", KINDS)
def test_fold_auc_matches_tightly_converged_scikit_learn(kind, dtype, columns):
    x, y = problem(kind, dtype)
    x = x[:, :columns]
    fits = fit_logistic(x, y, TRAIN, groups=BLOCK)
    assert fits.converged.all()
    x64 = x.astype(float)
    expected = [roc_auc_score(y[~t], reference().fit(x64[t], y[t]).decision_function(x64[~t])) for t in TRAIN]
    np.testing.assert_allclose(aucs(y, fits.scores(x), ~TRAIN), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("c", [1e-5, 0.01, 1.0, 1e4])
@pytest.mark.parametrize("groups", [None, BLOCK, np.arange(ROWS)], ids=["one", "blocks", "rows"])
def test_coefficients_match_with_sample_and_class_weights_for_any_chunking(c, groups):
    x, y = problem("plain", float)
    weights = TRAIN * np.random.default_rng(1).uniform(0, 3, ROWS)
    fits = fit_logistic(x, y, weights, c=c, groups=groups, class_weight=(0.5, 4.0))
    for k, weight in enumerate(weights):
        model = reference(c, class_weight={0: 0.5, 1: 4.0})
        model.fit(
            x, y.astype(int), standardscaler__sample_weight=weight, logisticregression__sample_weight=weight
        )
        np.testing.assert_allclose(fits.mean[k], model[0].mean_, atol=1e-5)
        np.testing.assert_allclose(fits.scale[k], model[0].scale_, rtol=1e-5)
        np.testing.assert_allclose(
            fits.weights[k] * fits.scale[k], model[1].coef_[0], atol=3e-3 * model[1].coef_.max()
        )
        np.testing.assert_allclose(
            x @ fits.weights[k] + fits.intercept[k], model.decision_function(x), atol=1e-3
        )


@pytest.mark.parametrize("numbers", [0, 3, 12])
@pytest.mark.parametrize("repeats", [1, 6], ids=["own starts", "shared start"])
def test_class_codes_give_the_fits_of_their_one_hot_features(numbers, repeats):
    x, y = problem("plain")
    cover = 10 * np.digitize(x[:, 0] + x[:, 5], [-9, -3, 0, 1, 4])
    cover[np.flatnonzero(~y)[::200]], cover[np.flatnonzero(y)[:3]], cover[::97] = 70, 80, 99
    codes = [0, 10, 20, 30, 40, 50, 60, 70, 80]  # 60 is in no row, and 99 is not among them
    place = min(numbers, 1)
    values = np.insert(x[:, :numbers], place, cover, axis=1)
    one_hot = np.hstack([x[:, :place], cover[:, None] == codes, x[:, place:numbers]]).astype(float)
    matrix = FeatureMatrix(values, {place: codes})
    np.testing.assert_array_equal(matrix.encoded(), one_hot)

    train, strengths = np.vstack([TRAIN, BLOCK < 3]), np.array([1, 1, 1, 1, 1e-4, 100])
    fits = fit_logistic(matrix, y, np.tile(train, (repeats, 1)), c=np.tile(strengths, repeats), groups=BLOCK)
    assert fits.converged.all()
    for k, rows in enumerate(train[:-1]):
        model = reference(strengths[k]).fit(one_hot[rows], y[rows])
        np.testing.assert_allclose(fits.scale[k], model[0].scale_, rtol=1e-5)
        found = one_hot @ fits.weights[k] + fits.intercept[k]
        np.testing.assert_allclose(found, model.decision_function(one_hot), atol=2e-2 if numbers else 1e-4)


@pytest.mark.parametrize("most", [0, narrow.MOST_BESIDE_CLASSES], ids=["wide", "narrow"])
def test_rare_classes_of_several_columns_are_solved_as_exactly_as_the_rest(monkeypatch, most):
    monkeypatch.setattr(narrow, "MOST_BESIDE_CLASSES", most)
    x, y = problem("plain")
    soil, cover = np.digitize(x[:, 2], [0]), np.digitize(x[:, 0] + x[:, 5], [-3, 0, 4])
    soil[np.flatnonzero(~y)[:2]], cover[np.flatnonzero(~y)[2:5]] = 2, 4
    matrix = FeatureMatrix(
        np.column_stack([soil, x[:, 1], cover]).astype(x.dtype), {0: range(3), 2: range(5)}
    )
    one_hot = np.column_stack([np.eye(3)[soil], x[:, 1], np.eye(5)[cover]])
    fit = fit_logistic(matrix, y).model(0, ())
    expected = reference().fit(one_hot, y).decision_function(one_hot)
    np.testing.assert_allclose(one_hot @ fit.weights + fit.intercept, expected, atol=1e-2)


def test_fits_of_very_different_sizes_and_penalties_share_a_call():
    x, y = problem("wide", float)
    train = np.arange(ROWS) < np.array([[40], [300], [2000], [ROWS]])
    strengths = np.array([1.0, 0.01, 100.0, 1e-3])
    fits = fit_logistic(x, y, train, c=strengths)
    for k, rows in enumerate(train):
        expected = reference(strengths[k]).fit(x[rows], y[rows]).decision_function(x)
        np.testing.assert_allclose(x @ fits.weights[k] + fits.intercept[k], expected, atol=5e-3)


def test_a_fit_with_one_class_is_missing_and_leaves_the_others_alone():
    x, y = problem("plain")
    fits = fit_logistic(x, y, np.array([y, TRAIN[0], np.zeros(ROWS, bool)]))
    assert fits.converged.tolist() == [False, True, False]
    assert np.isnan(aucs(y, fits.scores(x), ~TRAIN[:3])).tolist() == [True, False, True]


@pytest.mark.parametrize(("solver", "columns"), [(batch, 12), (narrow, 5)])
def test_a_fit_that_the_batch_leaves_unfinished_is_finished_alone_or_flagged(monkeypatch, solver, columns):
    x, y = problem("plain")
    x = x[:, :columns]
    expected = fit_logistic(x, y, TRAIN)
    monkeypatch.setattr(solver, "MAX_STEPS", 1)
    np.testing.assert_allclose(fit_logistic(x, y, TRAIN).weights, expected.weights, atol=1e-4)
    monkeypatch.setattr(newton, "MAX_STEPS", 1)
    assert not fit_logistic(x, y, TRAIN).converged.any()


def test_a_model_survives_json_and_scores_relative_to_its_training_odds():
    x, y = problem("constant", float)
    model = fit_logistic(x, y).model(0, list("abcdefghijkl"))
    loaded = LinearModel.from_dict(json.loads(json.dumps(model.to_dict())))
    expected = reference().fit(x, y).decision_function(x) - np.log(y.sum() / (~y).sum())
    np.testing.assert_allclose(loaded.score(x), expected, atol=1e-3)
    assert loaded.features == model.features
    assert (loaded.weights[3], loaded.scale[3]) == (0, 1)


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 4)), min_size=2).filter(
        lambda r: len({y for y, _ in r}) == 2
    )
)
def test_auc_counts_ties_half(rows):
    y, scores = np.array(rows, dtype=float).T
    assert auc(y, scores) == pytest.approx(roc_auc_score(y, scores))
