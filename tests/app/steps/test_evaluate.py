"""The evaluate step on a small simulated raster study."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from sklearn.metrics import roc_auc_score

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.runs.output import Output
from embercube.steps.evaluate import load_probes
from embercube.study.descriptors import parts_of
from embercube.study.file import load_study
from tests.support.samples import one, reference

PLACES = {"west": 300_000, "east": 600_000}


class Counting(InlineRunner):
    def __init__(self):
        super().__init__()
        self.tasks = 0

    def _run(self, function, waiting):
        for outcome in super()._run(function, waiting):
            self.tasks += 1
            yield outcome


@pytest.fixture
def study(tmp_path):
    rng = np.random.default_rng(0)
    scars = [shapely.Point(x + 1000, 4_401_000).buffer(500) for x in PLACES.values()]
    fires = gpd.GeoDataFrame(
        {"name": list(PLACES), "date": ["2021-07-01", "2022-07-01"]}, geometry=scars, crs=32634
    )
    fires.to_file(tmp_path / "fires.gpkg")
    inside = np.hypot(*np.ogrid[-100:100, -100:100]) < 50
    for name, x in PLACES.items():
        grid = {
            "crs": 32634,
            "transform": rasterio.Affine(10, 0, x, 0, -10, 4_402_000),
            "width": 200,
            "height": 200,
        }
        layers = {
            "green": (rng.normal(size=(2, 200, 200)) + inside).astype("float32"),
            "fuel": (rng.integers(1, 4, (1, 200, 200)) + inside).astype("uint8"),
        }
        for layer, values in layers.items():
            with rasterio.open(
                tmp_path / f"{layer}-{name}.tif", "w", count=len(values), dtype=values.dtype, **grid
            ) as file:
                file.write(values)
    return {
        "fires": [{"path": str(tmp_path / "fires.gpkg"), "name_column": "name", "date_column": "date"}],
        "labels": {"exclusion_m": 50, "margin_m": 400, "block_m": 300, "burned": 200, "controls": 400},
        "descriptors": {
            "green": {"source": "raster", "path": str(tmp_path / "green-{fire}.tif")},
            "fuel": {"source": "raster", "path": str(tmp_path / "fuel-{fire}.tif"), "categorical": True},
        },
        "combinations": {"all": ["green", "fuel"]},
        "evaluate": {"allocations": 2, "only": ["within", "transfer"]},
    }


def test_saved_models_give_the_saved_scores_and_match_scikit_learn(study, tmp_path):
    out = tmp_path / "out"
    result = ec.evaluate(study, out=out, runner=InlineRunner())
    assert result["summary"]["descriptor"].tolist() == ["green", "fuel", "all"] * 2
    probes = load_probes(Output.of(out), "west")["all"]

    def features(rows):
        parts = (name.partition("=") for name in probes.held_out.features)
        return np.array([rows[c] == int(code) if code else rows[c] for c, _, code in parts], dtype=float).T

    west, east = (pd.read_parquet(out / f"pixels.parquet/{name}.parquet") for name in PLACES)
    expected = reference().fit(features(east), east["burned"]).decision_function(features(west))
    np.testing.assert_allclose(
        probes.held_out.score(features(west)) + probes.held_out.log_odds, expected, atol=2e-3
    )
    held_out = one(result["summary"], fire="west", descriptor="all")["held_out_auc"]
    assert held_out == pytest.approx(roc_auc_score(west["burned"], expected), abs=1e-4)

    rows = west.merge(pd.read_parquet(out / "results/scores/west.parquet"))
    assert len(rows) == len(west) and (rows["block"].map(probes.fold_of_block) == rows["fold"]).all()
    for fold, tested in rows.groupby("fold"):
        np.testing.assert_allclose(probes.folds[fold].score(features(tested)), tested["score_all"], atol=1e-5)


def test_reruns_redo_what_changed_and_leave_nothing_stale(study, tmp_path):
    out = tmp_path / "out"
    within = out / "results/within.parquet"
    first = ec.evaluate(study, out=out, runner=InlineRunner())
    written, runner = within.stat().st_mtime_ns, Counting()
    again = ec.evaluate(study, out=out, runner=runner)
    assert runner.tasks == 0 and set(again) == set(first)
    pd.testing.assert_frame_equal(again["summary"], first["summary"])

    more = ec.evaluate(study, out=out, only="bootstrap", runner=InlineRunner())
    assert within.stat().st_mtime_ns == written
    assert more["summary"][["within_auc", "within_low"]].notna().all(axis=None)

    study["evaluate"]["folds"] = 3
    changed = ec.evaluate(study, out=out, only="within", runner=InlineRunner())
    assert changed["within"]["fold"].max() == pd.read_parquet(within)["fold"].max() == 2
    assert not list(out.glob("results/bootstrap*")) and not list(out.glob("results/probes/transfer/*"))
    assert changed["summary"]["notes"].str.contains("transfer was not run").all()


@pytest.mark.parametrize(
    ("named", "expected"),
    [({}, {"both": ["t", "a"]}), ({"pair": ["a", "t"]}, {"pair": ["a", "t"]})],
)
def test_the_two_embeddings_make_both_unless_the_study_names_them(study, named, expected):
    descriptors = {"a": {"source": "alphaearth"}, "t": {"source": "tessera"}}
    parts = parts_of(load_study(study | {"descriptors": descriptors, "combinations": named}))
    assert parts == {"a": ["a"], "t": ["t"]} | expected
