"""Simulated fires as labelled tables, and plain scikit-learn answers to compare with."""

import datetime
import tempfile

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from embercube.analysis.protocol.sample import Features, FireData
from embercube.analysis.protocol.settings import Settings
from embercube.cluster.runner import InlineRunner
from embercube.evaluation.run import run_protocol
from embercube.zarr_store.location import Location

A, B = [f"a{j}" for j in range(6)], ["b0", "b1"]
FEATURES = Features({"a": A, "b": B, "cover": ["cover"]}, {"cover": ()})
ONLY_A = Features({"a": A})


def fire_table(name, lon=20.0, lat=40.0, *, rows=1200, side=20_000, rule=(1.0,), seed=0):
    """Return 5 km blocks over a square, where `rule` weighs the features `a` in the chance of burning."""
    rng = np.random.default_rng([seed, *name.encode()])
    xy = rng.uniform(0, side, (rows, 2))
    a = rng.normal(size=(rows, len(A)))
    burned = a[:, : len(rule)] @ rule + rng.logistic(size=rows) > 1.0
    table = pd.DataFrame(
        {
            "fire": name,
            "x": xy[:, 0],
            "y": xy[:, 1],
            "lon": lon + xy[:, 0] / (111_320 * np.cos(np.radians(lat))),
            "lat": lat + xy[:, 1] / 111_000,
            "block": (xy // 5000).astype(int) @ [100, 1],
            "burned": burned.astype(int),
            "cover": 10.0 * (1 + np.digitize(a[:, 0] + rng.normal(size=rows), [-0.7, 0.2, 1.0])),
        }
    )
    table[A] = a * [1, 2, 0.1, 30, 1, 1] + [0, 5, 0, -100, 0, 0]
    table[B] = 0.5 * a[:, :2] + rng.normal(size=(rows, 2))
    return table.sort_values("block", kind="stable", ignore_index=True)


def far_apart(count, **options):
    return {f"f{k}": fire_table(f"f{k}", lon=5.0 * k, **options) for k in range(count)}


def evaluation(
    tables, only, features=FEATURES, *, facts=None, runner=None, keep=None, estimator=None, **settings
):
    """Run experiments on a table per fire; `facts` gives fields of `FireData`, with `year` for the date."""
    fires = []
    for name, table in tables.items():
        own = dict((facts or {}).get(name, {}))
        if "year" in own:
            own["date"] = datetime.date(own.pop("year"), 7, 1)
        fires.append(FireData(name, name, table.copy, **own))
    settings = Settings(only=only, **{"allocations": 3, "resamples": 200, "draws": 2} | settings)
    runner = runner or InlineRunner()
    with tempfile.TemporaryDirectory() as scratch:
        options = {"runner": runner, "scratch": Location.of(scratch), "keep": keep, "estimator": estimator}
        return run_protocol(fires, features, settings, seed=0, **options)


def evaluate(*arguments, **options):
    """Return the tables of an `evaluation` in which nothing failed."""
    result = evaluation(*arguments, **options)
    assert result.failures["reason"].tolist() == []
    return result.tables


def matrix(table, descriptor):
    if descriptor == "cover":
        return (table[["cover"]].to_numpy() == [10, 20, 30, 40]).astype(float)
    return table[list(FEATURES.columns[descriptor])].to_numpy()


def reference(c=1.0, **options):
    """Return tightly converged scikit-learn."""
    return make_pipeline(
        StandardScaler(), LogisticRegression(C=c, solver="newton-cg", tol=1e-11, max_iter=1000, **options)
    )


def rank_auc(burned, scores):
    """Return the Mann-Whitney AUC, which takes a tenth of the time of `roc_auc_score`."""
    burned = np.asarray(burned, bool)
    ones, zeros = burned.sum(), (~burned).sum()
    return (rankdata(scores)[burned].sum() - ones * (ones + 1) / 2) / (ones * zeros)


def reference_scores(train, test, descriptor, c=1.0):
    return (
        reference(c)
        .fit(matrix(train, descriptor), train["burned"])
        .decision_function(matrix(test, descriptor))
    )


def fold_of_rows(results, table, allocation=0):
    folds = results["folds"]
    own = folds[(folds["fire"] == table["fire"].iloc[0]) & (folds["allocation"] == allocation)]
    return table["block"].map(own.set_index("block")["fold"]).to_numpy()


def one(table, **where):
    """Return the only row with these values."""
    for column, value in where.items():
        table = table[table[column] == value]
    assert len(table) == 1
    return table.iloc[0]
