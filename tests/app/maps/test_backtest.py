import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn.metrics import roc_auc_score

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.maps.verdict import verdict
from tests.support.maps import backtest, make, read
from tests.support.raster_study import edit
from tests.support.simulated_regions import KINDS, write_fires, write_region


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    study = write_region(tmp_path_factory.mktemp("backtest"))
    return study, backtest(study)


@pytest.mark.parametrize("kind", list(KINDS)[1:])
def test_on_simulated_regions_the_map_keeps_up_with_the_forest_and_finds_the_driver(tmp_path, kind):
    made = make(write_region(tmp_path, kind, range(2016, 2021), embedded_from=2016), 2020, backtest=True)
    rows = {row["model"]: row for row in made.record["backtest_summary"]}
    assert rows["forest"]["fire_auc_lead_high"] > 0
    if kind == "noise":
        assert rows["map"]["fire_auc"] == pytest.approx(0.5, abs=0.06)
        assert made.record["backtest"].startswith("The map did not")
    else:
        assert rows["map"]["fire_auc"] > 0.6
        layers = [row["descriptor"] for row in made.record["drivers"] if row["descriptor"] != "past fires"]
        assert layers[0] == ("embedding" if "embedding" in kind else "dryness")
    assert made.record["background"] == ("surroundings" if kind == "few fires" else "area")


def test_a_years_rows_are_unchanged_when_later_fires_are_removed(tested, tmp_path):
    for name, table in backtest(write_region(tmp_path, years=range(2015, 2019))).items():
        if name != "backtest_summary":
            assert len(table)
            pd.testing.assert_frame_equal(table, tested[1][name].query("year <= 2018"), check_exact=True)


def test_the_scores_are_those_of_that_years_map_over_the_whole_area(tested):
    study, result = tested
    made = make(study, 2020)
    (score, x, y), (classes, *_) = read(made.folder, "score"), read(made.folder, "classes")
    land, fires = score[classes > 0], gpd.read_file(study.parent / "fires.gpkg").query("date > '2020'")
    burned = [score[(classes > 0) & shapely.contains_xy(shape, x, y)] for shape in fires.geometry]

    def auc(own):
        return roc_auc_score(np.repeat([0, 1], [len(land), len(own)]), np.append(land, own))

    row = result["backtest"].query("year == 2020 and model == 'map' and scope == 'overall'").iloc[0]
    assert (row["fires"], row["training_fires"]) == (12, 60)
    assert row["fire_auc"] == pytest.approx(np.mean([auc(own) for own in burned]), abs=0.01)
    assert row["auc"] == pytest.approx(auc(every := np.concatenate(burned)), abs=0.01)
    assert row["top20"] == pytest.approx((every > np.quantile(land, 0.8)).mean(), abs=0.04)
    assert (row["burned_ha"], row["land_ha"]) == pytest.approx((len(every), len(land)), rel=0.02)
    assert set(result["backtest"]["model"]) == {"map", "forest", "history"}
    assert "earlier year" in result["backtest_skipped"].query("year == 2015")["reason"].item()


def test_late_fires_train_no_map_of_the_next_year_and_year_only_fires_count(tmp_path):
    study = write_region(tmp_path, years=range(2015, 2018))
    fires = gpd.read_file(tmp_path / "fires.gpkg")
    fires["year"] = fires["date"].str[:4].astype(int)
    fires.loc[[12, 13, 14, 15], "date"] = ["2016-12-30", "2016-11-02", "2016-11-01", None]
    write_fires(tmp_path, fires)
    edit(study, "[map]", 'date_column = "date"\nyear_column = "year"\n[map]')
    trained = {fire["name"] for fire in make(study, 2017).record["training_fires"]}
    assert set(fires["name"][:24]) - trained == set(fires["name"][12:14])
    table = backtest(study)["backtest"].query("model == 'map' and scope == 'overall'")
    assert table[["year", "fires", "training_fires"]].to_numpy().tolist() == [[2016, 12, 12], [2017, 12, 22]]


def test_without_an_area_a_region_is_ranked_and_no_year_that_a_layer_may_show_is_scored(tmp_path):
    study = write_region(tmp_path, years=range(2015, 2019))
    edit(study, "categorical = true", "categorical = true\nas_of = 2017")
    result = ec.backtest(study, tmp_path / "out", runner=InlineRunner())
    assert set(result["backtest"]["year"]) == {2018} and result["backtest"]["region"].nunique() == 1
    assert result["backtest_skipped"]["reason"].str.contains("cover shows 2017").sum() == 3
    assert pd.read_csv(tmp_path / "out/results/backtest.csv")["fire_auc"][0] > 0.7


def test_a_backtest_of_other_data_is_set_aside(tmp_path):
    study = write_region(tmp_path, years=range(2015, 2017))
    backtest(study)
    make(study, 2016)
    assert ec.info(tmp_path / "out")["outdated"] == []
    (tmp_path / "decoy.tif").write_bytes((tmp_path / "dryness.tif").read_bytes())
    make(study, 2017)
    assert set(ec.info(tmp_path / "out")["outdated"]) == {"results/backtest", "areas/region-2016"}


@pytest.mark.parametrize(
    ("lead", "low", "opening"),
    [
        (-0.01, -0.1, "The map did not beat the usual random forest on"),
        (0.01, -0.1, "The map did not clearly beat the usual random forest on"),
        (0.2, 0.1, "The map beat the usual random forest and fire density alone"),
    ],
)
def test_the_verdict_opens_with_whether_the_map_beat_the_baselines(tested, lead, low, opening):
    summary = tested[1]["backtest_summary"].set_index("model")
    summary.loc[["forest", "history"], ["fire_auc_lead", "fire_auc_lead_low"]] = [[lead, low], [0.2, 0.1]]
    assert verdict(summary.reset_index(), tested[1]["backtest"]).startswith(opening)
