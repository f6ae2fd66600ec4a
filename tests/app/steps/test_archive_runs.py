"""What an archive brings to a run: fires with only a year, fires too small to sample, tables in metres."""

import logging

import geopandas as gpd
import pandas as pd
import pytest
from typer.testing import CliRunner

import embercube as ec
from embercube.cli import application
from embercube.cluster.runner import InlineRunner
from embercube.cube.sampling.labels import Label
from tests.support import raster_study as simulated
from tests.support.raster_study import FIRES, X, Y


def command(*arguments):
    return CliRunner().invoke(application(), list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("own", "other", "shared", "beside"),
    [
        ("2022-01-01", "2022", Label.REBURN, Label.OTHER_FIRE),
        ("2022-07-01", "2021", Label.REBURN, Label.OTHER_FIRE),
        ("2022", "2022-12-01", Label.REBURN, Label.OTHER_FIRE),
        ("2022", "2023-02-01", Label.BURNED, Label.OTHER_FIRE),
        ("2022-07-01", "2023", Label.BURNED, Label.CONTROL),
    ],
)
def test_a_year_stands_for_any_of_its_days(tmp_path, own, other, shared, beside):
    text = simulated.STUDY.replace("[labels]", 'names = ["own"]\n[labels]')
    fires = {"own": (X, Y, 600, own), "other": (X + 700, Y, 400, other)}
    study = simulated.write_study(tmp_path / "in", fires, text)
    cube = ec.open_cube(ec.build(study, tmp_path / "out", runner=InlineRunner()).cubes["own"])
    assert cube["label"].sel(x=[X + 405, X + 905], y=Y + 5).values.tolist() == [shared, beside]
    assert cube.attrs["date"] == own


@pytest.mark.parametrize(("first", "forecast"), [("2020", True), ("2021", False), ("2021-07-01", True)])
def test_a_forecast_trains_on_a_year_only_if_all_of_it_is_an_earlier_season(tmp_path, first, forecast):
    fires = {"first": (*FIRES["corner"][:3], first), "second": (*FIRES["east"][:3], "2022-02-01")}
    result = ec.evaluate(
        simulated.write_study(tmp_path / "in", fires),
        out=tmp_path / "out",
        only="forecast",
        runner=InlineRunner(),
    )
    rows = result.get("forecast", pd.DataFrame({"target": []}))
    assert (rows["target"] == "second").any() == forecast and not result.problems


def test_small_fires_are_counted_in_one_line_and_fail_no_run(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("embercube"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("embercube"), "propagate", False)
    # The last has land far enough inside it, but no pixel's centre there.
    small = {f"speck {n}": (X + 3000, Y + 200 * n, 20, "2022-07-01") for n in range(7)}
    small["narrow"] = (X + 4000, Y, 32, "2022-07-01")
    study = simulated.write_study(tmp_path / "in", FIRES | small)
    result = ec.sample(study, tmp_path / "out", runner=InlineRunner())
    assert (result.fires, result.too_small, result.problems) == (list(FIRES), list(small), [])
    assert [message[:34] for message in caplog.messages] == ["8 fire(s) are too small to sample "]


def test_plan_sums_up_before_it_lists(tmp_path):
    fires = {f"fire {n}": (X + 250 * n, Y, 60 + n, "2022") for n in range(22)}
    fires |= {f"far {n}": (X + 90_000 + 5000 * n, Y, 500, "2022-07-01") for n in range(9)}
    fires["speck"] = (X, Y + 900, 20, "2022-07-01")
    lines = command(
        "plan", simulated.write_study(tmp_path, fires), "--out", tmp_path / "out"
    ).stdout.splitlines()
    assert lines[0].startswith("22 simulated fire(s) of 2022, ") and "To download" in lines[1]
    assert "1 fire(s) are too small" in lines[2] and lines[3] == "Would fail: 9."
    assert sum("does not overlap" in line for line in lines) == 1
    assert sum(" 2022 " in line for line in lines) == 20


def test_a_table_in_metres_takes_a_crs(shared_data, tmp_path):
    path = shared_data / "cases" / "table-in-metres" / "table.csv"
    options = {"features": {"ndvi": "ndvi"}, "only": "within", "block_m": 2000, "runner": InlineRunner()}
    with pytest.raises(ec.InputError, match=r"table.csv: .*x and y but no CRS.*--crs"):
        ec.evaluate(path, **options)
    table = pd.read_csv(path)
    places = gpd.points_from_xy(table["x"], table["y"], crs=32736).to_crs(4326)
    expected = ec.evaluate(table.assign(lon=places.x, lat=places.y), **options)["within"]
    table.to_excel(tmp_path / "table.xlsx", index=False)
    for source in (path, tmp_path / "table.xlsx"):
        pd.testing.assert_frame_equal(ec.evaluate(source, crs="EPSG:32736", **options)["within"], expected)
    assert len(expected)


def test_long_ids_come_back_from_a_query(shared_data, tmp_path):
    folder = shared_data / "cases" / "query-long-ids"
    ec.build(folder / "study.toml", tmp_path / "out", runner=InlineRunner())
    lines = command("query", tmp_path / "out", "--points", folder / "sites.csv").stdout.splitlines()
    assert [line.split(",")[0] for line in lines[1:]] == ["617700169958293503", "", "617700169958293504"]
    ec.query(tmp_path / "out", folder / "sites.csv", to=tmp_path / "rows.parquet")
    assert pd.read_parquet(tmp_path / "rows.parquet")["cell"][2] == 617700169958293504
