"""Skill on a real archive."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import embercube as ec
from benchmarks.peers.forest_script import Catalonia
from embercube.analysis.regional import forest
from embercube.cluster.runner import InlineRunner

FULL_SIZE = True
TREES = 60
"""The forest's fire AUC is within 0.002 of that with 200."""


def test_the_map_beats_the_forest_whose_figures_are_those_of_plain_scikit_learn(
    shared_data, tmp_path, monkeypatch
):
    folder = shared_data / "catalonia"
    monkeypatch.setattr(forest, "TREES", TREES)
    result = ec.backtest(
        folder / "study.toml", tmp_path, area=folder / "outline.geojson", runner=InlineRunner()
    )
    summary = result["backtest_summary"].set_index("model")
    assert (result["backtest"]["year"].min(), result["backtest"]["year"].max()) == (2011, 2018)
    assert summary["fires"].tolist() == [130] * 3
    assert summary["fire_auc"]["map"] >= max(0.76, summary["fire_auc"]["forest"] + 0.04)
    assert summary["auc"]["map"] >= summary["auc"]["forest"]

    region, aucs = Catalonia(folder), {}
    land = region.table[np.random.default_rng(0).choice(len(region.table), 20_000)]
    for year in (2012, 2017):
        fitted, fires = region.forest(year, TREES), region.fires[region.dates.dt.year == year]
        of_land = fitted.predict_proba(land)[:, 1]
        for name, shape in zip(fires["name"], fires.geometry, strict=True):
            if len(burned := region.table[region.burned([shape])]):
                both = np.append(of_land, fitted.predict_proba(burned)[:, 1])
                aucs[name] = roc_auc_score(np.arange(len(both)) >= len(land), both)
    ours = result["backtest_fires"].query("model == 'forest'").set_index("fire")["auc"][list(aucs)]
    assert len(ours) > 60 and ours.corr(pd.Series(aucs)) > 0.9
    assert ours.mean() == pytest.approx(np.mean(list(aucs.values())), abs=0.015)
