import json
import shutil
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import shapely

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.sampling.labels import Label
from embercube.cube.sources.raster import Raster
from tests.support import raster_study as simulated
from tests.support.raster_study import FIRES, X, Y, edit, pixels, rewritten_shards, times


class Idle(InlineRunner):
    def _run(self, function, waiting):
        pytest.fail("an unchanged rerun submitted a task")


class Wide(InlineRunner):
    slots = 16


@pytest.fixture
def study(tmp_path):
    return simulated.write_study(tmp_path / "in")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def sample(study, out, runner=None, **options):
    return ec.sample(study, out, runner=runner or InlineRunner(), **options)


def test_a_pixel_keeps_its_ground_position_through_cube_labels_and_table(study, out):
    result = sample(study, out)
    assert not result.problems
    table = pixels(out)
    assert list(table) == [
        "fire",
        "x",
        "y",
        "lon",
        "lat",
        "block",
        "burned",
        "place_east",
        "place_north",
        "noise_a",
        "noise_b",
    ]
    assert table.groupby(["fire", "burned"]).size().tolist() == [900, 300, 900, 300]
    assert not table.isna().any(axis=None)
    np.testing.assert_array_equal(table[["place_east", "place_north"]], table[["x", "y"]] - [X, Y])
    for name, (x, y, radius, _) in FIRES.items():
        own, disc = table[table["fire"] == name], shapely.Point(x, y).buffer(radius)
        points = shapely.points(own["x"], own["y"])
        edge, burned = shapely.distance(disc.boundary, points), own["burned"].to_numpy() == 1
        np.testing.assert_array_equal(shapely.contains(disc, points), burned)
        assert edge[burned].min() > 30 and edge[~burned].min() > 100 and edge.max() <= 900
        at = ec.open_cube(result.cubes[name]).sel(x=own["x"].to_xarray(), y=own["y"].to_xarray())
        np.testing.assert_array_equal(at[["label", "block"]].to_dataarray().T, own[["burned", "block"]])
        np.testing.assert_array_equal(at["noise"].T, own[["noise_a", "noise_b"]])


def test_the_sample_is_the_same_for_any_worker_count_and_without_cubes(study, tmp_path):
    sample(study, tmp_path / "one")
    sample(study, tmp_path / "many", Wide())
    sample(study, tmp_path / "table", table_only=True)
    sample(study, tmp_path / "wide-table", Wide(), table_only=True)
    for other in ("many", "table", "wide-table"):
        for name in ("pixels.parquet", "nodata.parquet"):
            expected = pd.read_parquet(tmp_path / "one" / name)
            pd.testing.assert_frame_equal(
                pd.read_parquet(tmp_path / other / name), expected, check_exact=True
            )
    assert not (tmp_path / "table/cubes").exists()


def test_losses_are_counted_and_no_data_controls_are_drawn_at_the_same_rate(study, out):
    cube = ec.open_cube(sample(study, out).cubes["corner"]).compute()
    counts = json.loads((out / "state/samples/corner.json").read_text())["facts"]["counts"]
    missing = cube["noise"].isnull().any("noise_band")
    assert counts["burned without noise"] == (missing & (cube["label"] == 1)).sum() > 0
    assert counts["control without place"] == 0
    side = pd.read_parquet(out / "nodata.parquet/corner.parquet")
    assert side["noise_a"].isna().all() and 30 < len(side) < 90


def test_an_unchanged_rerun_does_nothing(study, out):
    ec.run(study, out, only="within,transfer", runner=InlineRunner())
    before = times(out)
    assert len(ec.run(study, out, only="within,transfer", runner=Idle())["within"]) == 40
    assert times(out) == before


def test_a_change_redoes_only_what_depends_on_it(study, out):
    def redone(change):
        before, table = times(out), pixels(out)
        change()
        sample(study, out)
        assert not pixels(out).equals(table)
        return rewritten_shards(before, out)

    sample(study, out)
    assert redone(lambda: simulated.write_noise(study.parent, 1)) == {(fire, "noise") for fire in FIRES}
    assert {array for _, array in redone(lambda: edit(study, "= 100", "= 150"))} == {"label", "block"}
    assert redone(lambda: edit(study, "burned = 300", "burned = 200")) == set()
    assert redone(lambda: edit(study, "simulated = true", "simulated = true\nseed = 1")) == set()
    more = FIRES | {"new": (X + 6000, Y - 1700, 200, "2019-07-01")}
    assert {fire for fire, _ in redone(lambda: simulated.write_fires(study.parent, more))} == {"new"}
    assert redone(lambda: simulated.write_fires(study.parent, FIRES)) == set()
    assert set(pixels(out)["fire"]) == set(FIRES)


def test_overlapping_fires_of_one_year_read_shared_ground_once(study, out, monkeypatch):
    fires = {"a": (X, Y, 500, "2022-07-01"), "b": (X + 1300, Y, 500, "2022-08-20")}
    simulated.write_fires(study.parent, fires)
    windows, read = [], Raster.read

    def spy(self, found, asked):
        windows.extend(asked if "noise" in self.path else [])
        return read(self, found, asked)

    monkeypatch.setattr(Raster, "read", spy)
    result = sample(study, out)
    assert len(windows) == 4
    assert not any(a.overlap(b).size for n, a in enumerate(windows) for b in windows[:n])
    table = pixels(out)
    np.testing.assert_array_equal(table["place_east"], table["x"] - X)
    assert ec.open_cube(result.cubes["a"])["label"].sel(x=X + 1205, y=Y + 5) == Label.OTHER_FIRE


@pytest.mark.parametrize(
    ("date", "inside", "outside"),
    [
        ("2020-12-31", Label.BURNED, Label.CONTROL),
        ("2021-01-01", Label.REBURN, Label.OTHER_FIRE),
        ("2022-12-31", Label.BURNED, Label.OTHER_FIRE),
        ("2023-01-01", Label.BURNED, Label.CONTROL),
    ],
)
def test_another_fire_counts_from_the_descriptor_year_to_the_end_of_the_fire_year(
    study, out, date, inside, outside
):
    simulated.write_fires(study.parent, {"corner": FIRES["corner"], "other": (X + 700, Y, 400, date)})
    edit(study, "[labels]", 'names = ["corner"]\n[labels]')
    label = ec.open_cube(sample(study, out).cubes["corner"])["label"].sel(y=Y + 5)
    assert (label.sel(x=X + 405), label.sel(x=X + 905)) == (inside, outside)


def test_a_water_raster_keeps_both_classes_off_water(study, out):
    wet = np.broadcast_to(simulated.GROUND.y < Y, simulated.GROUND.shape[::-1]).T
    simulated.write_raster(study.parent / "water.tif", wet[None].astype(np.uint8), ["water"])
    edit(study, "[labels]", '[labels]\nwater = "water.tif"')
    sample(study, out)
    table = pixels(out)
    assert table["y"].min() > Y and table.groupby(["fire", "burned"]).size().tolist() == [900, 300] * 2
    label = ec.open_cube(out / "cubes/corner.zarr")["label"].sel(x=X + 5)
    assert (label.sel(y=Y + 305), label.sel(y=Y - 305)) == (Label.BURNED, Label.WATER)


@pytest.mark.parametrize(
    ("date", "outside"), [("2023-02-28", Label.OTHER_FIRE), ("2023-03-01", Label.CONTROL)]
)
def test_a_fire_within_60_days_supplies_no_controls_though_its_year_is_later(study, out, date, outside):
    fires = {"first": (X, Y, 600, "2022-12-30"), "second": (X + 1100, Y, 400, date)}
    simulated.write_fires(study.parent, fires)
    assert ec.open_cube(sample(study, out).cubes["first"])["label"].sel(x=X + 905, y=Y + 5) == outside


def test_bad_fires_are_named_and_the_others_finish(study, out):
    bad = {"thin": (X + 3000, Y, 25, "2022-07-01"), "far": (X + 90_000, Y, 500, "2022-07-01")}
    simulated.write_fires(study.parent, FIRES | bad)
    result = sample(study, out)
    causes = {problem.fire: problem.cause for problem in result.problems}
    assert result.too_small == ["thin"] and list(causes) == ["far"]
    assert "place.tif does not overlap" in causes["far"]
    assert set(pixels(out)["fire"]) == set(result.fires) == set(FIRES)
    simulated.write_fires(study.parent, bad)
    with pytest.raises(ec.InputError, match="too thin"):
        sample(study, out)


def test_a_fire_whose_read_fails_spares_the_one_that_shares_its_task(study, out, monkeypatch):
    read = Raster.read

    def fail_in_the_east(self, found, windows):
        if any(window.bounds[0] > X + 3000 for window in windows):
            raise ec.SourceError("https://example.org/a.tif?token=secret is down")
        return read(self, found, windows)

    monkeypatch.setattr(Raster, "read", fail_in_the_east)
    result = sample(study, out)
    assert [str(problem) for problem in result.problems] == [
        "east (build): https://example.org/a.tif is down"
    ]
    assert result.fires == ["corner"]
    with pytest.raises(OSError, match="incomplete"):
        ec.open_cube(out / "cubes/east.zarr")


def test_a_build_that_cannot_fit_the_disk_is_refused(study, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(1000))
    with pytest.raises(ec.InputError, match=r"need about .* MB .* 1.0 kB free"):
        sample(study, out)
    assert not (out / "cubes").exists()


def test_other_peoples_files_are_never_cleared(study, out):
    (out / "results").mkdir(parents=True)
    (out / "results/within.csv").write_text("mine")
    with pytest.raises(ec.InputError, match="already holds results"):
        sample(study, out)
    (out / "results").rename(out / "thesis")
    sample(study, out)
    (out / "cubes/corner.zarr/notes.txt").write_text("mine")
    edit(study, "margin_m = 900", "margin_m = 800")
    sample(study, out)
    assert (out / "thesis/within.csv").read_text() == (out / "cubes/corner.zarr/notes.txt").read_text()


def test_verify_finds_an_altered_shard_and_the_next_build_repairs_just_that(study, out):
    sample(study, out)
    assert ec.verify(out) == []
    shard = out / "cubes/corner.zarr/noise/c/0/1/1"
    whole = shard.read_bytes()
    shard.write_bytes(whole[:200] + b"x" + whole[201:])
    assert [(fault["file"], fault["fault"]) for fault in ec.verify(out)] == [("noise/c/0/1/1", "altered")]
    before = times(out)
    sample(study, out)
    assert shard.read_bytes() == whole
    assert [p for p, time in times(out).items() if "/c/0/" in p and before[p] != time] == [
        shard.relative_to(out).as_posix()
    ]
    assert ec.verify(out / "cubes/corner.zarr") == []
