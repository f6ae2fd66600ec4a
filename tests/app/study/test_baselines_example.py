"""examples/baselines.toml runs against simulated stand-ins for its services, on loopback."""

import tomllib
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xarray as xr
from affine import Affine

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.sources.terrain import tile_key
from embercube.study.file import load_study
from tests.support.coded_layers import EAST, NORTH, coordinates, square, stac_item, write_tiff
from tests.support.servers.files import TOKEN_PATH, FileServer
from tests.support.servers.stac import stac_api

EXAMPLE = Path(__file__).parents[3] / "examples" / "baselines.toml"
GROUND = square(2000)
SCAR = shapely.box(EAST + 700, NORTH + 700, EAST + 1300, NORTH + 1300)


def write_items(folder, base):
    """Only the year before the fire has ascending passes near 1, and the classes 2 and 11."""
    rng, items = np.random.default_rng(0), []
    for day, orbit, level in [
        *((f"2021-0{month}-01", "ascending", 1) for month in (3, 6, 9)),
        ("2021-06-01", "descending", 50),
        ("2022-08-01", "ascending", 50),
    ]:
        assets = {name: rng.normal(level, 0.1, (1, *GROUND.shape)).astype("float32") for name in ("vv", "vh")}
        band, orbit_state = {"nodata": -32768}, {"sat:orbit_state": orbit}
        time = f"{day}T16:00:00Z"
        items.append(
            stac_item(folder, day + orbit, "sentinel-1-rtc", GROUND, assets, time, base, band, **orbit_state)
        )
    for year, classes in ((2020, [5]), (2021, [2, 11]), (2022, [8])):
        assets = {"data": rng.choice(classes, (1, *GROUND.shape)).astype("uint8")}
        period = f"{year}-01-01T00:00:00Z", f"{year + 1}-01-01T00:00:00Z"
        items.append(stac_item(folder, f"34S-{year}", "io-lulc-annual-v02", GROUND, assets, period, base))
    return items


def write_climate(folder):
    lat, lon = np.arange(39, 38, -1 / 24) - 1 / 48, np.arange(22, 23, 1 / 24) + 1 / 48
    deficit = np.arange(12.0)[:, None, None] + np.zeros((24, 24))
    coords = {"time": pd.date_range("2021", periods=12, freq="MS"), "lat": lat, "lon": lon}
    packing = {"def": {"dtype": "int16", "scale_factor": 0.1, "_FillValue": -32768, "zlib": True}}
    xr.Dataset({"def": (("time", "lat", "lon"), deficit)}, coords).to_netcdf(
        folder / "TerraClimate_def_2021.nc", engine="h5netcdf", encoding=packing
    )
    rain, degree = np.full((1, 120, 120), 6000, "uint16"), Affine(1 / 120, 0, 22, 0, -1 / 120, 39)
    write_tiff(folder / "CHELSA_bio12_1981-2010_V.2.1.tif", rain, degree, 4326, tags={"scales": [0.1]})


def test_the_example_builds_each_baseline_from_the_year_before_the_fire(tmp_path):
    assert load_study(EXAMPLE).descriptors["tessera"].embedding
    study = tomllib.loads(EXAMPLE.read_text())
    tables = study["descriptors"]
    del tables["tessera"]
    study["fires"] = [{"path": str(tmp_path / "fires.gpkg")}]
    study["labels"] = {"margin_m": 600, "exclusion_m": 100, "block_m": 200, "water": False}
    gpd.GeoDataFrame({"name": ["made-up"], "date": ["2022-07-15"]}, geometry=[SCAR], crs=32634).to_file(
        tmp_path / "fires.gpkg"
    )
    write_climate(tmp_path)
    write_tiff(tmp_path / tile_key("N38", "E022"), coordinates(GROUND)[:1] / 10, GROUND.transform)
    with (
        FileServer(tmp_path) as public,
        FileServer(tmp_path, token_seconds=600) as storage,
        stac_api(write_items(tmp_path, f"{storage.url}/"), tmp_path) as api,
    ):
        tables["terrain"]["root"] = public.url
        for name in ("radar", "cover"):
            tables[name] |= {"catalog": api.url, "token_url": storage.url + TOKEN_PATH}
        for name in ("drought", "rainfall"):
            tables[name]["path"] = f"{public.url}/{tables[name]['path'].rpartition('/')[2]}"
        result = ec.run(study, tmp_path / "out", only="within", runner=InlineRunner())
    assert not result.problems
    cube = ec.open_cube(result.cubes["made-up"])
    assert list(cube.radar_band) == ["vv_median", "vv_std", "vh_median", "vh_std"]
    np.testing.assert_allclose(cube.radar.mean(["y", "x"]), [1, 0.072] * 2, atol=0.005)
    assert set(np.unique(cube.cover)) == {2, 11}
    np.testing.assert_allclose(cube.drought.mean(["y", "x"]), [66, 11], rtol=1e-4)
    np.testing.assert_allclose(cube.rainfall, 600, rtol=1e-6)
    np.testing.assert_allclose(cube.terrain[1], np.degrees(np.arctan(0.1)), atol=0.01)
    report = (tmp_path / "out/report.html").read_text()
    assert "Impact Observatory" in report and "secret" not in report
