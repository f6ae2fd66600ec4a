import json
import logging
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import rioxarray
import shapely
import tomli_w
import xarray as xr
from sklearn.linear_model import LinearRegression
from typer.testing import CliRunner

import embercube as ec
from embercube.cli import application
from embercube.cluster.runner import InlineRunner
from embercube.cube.years import parse_years, years_text
from tests.support import area_study, query_cubes, raster_study
from tests.support.area_study import BOX, CRS, READS, Coded, X, Y, build, study, values_at


@pytest.fixture(autouse=True)
def plain_logger(monkeypatch):
    """Undo what a command, in this test or an earlier one, does to the logger."""
    monkeypatch.setattr(logging.getLogger("embercube"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("embercube"), "propagate", True)


def assert_right(path, years, yearly=("climate",), static=("site",)):
    """Check the values through `open_cube`, and through plain xarray."""
    ours = ec.open_cube(path, chunks=None)
    for cube in (ours, xr.open_zarr(path, chunks=None).sel(x=ours["x"], y=ours["y"])):
        x, y = cube["x"].to_numpy(), cube["y"].to_numpy()[:, None]
        assert list(cube.get("year", xr.DataArray([])).to_numpy()) == years
        for name in yearly:
            assert cube[name].dims == ("year", f"{name}_band", "y", "x")
            expected = [values_at(x, y, year) * (1 if year >= 2015 else np.nan) for year in years]
            np.testing.assert_array_equal(cube[name], expected)
        for name in static:
            np.testing.assert_array_equal(cube[name], values_at(x, y, None), strict=True)
    assert ec.verify(path) == []


def test_yearly_descriptors_have_a_year_axis_and_static_ones_are_read_once(tmp_path):
    path = build(tmp_path, "2019-2020")
    assert path == str(tmp_path / "areas/land.zarr") and dict(READS) == {2019: 4, 2020: 4, None: 4}
    assert_right(path, [2019, 2020])
    cube = ec.open_cube(path)
    assert cube.rio.bounds() == BOX and cube.rio.crs.to_epsg() == 3035 and cube["inside"].all()
    assert cube["climate"].chunks == ((1, 1), (3,), (30,), (70,))
    assert cube.attrs["data"] == "simulated" and cube.attrs["embercube_format"] == 2


def test_only_a_new_year_is_read_and_a_dropped_one_is_kept_until_clean(tmp_path, caplog):
    build(tmp_path, [2019, 2020])
    for years, read in [
        ([2019, 2020], []),
        ([2019, 2020, 2021], [2021]),
        ([2017, 2019, 2020, 2021], [2017]),
        ([2020], []),
        ([2019, 2021], []),
    ]:
        assert_right(build(tmp_path, years), years)
        assert list(READS) == read
    assert "no longer has 2017,2019,2021" in caplog.text
    assert [entry["what"] for entry in ec.clean(tmp_path, yes=True)] == ["layer of the area land"] * 2
    fresh = build(tmp_path / "fresh", [2019, 2021])
    files = [
        {file.relative_to(cube): file.read_bytes() for file in cube.rglob("*") if file.is_file()}
        for cube in (tmp_path / "areas/land.zarr", Path(fresh))
    ]
    assert files[0] == files[1]


def test_a_failed_build_leaves_the_old_cube_and_resumes(tmp_path, monkeypatch):
    path = build(tmp_path, 2020)
    monkeypatch.setattr(area_study, "FAILING", {2018})
    with pytest.raises(OSError, match="land: the service is down"):
        build(tmp_path, [2018, 2020])
    assert_right(path, [2020])
    assert ec.clean(tmp_path) == []
    monkeypatch.undo()
    assert_right(build(tmp_path, [2018, 2020]), [2018, 2020])
    assert dict(READS) == {2018: 3}


def test_verify_marks_a_years_tile_and_the_next_build_redoes_it_alone(tmp_path):
    path = build(tmp_path, [2019, 2020])
    Path(path, "climate/c/1/0/1/1").write_bytes(b"lost")
    assert [(f["file"], f["fault"]) for f in ec.verify(tmp_path)] == [("climate/c/1/0/1/1", "truncated")]
    with pytest.raises(OSError, match="damaged"):
        ec.open_cube(path)["climate"].sel(year=2020).load()
    assert_right(build(tmp_path, [2019, 2020]), [2019, 2020])
    assert dict(READS) == {2020: 1}


def test_a_descriptor_may_turn_from_static_to_yearly_and_back(tmp_path):
    static, yearly = {"a": Coded(by_year=False)}, {"a": Coded()}
    assert_right(build(tmp_path, None, descriptors=static), [], yearly=[], static=["a"])
    assert_right(build(tmp_path, [2019, 2020], descriptors=yearly), [2019, 2020], yearly=["a"], static=[])
    assert_right(build(tmp_path, None, descriptors=static), [], yearly=[], static=["a"])
    assert not READS


def test_a_year_before_the_first_edition_is_missing_and_said_to_be(tmp_path, caplog):
    assert_right(build(tmp_path, "2013-2015"), [2013, 2014, 2015])
    assert "climate has no edition for 2013-2014" in caplog.text


def test_the_default_grid_is_the_finest_descriptors_in_the_middle_zone(tmp_path):
    disc = shapely.Point(X, Y).buffer(1500)
    gpd.GeoSeries([disc], crs=CRS).to_file(file := tmp_path / "my park.gpkg")
    path = build(tmp_path / "out", 2020, file, name=None, crs=None)
    cube = ec.open_cube(path)
    assert path.endswith("areas/my_park.zarr") and cube.rio.resolution() == (100, -100)
    [outline] = gpd.GeoSeries([disc], crs=CRS).to_crs(32631)
    assert cube.rio.crs.to_epsg() == 32631
    np.testing.assert_array_equal(cube["inside"], shapely.contains_xy(outline, *np.meshgrid(cube.x, cube.y)))
    gpd.GeoSeries([disc.buffer(500)], crs=CRS).to_file(file)
    with pytest.raises(ec.InputError, match="another area"):
        build(tmp_path / "out", 2020, file, name=None, crs=None)


@pytest.mark.parametrize(("crs", "pixel"), [("ESRI:102013", 27.3), ("+proj=laea +lat_0=42 +lon_0=2", 1000)])
def test_any_crs_in_metres_and_any_pixel_size(tmp_path, crs, pixel):
    path = build(tmp_path, 2020, "2,41.5,2.05,41.55", crs=crs, resolution_m=pixel)
    cube = ec.open_cube(path)
    assert cube.rio.crs == xr.open_zarr(path).rio.crs == crs and cube.rio.resolution()[0] == pytest.approx(
        pixel
    )
    [row] = ec.query(path, (2.02, 41.52)).to_dict("records")
    [point] = gpd.GeoSeries([shapely.Point(2.02, 41.52)], crs=4326).to_crs(crs)
    assert max(abs(row["x"] - point.x), abs(row["y"] - point.y)) <= pixel / 2
    assert row["site_east"] == np.float32(row["x"] - X) == cube["site"][0].sel(x=point.x, method="nearest")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"years": None}, "climate differs by year"),
        ({"years": "2024-2019"}, "rising range"),
        ({"years": "19"}, "no year"),
        ({"resolution_m": 5}, "from 10"),
        ({"resolution_m": float("nan")}, "from 10"),
        ({"area": (2, 41, 3, 42), "crs": 4326}, "not a projected CRS in metres"),
        ({"area": (2, 41, 3, 42), "crs": 2229}, "not a projected CRS in metres"),
        ({"area": (-10, 35, 30, 60), "resolution_m": 10}, "too large"),
        ({"area": (-10, 35, 30, 60), "crs": None}, "Name a crs"),
        ({"descriptors": {"year": Coded()}}, "Rename"),
        ({"years": 2010, "descriptors": {"a": Coded()}}, "No descriptor has data for 2010"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(ec.InputError, match=message):
        build(tmp_path / "out", **{"years": 2020} | options)
    assert not (tmp_path / "out").exists()


def test_someone_elses_folder_is_not_replaced_and_fires_are_asked_for_where_needed(tmp_path):
    build(tmp_path, 2020)
    (tmp_path / "areas/mine.zarr").mkdir()
    (tmp_path / "areas/mine.zarr/notes.txt").write_text("mine")
    with pytest.raises(ec.InputError, match="did not write"):
        build(tmp_path, 2020, name="mine")
    with pytest.raises(ec.InputError, match=r"no fires.*--area"):
        ec.run(study(), tmp_path)


@pytest.mark.parametrize(
    "given", ["2019-2021,2024", "2024; 2019 – 2021", ["2019..2021", 2024], np.r_[2019:2022, 2024]]
)
def test_years_as_users_write_them(given):
    assert years_text(parse_years(given)) == "2019-2021,2024"


def test_an_estimator_scores_one_year_of_an_area(tmp_path):
    path, rows = build(tmp_path, [2019, 2020]), np.random.default_rng(0).normal(size=(20, 3))
    model = LinearRegression().fit(rows, rows[:, 0] + rows[:, 2])
    scores = ec.map_cube(path, model, "climate", year=2020)
    np.testing.assert_allclose(scores.isel(y=0), scores["x"] - X + 2020, atol=0.01)
    with pytest.raises(ec.InputError, match="Give a `year`"):
        ec.map_cube(path, model, "climate")


def test_plan_counts_only_what_is_not_built_and_writes_nothing(tmp_path):
    options = {"name": "land", "crs": CRS}
    first = ec.plan_area(study(), BOX, [2019], tmp_path / "out", **options)
    assert (first["pixels"], first["download_bytes"], first["resolution_m"]) == (2100, 4200, 100)
    assert not (tmp_path / "out").exists()
    build(tmp_path / "out", 2019)
    later = ec.plan_area(study(), BOX, [2018, 2019], tmp_path / "out", **options)
    assert [(row["year"], row["built"]) for row in later["layers"]] == [
        (2018, False),
        (2019, True),
        (None, True),
    ]
    assert later["download_bytes"] == 2100


def test_overlapping_fires_of_different_years_share_a_static_descriptors_reads(tmp_path):
    place = query_cubes.X - 5000, query_cubes.Y + 5000
    fires = query_cubes.study(tmp_path, {"a": (*place, "2019-07-01"), "b": (*place, "2022-07-01")})
    READS.clear()
    result = ec.build(fires | study(), tmp_path / "out", runner=InlineRunner())
    assert dict(READS) == {2018: 1, 2021: 1, None: 1}
    np.testing.assert_array_equal(*(ec.open_cube(cube)["site"] for cube in result.cubes.values()))


def test_the_commands_on_real_layers_agree_with_rioxarray(shared_data, tmp_path, monkeypatch):
    monkeypatch.setattr("embercube.steps.area_cube.new_runner", lambda *_, **__: InlineRunner())
    folder, out = shared_data / "catalonia", str(tmp_path)

    def command(*words):
        result = CliRunner().invoke(application(), list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0
        return result.output

    files = {"cover": folder / "cover2010_100m.tif", "slope": folder / "slope_100m.tif"}
    tables = {
        name: {"source": "raster", "path": str(file), "categorical": name == "cover"}
        for name, file in files.items()
    }
    (tmp_path / "study.toml").write_text(tomli_w.dumps({"descriptors": tables}))
    area = [tmp_path / "study.toml", "--area", "1.5,41.5,1.9,41.8", "--name", "bages", "-o", out]
    assert "pixels of 100 m in EPSG:32631" in command("plan", *area)
    assert "areas/bages.zarr" in command("build", *area)
    assert "bages" in command("info", out) and "matches" in command("verify", out)
    assert json.loads(command("plan", *area, "--json"))["needed_bytes"] == 0
    cube = ec.open_cube(tmp_path / "areas/bages.zarr")
    for name, file in files.items():
        with rioxarray.open_rasterio(file, masked=True) as source:
            np.testing.assert_allclose(cube[name], source.rio.reproject_match(cube[name]), atol=1e-4)


def test_a_later_run_on_fires_still_guards_the_inputs_of_an_areas_cube(tmp_path):
    fires = raster_study.write_study(tmp_path, {"east": raster_study.FIRES["east"]})
    own = shutil.copy(tmp_path / "noise.tif", tmp_path / "own.tif")
    options = {"out": tmp_path / "out", "runner": InlineRunner()}
    ground = {"descriptors": {"own": {"source": "raster", "path": str(own)}}}
    ec.build_area(ground, tmp_path / "fires.gpkg", **options)
    ec.build(fires, **options)
    with pytest.raises(ec.InputError, match="is an input of the study"):
        ec.clip(tmp_path / "out", tmp_path / "fires.gpkg", to=own)
