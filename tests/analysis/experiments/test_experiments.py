"""Each experiment against a plain scikit-learn version of it."""

import numpy as np
import pandas as pd
import pytest
import shapely
from pyproj import Proj
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from embercube.analysis.experiments.transfer import source_sets
from embercube.analysis.protocol.boosting import FIXED, LEAVES, ROUNDS, tune_boosting
from embercube.analysis.protocol.sample import Features
from embercube.analysis.protocol.tuning import InnerFolds
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.intervals import resample_counts
from embercube.analysis.stats.seeds import stream
from tests.support.samples import (
    A,
    evaluate,
    far_apart,
    fire_table,
    fold_of_rows,
    matrix,
    one,
    rank_auc,
    reference,
    reference_scores,
)

PAPER = [
    "within",
    "buffers",
    "bootstrap",
    "models",
    "transfer",
    "adaptation",
    "weights",
    "rank",
    "forecast",
    "describe",
]
TABLES = far_apart(4, rule=(1.0, 0.5)) | {"near": fire_table("near", lon=0.12, rule=(0.5, 1.0))}
YEARS = {"f0": 2021, "near": 2020, "f1": 2020, "f2": 2019, "f3": 2021}
TARGET, NEAR, REMOTE = TABLES["f0"], TABLES["near"], pd.concat([TABLES[name] for name in ("f1", "f2", "f3")])
GRID = [1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0]
each_descriptor = pytest.mark.parametrize("descriptor", ["a", "cover"])


def close(value):
    return pytest.approx(value, abs=1e-4)


def score(train, test, descriptor="a", c=1.0):
    return roc_auc_score(test["burned"], reference_scores(train, test, descriptor, c))


def beyond_gap(rows):
    project = Proj(proj="aeqd", lon_0=0.1, lat_0=40.1, ellps="WGS84")
    target, points = (
        shapely.points(*project(t["lon"].to_numpy(), t["lat"].to_numpy())) for t in (TARGET, rows)
    )
    return rows[shapely.distance(shapely.multipoints(target).convex_hull, points) > 1000]


@pytest.fixture(scope="module")
def results():
    return evaluate(TABLES, PAPER, facts={name: {"year": year} for name, year in YEARS.items()})


@each_descriptor
def test_within(results, descriptor):
    for allocation in range(3):
        fold = fold_of_rows(results, TARGET, allocation)
        for k in range(5):
            row = one(results["within"], fire="f0", descriptor=descriptor, allocation=allocation, fold=k)
            assert row["auc"] == close(score(TARGET[fold != k], TARGET[fold == k], descriptor))
            assert row["burned"] == TARGET["burned"][fold == k].sum()
    means = results["within"].query("fire == 'f0'").groupby(["descriptor", "allocation"])["auc"].mean()
    paired = one(results["within_differences"], fire="f0", descriptor="cover", reference="b")
    assert paired["difference"] == close((means["cover"] - means["b"]).mean())
    assert paired["share_positive"] == (means["cover"] > means["b"]).mean()


@pytest.mark.parametrize("distance", [500, 1000])
def test_buffers(results, distance):
    fold, xy = fold_of_rows(results, TARGET, 1), TARGET[["x", "y"]].to_numpy()
    for k in range(5):
        far = cdist(xy, xy[fold == k]).min(axis=1) > distance
        row = one(results["buffers"], fire="f0", descriptor="a", buffer_m=distance, allocation=1, fold=k)
        assert row["auc"] == close(score(TARGET[far], TARGET[fold == k]))
        assert row["removed_share"] == close(1 - far.sum() / (fold != k).sum())


@pytest.mark.parametrize("scope", ["within", "held_out"])
def test_bootstrap_and_jackknife_equal_loops_over_repeated_rows_also_with_ties(scope):
    results = evaluate({"f0": TARGET, "f1": TABLES["f1"]}, "bootstrap", allocations=1, resamples=100)
    block, y = pd.factorize(TARGET["block"], sort=True)[0], TARGET["burned"].to_numpy()
    fold = fold_of_rows(results, TARGET) if scope == "within" else np.zeros(len(y))
    counts = np.vstack([np.ones(16), 1 - np.eye(16), resample_counts(16, 100, stream(0, "f0", "bootstrap"))])
    values = {}
    for descriptor in ("a", "cover"):
        scores = np.empty(len(y))
        for k in np.unique(fold):
            train = TARGET[fold != k] if scope == "within" else TABLES["f1"]
            scores[fold == k] = reference_scores(train, TARGET[fold == k], descriptor).round(9)
        resamples = [np.repeat(np.arange(len(y)), count[block].astype(int)) for count in counts]
        values[descriptor] = np.array(
            [
                np.mean([rank_auc(y[r[fold[r] == k]], scores[r[fold[r] == k]]) for k in set(fold[r])])
                for r in resamples
            ]
        )
    burned = np.bincount(block, y)
    t = stats.t.ppf(0.975, burned.sum() ** 2 / (burned**2).sum() - 1)
    for row, value in (
        (one(results["bootstrap"], fire="f0", descriptor="cover", scope=scope), values["cover"]),
        (
            one(results["bootstrap_differences"], fire="f0", descriptor="cover", reference="a", scope=scope),
            values["cover"] - values["a"],
        ),
    ):
        reach = t * np.sqrt(15 / 16 * ((value[1:17] - value[1:17].mean()) ** 2).sum())
        expected = [value[0] - reach, value[0] + reach, *np.percentile(value[17:], [2.5, 97.5])]
        assert row[["low", "high", "bootstrap_low", "bootstrap_high"]].tolist() == close(expected)


def search(rows, cv, groups=None):
    grid = GridSearchCV(reference(), {"logisticregression__C": GRID}, cv=cv, scoring="roc_auc")
    return grid.fit(rows[A], rows["burned"], groups=groups)


def test_tuned_logistic_within(results):
    fold = fold_of_rows(results, TARGET)
    train, test = TARGET[fold != 2], TARGET[fold == 2]
    inner = Folds.draw(pd.factorize(train["block"])[0], train["burned"], 3, 1, stream(0, "f0", "inner", 2))
    tuned = search(train, [(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in inner.test])
    row = one(results["models"], fire="f0", descriptor="a", scope="within", fold=2)
    assert row["inner_auc"] == close(tuned.best_score_)
    assert row["auc"] == close(score(train, test, c=float(row["setting"].removeprefix("c="))))


def test_regularisation_is_chosen_on_whole_source_fires(results):
    tuned = search(REMOTE, LeaveOneGroupOut(), REMOTE["fire"])
    curve = results["transfer_regularisation"].query("target == 'f0' and descriptor == 'a'")
    assert curve["inner_auc"].tolist() == close(tuned.cv_results_["mean_test_score"].tolist())
    assert curve["auc"].tolist() == close([score(REMOTE, TARGET, c=c) for c in GRID])
    chosen = one(curve, chosen=True)
    assert chosen["inner_auc"] == close(tuned.best_score_)
    assert one(results["models"], fire="f0", descriptor="a", scope="held_out")["auc"] == chosen["auc"]


def test_tuned_lightgbm_equals_a_grid_search():
    from lightgbm import LGBMClassifier

    x, y = TARGET[A].to_numpy(), TARGET["burned"].to_numpy(bool)
    tests = np.arange(len(y)) % 3 == np.arange(3)[:, None]
    inner = InnerFolds(~tests, [[np.flatnonzero(test)] for test in tests])
    ours = tune_boosting(x, y, np.ones(len(y), bool), inner, seed=0)
    cv = [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]
    grid = {"n_estimators": ROUNDS, "num_leaves": LEAVES}
    theirs = GridSearchCV(LGBMClassifier(**FIXED, random_state=0), grid, cv=cv, scoring="roc_auc").fit(x, y)
    assert list(ours.inner_auc.values()) == close(theirs.cv_results_["mean_test_score"].tolist())
    np.testing.assert_allclose(
        ours.choice(x)[0], theirs.best_estimator_.predict(x, raw_score=True), atol=1e-9
    )


def test_lightgbm_finds_a_rule_that_no_line_can():
    tables = far_apart(3, rows=500)
    for table in tables.values():
        table["burned"] = (table["a0"].abs() > 1).astype(int)
    models = evaluate(tables, "within", Features({"a": A[:2]}), lightgbm=True, max_detailed=1)["models"]
    means = models.groupby(["model", "scope"])["auc"].mean()
    assert len(means) == 4 and means["lightgbm"].min() > 0.97 and means["logistic"].max() < 0.65


def test_ablations():
    table = TARGET.copy()
    table["quality_a_scale"] = scale = table[A].abs().max(axis=1) / 127
    codes = table[A].div(scale, axis=0).round()
    table[A] = codes.mul(scale, axis=0)
    side = table.iloc[::7].assign(burned=0)
    nodata = side.assign(**dict.fromkeys(A, np.nan))
    results = evaluate({"f0": table}, "ablations", facts={"f0": {"read_nodata": nodata.copy}})
    filled = pd.concat([table, nodata.fillna(0)])
    for variant, rows in {
        "standard": table,
        "raw_codes": table.assign(**codes),
        "with_nodata": filled,
    }.items():
        fold = fold_of_rows(results, rows)
        row = one(results["ablations"], variant=variant, allocation=0, fold=3)
        assert row["auc"] == close(score(rows[fold != 3], rows[fold == 3]))
        assert row["added_rows"] == len(rows) - len(table)


@each_descriptor
def test_transfer(results, descriptor):
    table = results["transfer"].query("target == 'f0' and descriptor == @descriptor")
    sources = {name: TABLES[name] for name in ("f1", "f2", "f3")} | {"(other regions)": REMOTE}
    sources |= dict.fromkeys(["near", "(neighbours)"], beyond_gap(NEAR))
    assert sorted(table["source"]) == sorted(sources)
    for source, rows in sources.items():
        row, scores = one(table, source=source), reference_scores(rows, TARGET, descriptor).round(9)
        folds = [fold_of_rows(results, TARGET, allocation) == k for allocation in range(3) for k in range(5)]
        assert row["train_rows"] == len(rows)
        assert row["auc"] == close(roc_auc_score(TARGET["burned"], scores))
        assert row["fold_auc"] == close(
            np.mean([roc_auc_score(TARGET["burned"][f], scores[f]) for f in folds])
        )
    assert 0.4 < one(table, source="near")["dropped_share"] == close(1 - len(beyond_gap(NEAR)) / len(NEAR))


def test_held_out_score_by_number_of_sources(results):
    sets = source_sets(3, 2, stream(0, "f0", "sources"))
    expected = [score(pd.concat([TABLES[f"f{k + 1}"] for k in chosen]), TARGET) for chosen in sets]
    curve = results["transfer_sources"].query("target == 'f0' and descriptor == 'a'")
    assert curve["sources"].tolist() == [1, 1, 2, 2, 3]
    assert curve["auc"].tolist() == close(expected)


@pytest.mark.parametrize("size", [1, 4])
def test_adaptation(results, size):
    drawn = np.unique(TARGET["block"])[stream(0, "f0", "adaptation", size).permutation(16)[:size]]
    local, rest = TARGET[TARGET["block"].isin(drawn)], TARGET[~TARGET["block"].isin(drawn)]
    for table, training, others in (
        ("adaptation", "local", []),
        ("adaptation", "pooled", [REMOTE]),
        ("forecast_adaptation", "nearby", [beyond_gap(NEAR)]),
    ):
        row = one(results[table], fire="f0", descriptor="a", training=training, blocks=size, draw=0)
        assert row["auc"] == close(score(pd.concat([*others, local]), rest))
    assert one(results["adaptation"], fire="f0", descriptor="a", blocks=0)["auc"] == close(
        score(REMOTE, TARGET)
    )


def test_adaptation_redraws_one_class_draws_and_counts_them():
    table = TARGET.assign(burned=TARGET["burned"] * TARGET["block"].isin([0, 101, 202]))
    found = evaluate({"f0": table}, "adaptation", draws=5)["adaptation"]
    assert found["auc"].notna().all() and found.query("blocks == 1")["redraws"].sum() > 5


def raw_weights(rows):
    model = reference().fit(rows[A], rows["burned"])
    return model[1].coef_[0] / model[0].scale_


def test_weights(results):
    fold, scale = fold_of_rows(results, TARGET), REMOTE[A].std(ddof=0).to_numpy()
    own, other = raw_weights(TARGET[fold != 0]) * scale, raw_weights(REMOTE) * scale
    shared = own @ other / (other @ other) * other
    row, test = one(results["weights"], fire="f0", descriptor="a", allocation=0, fold=0), TARGET[fold == 0]
    for name, part in {"shared": shared, "remainder": own - shared}.items():
        assert row[f"{name}_norm"] == close(np.linalg.norm(part) / np.linalg.norm(own))
        assert row[f"{name}_auc"] == pytest.approx(
            roc_auc_score(test["burned"], test[A] / scale @ part), abs=3e-4
        )
    first, second = (
        raw_weights(rows) * pd.concat(TABLES.values())[A].std().to_numpy() for rows in (TARGET, NEAR)
    )
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert one(results["cosines"], fire="f0", other="near", descriptor="a")["cosine"] == close(cosine)


@pytest.mark.parametrize("components", [1, 4])
def test_rank(results, components):
    fold, table = fold_of_rows(results, TARGET), results["rank"].query("fire == 'f0' and descriptor == 'a'")
    for row, train, test in (
        (one(table, components=components, fold=1), TARGET[fold != 1], TARGET[fold == 1]),
        (one(table, components=components, scope="held_out"), REMOTE, TARGET),
    ):
        model = make_pipeline(StandardScaler(), PCA(components), reference()).fit(train[A], train["burned"])
        assert row["auc"] == close(roc_auc_score(test["burned"], model.decision_function(test[A])))
        assert row["variance_share"] == close(model[1].explained_variance_ratio_.sum())


def test_forecast_trains_on_earlier_years_only(results):
    earlier = [TABLES["f1"], TABLES["f2"]]
    expected = {
        ("nearby", False): [NEAR],
        ("nearby", True): [beyond_gap(NEAR)],
        ("remote", True): earlier,
        ("pooled", False): [NEAR, *earlier],
        ("pooled", True): [beyond_gap(NEAR), *earlier],
    }
    table = results["forecast"].query("descriptor == 'a'")
    assert len(table.query("target == 'f0'")) == len(expected)
    for (training, gap), rows in expected.items():
        row = one(table, target="f0", training=training, gap=gap, is_forecast=True)
        assert row["auc"] == close(score(pd.concat(rows), TARGET))
    reverse = one(table, target="near", training="reverse", gap=False, is_forecast=False)
    assert reverse["auc"] == close(score(TARGET, NEAR))
    assert "earlier year" in one(results["skipped"], experiment="forecast", fire="f2")["reason"]


def test_describe(results):
    burned = TARGET["burned"] == 1
    row = one(results["land_cover"], fire="f0", cover="20")
    assert [row["burned_share"], row["control_share"]] == close(
        [(TARGET["cover"][m] == 20).mean() for m in (burned, ~burned)]
    )
    z = StandardScaler().fit_transform(matrix(TARGET, "a"))
    for cover, rows in {"all": True, "30": TARGET["cover"] == 30}.items():
        first, second = z[burned & rows], z[~burned & rows]
        expected = np.linalg.norm(first.mean(0) - second.mean(0)) / np.sqrt(
            (first.var(0) + second.var(0)).sum() / 2
        )
        assert one(results["describe"], fire="f0", descriptor="a", cover=cover)["separation"] == close(
            expected
        )
    colours = results["components"].query("fire == 'f0' and descriptor == 'a'")
    for colour, component in zip(("red", "green", "blue"), PCA(3).fit_transform(z).T, strict=True):
        assert abs(np.corrcoef(colours[colour], component)[0, 1]) > 0.99


def test_directions_of_class_weights_match_scikit_learn_on_many_rows():
    tables = far_apart(2, rows=60_000, rule=(0.1,))
    results = evaluate(tables, "weights", Features({"cover": ["cover"]}, {"cover": ()}), allocations=1)
    own, other = tables.values()
    remote = reference().fit(matrix(other, "cover"), other["burned"])
    train = own[fold_of_rows(results, own) != 0]
    local = reference().fit(matrix(train, "cover"), train["burned"])
    a, b = remote[1].coef_[0], local[1].coef_[0] / local[0].scale_ * remote[0].scale_
    expected = abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b)
    assert one(results["weights"], fire="f0", fold=0)["shared_norm"] == pytest.approx(expected, abs=2e-4)
