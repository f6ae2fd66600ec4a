import zipfile

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr

from embercube.cube.errors import InputError, SourceError
from embercube.cube.grid import Window
from embercube.cube.sources.raster import Raster, selection
from embercube.cube.sources.versions import begin_run
from tests.support.servers.files import FileServer
from tests.support.stand_ins import around, lon_lat, read

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
WINDOW = Window.around(32634, (620_000, 4_270_000, 620_300, 4_270_200))
TIMES = pd.date_range("2020-01-01", periods=48, freq="MS")
SERIES = np.random.default_rng(0).uniform(1, 2, (len(TIMES), *WINDOW.shape)).astype("float32")
SERIES[SERIES > 1.9] = np.nan


def dataset(values=SERIES, dims=("time", "y", "x"), attrs=(), **coords):
    coords = {"y": WINDOW.y, "x": WINDOW.x, **({"time": TIMES} if "time" in dims else {}), **coords}
    mapping = ((), 0, pyproj.CRS(32634).to_cf())
    return xr.Dataset({"v": (dims, values, {"grid_mapping": "utm", **dict(attrs)}), "utm": mapping}, coords)


def save(data, path, kind="nc4", **options):
    if kind.startswith("zarr"):
        data.to_zarr(path := path.with_suffix(".zarr"), zarr_format=int(kind[-1]), mode="w", **options)
    else:
        data.to_netcdf(
            path := path.with_suffix(".nc"), engine={"nc3": "scipy", "nc4": "h5netcdf"}[kind], **options
        )
    return path


def zipped(path):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for file in path.rglob("*") if path.is_dir() else [path]:
            archive.write(file, file.relative_to(path.parent))
    return path.with_suffix(".zip")


def load(path, window=WINDOW, year=2022, **settings):
    begin_run()
    found, arrays, _ = read(Raster(source="raster", path=str(path), **settings), window, year)
    return dict(zip(found.layer.bands, found.layer.decode(arrays), strict=True))


@pytest.mark.parametrize("kind", ["nc3", "nc4", "zarr2", "zarr3"])
def test_every_container_gives_xarrays_mean_of_the_year(tmp_path, kind):
    data = dataset().transpose("x", "time", "y").isel(y=slice(None, None, -1))
    expected = dataset().v.sel(time="2022").mean("time")
    paths = [path := save(data, tmp_path / "a", kind), zipped(path)]
    with FileServer(tmp_path, token_seconds=600) as server:
        paths += [f"{server.url}/{path.name}?{server.issue_token()['token']}" for path in paths]
        for path in paths:
            np.testing.assert_allclose(load(path)["v_mean"], expected, rtol=1e-6)
            assert Raster(source="raster", path=str(path)).yearly


@pytest.mark.parametrize("most", [8_000_000, 2000])
def test_reductions_and_months_match_xarray(tmp_path, monkeypatch, most):
    monkeypatch.setattr(selection, "MOST_VALUES", most)
    path, summer = save(dataset(), tmp_path / "a", "nc3"), dataset().v.sel(time=slice("2022-05", "2022-09"))
    for names in (["mean", "min", "max", "sum", "std"], ["median"]):
        bands = load(path, reduce=names, months=[5, 6, 7, 8, 9])
        for name in names:
            np.testing.assert_allclose(bands[f"v_{name}"], getattr(summer, name)("time"), rtol=1e-4)


YEARS = [2020, 2021, 2022, 2023]
DAYS = np.arange(4) * 365.0


@pytest.mark.parametrize(
    ("dim", "coords"),
    [
        ("year", {"year": YEARS}),
        ("band", {"band": YEARS}),
        ("Z1", {"Z1": [f"{year}-07-01" for year in YEARS]}),
        (
            "time",
            {"time": ("time", [year * 10_000 + 701.5 for year in YEARS], {"units": "day as %Y%m%d.%f"})},
        ),
        ("time", {"time": ("time", [6, 18, 30, 42], {"units": "months since 2020-01-01"})}),
        (
            "time",
            {
                "time": (
                    "time",
                    np.arange(4) * 360 + 359,
                    {"units": "days since 2020-1-1", "calendar": "360_day"},
                )
            },
        ),
        ("obs", {"valid_time": ("obs", pd.to_datetime([f"{year}-12-31 23:00" for year in YEARS]))}),
        (
            "time",  # Stamped on the first instant after each year.
            {
                "time": (
                    "time",
                    DAYS + 365,
                    {"units": "days since 2020-1-1", "calendar": "noleap", "bounds": "ends"},
                ),
                "ends": (("time", "two"), np.stack([DAYS, DAYS + 365], 1)),
            },
        ),
    ],
)
def test_a_time_axis_is_known_however_it_is_written(tmp_path, dim, coords):
    path = save(dataset(SERIES[:4], (dim, "y", "x"), **coords), tmp_path / "a", "nc3")
    np.testing.assert_array_equal(load(path)["v_mean"], SERIES[2])


def test_no_other_year_stands_in_unless_as_of_names_an_earlier_one(tmp_path):
    path = save(dataset(), tmp_path / "a", "nc3")
    with pytest.raises(InputError, match=r"no step in 2019.*it has 2020, 2021, 2022, 2023"):
        load(path, year=2019)
    with pytest.raises(InputError, match="later than the descriptor year"):
        load(path, as_of=2023)
    np.testing.assert_array_equal(load(path, as_of=2020)["v_mean"], load(path, year=2020)["v_mean"])
    assert not Raster(source="raster", path=str(path), as_of=2020).yearly
    with pytest.raises(InputError, match="no step in 2022"):
        load(save(dataset().isel(time=40), tmp_path / "one", "nc3"))
    with pytest.raises(InputError, match="have no dates"):
        load(save(dataset().drop_vars("time"), tmp_path / "undated", "nc3"))


def test_files_that_split_a_series_by_time_and_variable_are_joined(tmp_path):
    for name in ("v", "w"):
        for start in (0, 20, 30):
            save(
                dataset().rename(v=name).isel(time=slice(start, start + 20)),
                tmp_path / f"{name}{start}",
                "nc3",
            )
    bands = load(tmp_path / "*.nc")
    np.testing.assert_allclose(
        [bands["v_mean"], bands["w_mean"]], [np.nanmean(SERIES[24:36], 0)] * 2, rtol=1e-6
    )


def test_other_dimensions_become_bands(tmp_path):
    values = SERIES[:6].reshape(2, 3, 1, *WINDOW.shape)
    data = dataset(
        values, ("depth", "kind", "one", "y", "x"), {"units": "%"}, depth=[5, 15], kind=list("abc")
    )
    path = save(data.transpose("y", "kind", "x", ...), tmp_path / "a")
    bands = load(path, bands=["c_15", "B_5"])
    np.testing.assert_array_equal(bands["c_15"], np.where(np.isnan(SERIES[1]), np.nan, SERIES[5]))
    source = Raster(source="raster", path=str(path))
    assert not source.yearly and read(source, WINDOW)[0].layer.units == ("%",) * 6


@pytest.mark.parametrize(
    ("dtype", "attrs", "stored"),
    [
        ("int16", {"_FillValue": 5}, 5),
        ("int16", {"missing_value": np.array([6, 5], "int16"), "_FillValue": 7}, 5),
        ("float32", {"missing_value": -99.9}, -99.9),
        ("float32", {"missing_value": "-1"}, -1),
        ("int16", {"valid_range": np.array([10, 200], "int16")}, 201),
        ("int16", {"valid_min": np.int16(10)}, 9),
        ("int16", {"valid_max": 60.0, "scale_factor": 0.5}, 121),
        ("int8", {"_Unsigned": "true", "_FillValue": np.int8(-1)}, -1),
        ("float32", {"nodata": 0}, 0),
        ("float32", {}, 9.969209968386869e36),
        ("float32", {}, -9999),
        ("int16", {"scale_factor": 0.5}, -32767),
        ("int32", {}, -2147483647),
    ],
)
def test_every_mark_of_a_missing_value_is_honoured(tmp_path, dtype, attrs, stored):
    values = np.full(WINDOW.shape, 100, dtype)
    values[3, 4] = stored
    data = dataset(values, ("y", "x"), attrs)
    path = save(
        data, tmp_path / "a", "nc3", encoding={} if "_FillValue" in attrs else {"v": {"_FillValue": None}}
    )
    expected = np.where(values == 100, 100 * attrs.get("scale_factor", 1), np.nan)
    np.testing.assert_array_equal(load(path)["v"], expected)


def test_a_zarr_fill_value_is_missing_but_not_the_default_zero(tmp_path):
    values = np.resize(np.array([0, 1, 255], "uint8"), WINDOW.shape)
    plain = save(dataset(values, ("y", "x")), tmp_path / "a", "zarr3")
    np.testing.assert_array_equal(load(plain, categorical=True)["class"], values)
    filled = save(dataset(values, ("y", "x")), tmp_path / "b", "zarr3", encoding={"v": {"fill_value": 255}})
    np.testing.assert_array_equal(load(filled / "v")["v"], np.where(values == 255, np.nan, values))


@pytest.mark.parametrize("longitudes", [np.arange(-180, 180), np.arange(360), np.r_[180:360, 0:180]])
def test_plain_degrees_are_placed_on_either_side_of_greenwich(tmp_path, longitudes):
    lon, lat = longitudes.astype("float32"), np.arange(30, 50, dtype="float32")
    values = ((lon + 180) % 360 - 180)[:, None] + 10 * lat
    coords = {"i": ("i", lon, {"units": "degrees_east"}), "Latitude": lat}
    path = save(xr.Dataset({"v": (("i", "Latitude"), values)}, coords), tmp_path / "a", "nc3")
    window = Window.around(32631, around(-0.3, 40, 32631).bounds, 90_000, 1000)
    east, north = lon_lat(window)
    np.testing.assert_allclose(load(path, window)["v"], east + 10 * north, atol=1e-3)


def test_kilometres_and_a_missing_crs(tmp_path):
    axes = {name: (name, getattr(WINDOW, name) / 1000, {"units": "km"}) for name in "yx"}
    path = save(dataset(SERIES[0], ("y", "x"), **axes).drop_vars("utm"), tmp_path / "a", "nc3")
    with pytest.raises(InputError, match=r"has no CRS.*`crs = "):
        load(path)
    np.testing.assert_allclose(load(path, crs="EPSG:32634")["v"], SERIES[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda data: data, {"variable": "w"}, "has no 'w' on a grid"),
        (lambda data: data, {"crs": 3035}, "but .* states WGS 84 / UTM zone 34N"),
        (lambda data: data.isel(x=[0, 1, 5]), {}, "x of .* not two or more evenly spaced"),
        (lambda data: data.isel(time=0, drop=True), {"reduce": "min"}, "no time axis"),
        (lambda data: data.drop_vars("x"), {}, "no variable on a grid"),
    ],
)
def test_bad_input_is_explained(tmp_path, change, settings, message):
    with pytest.raises(InputError, match=message):
        load(save(change(dataset()), tmp_path / "a", "nc3"), **settings)


@pytest.mark.parametrize("kind", ["zarr2", "zarr3"])
def test_a_served_store_needs_no_listing_and_a_failed_chunk_is_no_hole(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("EMBERCUBE_RETRIES", "0")
    save(dataset(), tmp_path / "a", kind, consolidated=False)
    with FileServer(tmp_path) as server:
        with pytest.raises(InputError, match="Name one with `variable`"):
            load(f"{server.url}/a.zarr")
        source = Raster(source="raster", path=f"{server.url}/a.zarr", variable="v")
        found, arrays, _ = read(source, WINDOW)
        np.testing.assert_allclose(arrays["values"][0], np.nanmean(SERIES[24:36], 0), rtol=1e-6)
        server.down = True
        with pytest.raises(SourceError):
            list(source.read(found, [WINDOW]))


def test_a_stores_version_follows_the_chunks_of_the_year(tmp_path):
    import zarr

    path = save(dataset(), tmp_path / "a", "zarr3", encoding={"v": {"chunks": (12, *WINDOW.shape)}})
    source = Raster(source="raster", path=str(path))
    before = [read(source, WINDOW, year)[0].inputs[0].version for year in (2021, 2022)]
    zarr.open_array(path / "v", mode="r+")[30] = 5
    after = [read(source, WINDOW, year)[0].inputs[0].version for year in (2021, 2022)]
    assert before[0] == after[0] and before[1] != after[1]
