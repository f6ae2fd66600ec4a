"""`baselines`, `matched` and `decay` against plain scikit-learn and NumPy."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

from embercube.analysis.protocol.sample import Features
from embercube.analysis.stats.geo import cartesian
from embercube.analysis.stats.intervals import resample_counts
from embercube.analysis.stats.seeds import stream
from tests.support.samples import (
    ONLY_A,
    A,
    B,
    evaluate,
    far_apart,
    fire_table,
    fold_of_rows,
    matrix,
    one,
    reference,
    reference_scores,
)

BRIEF = {"allocations": 1, "max_detailed": 1}


def cross_validated(x, y, fold):
    scores = [reference().fit(x[fold != k], y[fold != k]).decision_function(x[fold == k]) for k in range(5)]
    return np.mean([roc_auc_score(y[fold == k], scores[k]) for k in range(5)])


def test_baselines_match_scikit_learn():
    tables = far_apart(4)
    features = Features({"a": A, "terrain": B, "cover": ["cover"]}, {"cover": ()})
    results = evaluate(tables, "baselines", features, allocations=1)
    own, others = tables["f0"], pd.concat([tables[name] for name in ("f1", "f2", "f3")])
    fold, y = fold_of_rows(results, own), own["burned"].to_numpy()
    for baseline, descriptor in (("land cover", "cover"), ("terrain", "b")):
        row = one(results["baselines"], fire="f0", baseline=baseline)
        assert row["within_auc"] == pytest.approx(cross_validated(matrix(own, descriptor), y, fold), abs=1e-3)
        assert row["held_out_auc"] == pytest.approx(
            roc_auc_score(y, reference_scores(others, own, descriptor)), abs=1e-3
        )

    xy = own[["x", "y"]].to_numpy()
    xy = 4 * (xy - xy.min(axis=0)) / np.ptp(xy, axis=0)
    basis = np.hstack([xy, rbf_kernel(xy, np.indices((5, 5)).reshape(2, -1).T, gamma=0.5)])
    trend = reference().fit(cartesian(others["lon"], others["lat"]), others["burned"])
    row = one(results["baselines"], fire="f0", baseline="coordinates")
    assert row["within_auc"] == pytest.approx(cross_validated(basis, y, fold), abs=1e-3)
    scores = trend.decision_function(cartesian(own["lon"], own["lat"]))
    assert row["held_out_auc"] == pytest.approx(roc_auc_score(y, scores), abs=1e-3)


def test_coordinates_alone_find_a_compact_scar_and_missing_baselines_are_named():
    table = fire_table("f", side=30_000)
    table["burned"] = np.hypot(table["x"] - 15_000, table["y"] - 15_000) < 8000
    results = evaluate({"f": table}, "baselines", Features({"a": A}))
    assert one(results["baselines"])["within_auc"] > 0.95
    assert [reason.partition(":")[0] for reason in results["skipped"]["reason"]] == [
        "held out",
        "it has no land-cover descriptor",
        "it has no terrain descriptor",
    ]


def matching(rows):
    counts = pd.crosstab(rows["cover"], rows["burned"])
    counts = counts[counts.min(axis=1) >= 10]
    ratio = (counts[1] / counts[1].sum()) / (counts[0] / counts[0].sum())
    rows = rows[rows["cover"].isin(counts.index)]
    return rows, np.where(rows["burned"], 1, rows["cover"].map(ratio))


def test_matched_scores_match_weighted_scikit_learn():
    table = fire_table("f", rows=3000, rule=(1.5,))
    results = evaluate({"f": table}, "matched")
    fold, matched, in_class = fold_of_rows(results, table), [], []
    for k in range(5):
        (train, weight), (test, test_weight) = matching(table[fold != k]), matching(table[fold == k])
        weights = {f"{step}__sample_weight": weight for step in ("standardscaler", "logisticregression")}
        scores = (
            reference()
            .fit(matrix(train, "a"), train["burned"], **weights)
            .decision_function(matrix(test, "a"))
        )
        matched.append(roc_auc_score(test["burned"], scores, sample_weight=test_weight))
        own = table[(fold == k) & (table["cover"] == 30)]
        in_class.append(roc_auc_score(own["burned"], reference_scores(table[fold != k], own, "a")))
    row = one(results["matched"], descriptor="a")
    assert (
        row["auc"] == pytest.approx(np.mean(matched), abs=2e-4) and row["auc"] < row["unmatched_auc"] - 0.02
    )
    assert one(results["matched_classes"], descriptor="a", cover="30")["auc"] == pytest.approx(
        np.mean(in_class), abs=2e-4
    )
    cover = one(results["matched"], descriptor="cover")
    assert cover["auc"] == pytest.approx(0.5) and cover["unmatched_auc"] > 0.65


def test_matching_leaves_out_a_class_without_controls_and_reports_the_share():
    table = fire_table("f", rows=6000)
    table.loc[(table["burned"] == 1) & (table.index % 4 == 0), "cover"] = 90
    results = evaluate({"f": table}, "matched")
    assert one(results["matched"], descriptor="a")["burned_share"] == pytest.approx(0.75, abs=0.03)
    assert "90" not in set(results["matched_classes"]["cover"])


def test_matched_needs_land_cover():
    assert (
        "no land-cover descriptor"
        in one(evaluate(far_apart(1), "matched", Features({"a": A}))["skipped"])["reason"]
    )


@pytest.fixture(scope="module")
def drifting():
    """Fires along a line, whose rule of burning and landscape turn as they go."""
    tables = {}
    for k in range(7):
        table = fire_table(f"f{k}", lon=3.0 * k, rule=(2 * np.cos(k / 3), 2 * np.sin(k / 3)), rows=500)
        tables[f"f{k}"] = table.assign(a4=table["a4"] + k)
    return tables, {name: {"year": 2018 + k % 3} for k, name in enumerate(tables)}


def test_decay_matches_a_plain_regression_over_resampled_fires(drifting):
    tables, facts = drifting
    results = evaluate(tables, "decay", ONLY_A, facts=facts, **BRIEF)
    pairs = results["decay_pairs"].query("descriptor == 'a'")
    row = one(pairs, source="f1", target="f5")
    scores = reference_scores(tables["f1"], tables["f5"], "a")
    first, second = (tables[name].query("burned == 0")[A] for name in ("f1", "f5"))
    squares = (first.mean() - second.mean()) ** 2 / ((first.var(ddof=0) + second.var(ddof=0)) / 2)
    expected = [roc_auc_score(tables["f5"]["burned"], scores), np.sqrt(squares.mean()), 1]
    assert row[["auc", "dissimilarity", "years_apart"]].tolist() == pytest.approx(expected, abs=1e-3)
    assert row["distance_km"] == pytest.approx(12 * 85.2, rel=0.01)

    slopes, near = [], []
    ends, values = pairs[["source", "target"]].to_numpy(), pairs[["distance_km", "auc"]].to_numpy()
    nearest = results["decay_bins"].query("descriptor == 'a' and against == 'distance_km'").iloc[0]
    for counts in resample_counts(7, 200, stream(0, "decay")).astype(int):
        held = dict(zip(tables, counts, strict=True))
        times = [held[source] * held[target] for source, target in ends]
        distance, auc = np.repeat(values, times, axis=0).T
        if np.ptp(distance) > 0:
            slopes.append(np.polyfit(np.log2(distance), auc, 1)[0])
        near.append(pd.Series(auc[distance <= nearest["to"]]).mean())
    row = one(results["decay"], descriptor="a", against="distance_km")
    assert row["slope"] == pytest.approx(np.polyfit(np.log2(pairs["distance_km"]), pairs["auc"], 1)[0])
    assert [row["low"], row["high"]] == pytest.approx(np.quantile(slopes, [0.025, 0.975])) and row["high"] < 0
    assert nearest["auc"] == pytest.approx(pairs["auc"][pairs["distance_km"] <= nearest["to"]].mean())
    assert [nearest["low"], nearest["high"]] == pytest.approx(np.nanquantile(near, [0.025, 0.975]))


def test_decay_is_the_same_with_and_without_transfer(drifting):
    alone, together = (
        evaluate(drifting[0], only, ONLY_A, **BRIEF)["decay"] for only in ("decay", ["transfer", "decay"])
    )
    pd.testing.assert_frame_equal(alone, together)
    assert set(alone["against"]) == {"distance_km", "dissimilarity"}


def test_decay_needs_three_fires_and_five_for_intervals():
    assert (
        "at least 3 fires"
        in one(
            evaluate(far_apart(2, rows=300), "decay", ONLY_A, **BRIEF)["skipped"],
            experiment="decay",
            fire="f0",
        )["reason"]
    )
    slopes = evaluate(far_apart(4, rows=300), "decay", ONLY_A, **BRIEF)["decay"]
    assert slopes["slope"].notna().all() and slopes["low"].isna().all()
