from itertools import groupby

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from scipy.stats import spearmanr

from embercube.analysis.models.trees import Trees
from embercube.analysis.stats.advice import expected_auc, first_blocks
from embercube.analysis.stats.applicability import Applicability
from embercube.analysis.stats.map_metrics import boyce, prediction_rate, reliability


def quick(area, x):
    points = area.place(x)
    return area.quick(np.vstack([area.axes @ points.T, np.vecdot(points, points)]))


def test_the_exact_applicability_follows_its_definition():
    rng = np.random.default_rng(0)
    x, new = (
        rng.standard_normal((600, 4)) * [1, 10, 100, 0] + 50,
        2 * rng.standard_normal((200, 4)) * [1, 10, 100, 1] + 50,
    )
    fold, importance = np.arange(600) % 3, np.array([3, 1, 0.5, 0])
    area = Applicability.fit(x, fold, importance, rng)
    weight = importance[:3] / x.std(axis=0)[:3]
    between = np.where(fold[:, None] != fold, cdist(x[:, :3] * weight, x[:, :3] * weight), np.inf).min(axis=1)
    low, high = np.quantile(between, [0.25, 0.75])
    threshold = between[between <= high + 1.5 * (high - low)].max()
    expected = cdist(new[:, :3] * weight, x[:, :3] * weight).min(axis=1) / threshold
    np.testing.assert_allclose(area.exact(new), expected, atol=1e-3)
    np.testing.assert_allclose(quick(area, new), expected, atol=0.02)
    assert np.isnan(quick(area, np.full((1, 4), np.nan))).all()


def test_the_quick_applicability_agrees_with_the_exact_one_on_real_embeddings(shared_data):
    files = sorted((shared_data / "alphaearth-points").glob("*.csv"))
    x = pd.concat(map(pd.read_csv, files)).filter(regex=r"^A\d\d$").to_numpy()
    rng = np.random.default_rng(0)
    train = (np.arange(len(x)) < 2 * len(x) // 3) & (rng.random(len(x)) < 0.7)
    area = Applicability.fit(x[train], np.arange(train.sum()) % 5, abs(rng.standard_normal(64)), rng)
    exact = area.exact(x[~train]) <= 1
    assert 0.2 < exact.mean() < 0.8
    assert ((quick(area, x[~train]) <= 1) != exact).mean() < 0.03


def test_a_class_that_no_training_pixel_has_is_not_applicable():
    rng = np.random.default_rng(0)
    area = Applicability.fit(np.eye(3)[rng.integers(3, size=500)], np.arange(500) % 5, np.ones(3), rng)
    assert (quick(area, np.eye(4, 3)) <= 1).tolist() == [True, True, True, False]


def test_trees_give_lightgbms_own_scores_also_on_their_thresholds():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 5)).astype(np.float32)
    x[:, 4] = x[:, 4] > 0
    trees = Trees.fit(x, x[:, 0] * x[:, 1] + x[:, 4] + rng.standard_normal(3000) > 1, np.ones(3000), 0)
    cuts = trees.booster.trees_to_dataframe()["threshold"].dropna().to_numpy(np.float32)
    cuts = cuts[abs(cuts) > 1e-30]  # LightGBM takes smaller values for zero.
    x = np.vstack([x, cuts[:, None].repeat(5, axis=1)])
    expected = trees.booster.predict(x, raw_score=True) - trees.log_odds
    np.testing.assert_allclose(trees.score_columns(x.T.copy()), expected, atol=1e-12)


def test_the_prediction_rate_counts_ties_in_proportion():
    land = np.arange(100.0)
    np.testing.assert_allclose(
        prediction_rate(land, land[[99, 85, 10]], np.array([2, 1, 1]), [0, 0.1, 0.2, 1]), [0, 0.5, 0.75, 1]
    )
    np.testing.assert_allclose(prediction_rate(np.ones(50), np.ones(5), np.ones(5), [0.1, 0.5]), [0.1, 0.5])


def test_the_boyce_index_is_the_rank_correlation_of_moving_window_ratios():
    rng = np.random.default_rng(0)
    land = rng.random(5000)
    burned = land[rng.random(5000) < 0.02 + 0.03 * land]
    width = np.ptp(land) / 10
    windows = [(low - 1e-12, low + width + 1e-12) for low in np.linspace(land.min(), land.max() - width, 100)]
    ratios = [np.mean((burned >= a) & (burned <= b)) / np.mean((land >= a) & (land <= b)) for a, b in windows]
    ratios = [ratio for ratio, _ in groupby(ratios)]
    assert boyce(land, burned, np.ones(len(burned))) == pytest.approx(
        spearmanr(ratios, range(len(ratios))).statistic
    )
    assert np.isnan(boyce(np.ones(9), np.ones(3), np.ones(3)))


def test_true_log_odds_are_reliable_whatever_their_offset_and_inflated_ones_are_not():
    rng = np.random.default_rng(0)
    land = rng.standard_normal(200_000)
    burned = land[rng.random(len(land)) < expit(land - 2)]
    good, inflated = (
        reliability(k * land + 7, k * burned + 7, np.ones(len(burned)), len(burned) / len(land))
        for k in (1, 3)
    )
    np.testing.assert_allclose(good["expected"], good["observed"], atol=0.01)
    assert inflated["expected"].iloc[-1] > inflated["observed"].iloc[-1] + 0.2


def test_the_first_blocks_are_one_of_each_unknown_kind_of_land_commonest_first():
    rng = np.random.default_rng(0)
    kind, block = np.array([0, 0, 0, 0, 1, 1, 1, 2]), np.arange(800) // 100
    points = 10 * np.eye(3)[kind[block]] + rng.standard_normal((800, 3)) / 10
    advice = first_blocks(points, block, points[:50], 2)
    assert kind[advice["block"]].tolist() == [1, 2]
    assert advice["distance_left"].iloc[-1] < 0.05


def test_the_expected_auc_weighs_fires_equally():
    rows = {"fire": [*"aaab", "b"], "descriptor": [*"dddd", "e"], "auc": [0.6, 0.6, 0.6, 0.8, 0.1]}
    table = expected_auc(pd.DataFrame(rows).assign(training="local", blocks=4), "d")
    assert table[["blocks", "auc", "fires"]].to_numpy().tolist() == [[4, pytest.approx(0.7), 2]]
