"""Outputs that release 0.2.0 wrote open whole and carry on. The archive is simulated and never changes.

It holds `full/` and `table/` with their studies, whose water mask crosses both scars. A third fire, which is
not studied, began three days after `west`, in the next year.
"""

import json
import os
import shutil
import zipfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
import xarray as xr
import zarr

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.sources.registry import source_class
from tests.support.maps import read, values_at
from tests.support.outputs import NORTH, WEST, differences, visible
from tests.support.raster_study import EPSG, pixels, times
from tests.support.servers.files import FileServer

WRITTEN_IN = "/tmp/FOLDER"
PORT = 28734
"""That of the table-only study's rasters, whose addresses are part of its keys."""


@pytest.fixture
def folder(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("output-format-1.zip")) as archive:
        archive.extractall(tmp_path)
    for file in (tmp_path / "full").rglob("*.json"):
        file.write_text(file.read_text().replace(WRITTEN_IN, str(tmp_path)))
    for file in tmp_path.glob("*.tif"):
        os.utime(file, ns=(10**18, 10**18))
    return tmp_path


@pytest.fixture
def reads(monkeypatch):
    """The names of the files whose pixels are read."""
    raster, names = source_class("raster"), set()
    read = raster.read
    monkeypatch.setattr(
        raster, "read", lambda self, *rest: names.add(Path(self.path).name) or read(self, *rest)
    )
    return names


def test_it_opens_and_answers_without_being_changed(folder):
    out, before = folder / "full", times(folder)
    assert [(fire["cube"], fire["burned"], fire["map"]) for fire in ec.info(out)["fires"]] == [
        ("complete", 80, True)
    ] * 2
    assert ec.query(out, points=[(WEST, NORTH)], crs=EPSG)["fire"].tolist() == ["west"]
    assert ec.verify(out) == [] and ec.clean(out) == []
    assert ec.load_model(out / "maps/area").score(pixels(out)).std() > 0
    assert times(folder) == before


def test_labels_and_results_are_redone_with_no_source_read_again(folder, reads):
    out, area = folder / "full", visible(folder / "full/maps/area")
    assert pixels(out).query("burned == 1")["y"].max() > NORTH + 40
    assert not ec.map(folder / "full.toml", out, runner=InlineRunner()).problems
    assert reads == set() and pixels(out)["y"].max() < NORTH + 40
    assert area.items() <= visible(out / "maps/area").items() and (out / "maps/area/OUTDATED.txt").exists()
    ec.map(folder / "full.toml", folder / "fresh", runner=InlineRunner())
    changed = differences(visible(out), visible(folder / "fresh"))
    assert [path for path in changed if not path.startswith(("maps/area/", "embercube.json", "cubes/"))] == []
    # The layers that were kept have another compressor, so the cubes are the same only once they are read.
    for cube in (folder / "fresh/cubes").iterdir():
        kept, fresh = (xr.open_zarr(path) for path in (out / "cubes" / cube.name, cube))
        kept.attrs["embercube"] = fresh.attrs["embercube"]  # It holds the shards' checksums.
        xr.testing.assert_identical(kept, fresh)
    assert ec.verify(out) == []


def test_a_layer_that_took_a_fill_for_a_value_is_read_again(folder, reads):
    zarr.open_array(folder / "full/cubes/west.zarr/local", mode="r+")[0, -5, -5] = -9999
    ec.build(folder / "full.toml", folder / "full", runner=InlineRunner())
    assert (
        reads - {"water.tif"} == {"local.tif"}
        and ec.open_cube(folder / "full/cubes/west.zarr")["local"].min() == 0
    )


@pytest.fixture
def served(folder):
    with FileServer(folder, port=PORT):
        yield


@pytest.mark.skipif(
    pyproj.proj_version_str != "9.5.1", reason="its key holds that PROJ's outlines to the last bit"
)
def test_a_table_only_sample_loses_its_masked_rows_and_no_descriptor_is_read(folder, served, reads):
    out = folder / "table"
    old = pixels(shutil.copytree(out, folder / "old"))
    assert not ec.sample(folder / "table.toml", out, runner=InlineRunner()).problems
    assert reads == {"water.tif"}
    on_next_fire = ((old["x"] - WEST - 220) ** 2 + (old["y"] - NORTH + 100) ** 2 < 60**2) & (
        old["burned"] == 0
    )
    assert on_next_fire.any()
    pd.testing.assert_frame_equal(
        pixels(out), old[(old["y"] < NORTH + 40) & ~on_next_fire].reset_index(drop=True)
    )
    before = times(out)
    ec.sample(folder / "table.toml", out, runner=InlineRunner())
    assert times(out) == before


def test_its_model_draws_a_map_with_its_fit_on_all_pixels(folder):
    old = folder / "full/maps/area"
    bounds = json.loads((old / "map.json").read_text())["bounds"]
    area = gpd.GeoSeries([shapely.box(*bounds)], crs=EPSG)
    year = json.loads((old / "map.json").read_text())["year"]
    new = ec.map_area(
        folder / "full.toml", area, year, folder / "new", model=old, runner=InlineRunner()
    ).folder
    scored = np.isfinite(read(old, "score")[0])
    for name in ("spread", "applicability"):
        np.testing.assert_allclose(
            read(new, name)[0][scored], read(old, name)[0][scored], rtol=0.01, atol=1e-4
        )
    rows = pixels(folder / "full")
    rows = rows[shapely.contains_xy(area[0], rows["x"], rows["y"])]
    found = values_at(f"{new}/score.tif", rows["x"], rows["y"])
    saved = json.loads(zipfile.ZipFile(old / "model.zip").read("model.json"))["members"][-1]
    expected = rows[saved["features"]] @ saved["weights"] + saved["intercept"] - saved["log_odds"]
    np.testing.assert_allclose(found, expected, atol=1e-4)
