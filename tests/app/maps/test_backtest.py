import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn.metrics import roc_auc_score

from embercube.cluster.runner import InlineRunner
from embercube.mapping import backtest, map_area
from tests.support.map_region import FIRES, frame, read, write_region
from tests.support.raster_study import times, write_fires


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    study = write_region(tmp_path_factory.mktemp("backtest"))
    return study, backtest(study, study.parent / "out", runner=InlineRunner())


def test_a_years_backtest_is_unchanged_when_later_fires_are_removed(tested, tmp_path):
    study = write_region(tmp_path, {name: FIRES[name] for name in ("first", "second", "third")})
    for name, table in backtest(study, tmp_path / "out", runner=InlineRunner()).items():
        assert len(table)
        pd.testing.assert_frame_equal(table, tested[1][name].query("year <= 2022"), check_exact=True)


def test_the_scores_are_those_of_the_map_of_that_year(tested):
    study, result = tested
    discs = {name: shapely.Point(x, y).buffer(radius) for name, (x, y, radius, _) in FIRES.items()}
    land = shapely.union_all([discs[name].buffer(600) for name in ("first", "second", "third")])
    made = map_area(study, frame(land), 2022, study.parent / "out", runner=InlineRunner())
    (score, x, y), (classes, *_) = read(made.folder, "score"), read(made.folder, "classes")
    score, burned = score[classes > 0], shapely.contains_xy(discs["third"], x, y)[classes > 0]
    row = result["backtest"].query("year == 2022 and scope == 'overall'").iloc[0]
    assert row["training_fires"] == 2
    assert row["burned_ha"] == pytest.approx(discs["third"].area / 1e4, rel=0.01)
    assert row["top20"] == pytest.approx((score[burned] > np.quantile(score, 0.8)).mean(), abs=0.01)
    assert row["auc"] == pytest.approx(
        roc_auc_score(np.repeat([0, 1], [len(score), burned.sum()]), np.append(score, score[burned])),
        abs=0.005,
    )
    assert row["top20"] > 0.4
    assert row["boyce"] > 0.8


def test_land_near_the_training_fires_is_also_left_out_and_the_first_year_has_a_reason(tested):
    table = tested[1]["backtest"].query("year == 2021").set_index("scope")
    assert 0 < table["burned_ha"]["outside training areas"] < table["burned_ha"]["overall"]
    assert table["land_ha"]["outside training areas"] < table["land_ha"]["overall"] / 2
    assert "earlier year" in tested[1]["backtest_skipped"].query("year == 2020")["reason"].item()


def test_a_rerun_writes_nothing_and_a_new_year_keeps_the_earlier_trials(tmp_path):
    study = write_region(tmp_path, {name: FIRES[name] for name in ("first", "second")})
    backtest(study, tmp_path / "out", runner=InlineRunner())
    results, trials = times(tmp_path / "out/results"), times(tmp_path / "out/state/backtests")
    backtest(study, tmp_path / "out", runner=InlineRunner())
    assert times(tmp_path / "out/results") == results
    write_fires(tmp_path, FIRES)
    backtest(study, tmp_path / "out", runner=InlineRunner())
    assert trials.items() < times(tmp_path / "out/state/backtests").items()
    assert set(pd.read_csv(tmp_path / "out/results/backtest.csv")["year"]) == {2021, 2022, 2023}
