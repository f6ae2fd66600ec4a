import re
import shutil
from pathlib import Path

import duckdb
import numpy as np
import odc.stac
import pandas as pd
import pystac
import pytest
import rasterio

import embercube as ec
from embercube.cluster.runner import InlineRunner
from tests.support.raster_study import FIRES, edit, pixels, times, write_fires, write_study

PAGE = (Path(__file__).parents[3] / "docs/queries.md").read_text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogue")
    assert not ec.map(write_study(folder), folder / "out", runner=InlineRunner()).problems
    return folder


def test_a_moved_catalogue_validates_offline_and_its_assets_load(folder, tmp_path):
    out = shutil.copytree(folder / "out", tmp_path / "moved")
    catalog = pystac.Catalog.from_file(out / "stac/catalog.json")
    assert catalog.validate_all() == 4 and "Simulated" in catalog.description
    items = {item.id: item for item in catalog.get_items(recursive=True)}
    for name in FIRES:
        loaded = odc.stac.load([items[f"{name}-map"]])["score"].squeeze("time")
        with rasterio.open(out / f"maps/{name}.tif") as file:
            assert loaded.odc.geobox.transform == file.transform
            np.testing.assert_array_equal(loaded, file.read(1))
        href = items[f"{name}-cube"].assets["cube"].get_absolute_href()
        assert href.startswith(str(out)) and ec.open_cube(href).attrs["fire"] == name
        west, south, east, north = items[f"{name}-cube"].bbox
        own = pixels(out).query("fire == @name")
        assert own["lon"].between(west, east).all() and own["lat"].between(south, north).all()


def test_a_rerun_rewrites_nothing_and_dropped_fires_and_stale_maps_leave(folder):
    out = shutil.copytree(folder / "out", folder / "again")

    def after(step):
        step(folder / "study.toml", out, runner=InlineRunner())
        return times(out / "stac")

    assert times(out / "stac") == after(ec.build)
    write_fires(folder, {"corner": FIRES["corner"]})
    assert {Path(path).stem for path in after(ec.build)} == {"catalog", "corner-cube", "corner-map"}
    edit(folder / "study.toml", "margin_m = 900", "margin_m = 800")
    for _ in range(2):
        assert {Path(path).stem for path in after(ec.build)} == {"catalog", "corner-cube"}
    assert "maps/corner-map.json" in after(ec.map)


def test_the_documented_duckdb_query_runs(folder, monkeypatch):
    monkeypatch.chdir(folder / "out")
    [sql] = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
    found = duckdb.sql(sql).df().set_index(["fire", "descriptor"])
    within = pd.read_parquet("results/within.parquet").groupby(["fire", "descriptor"])["auc"].mean()
    np.testing.assert_allclose(found["auc"][within.index], within)
    assert dict(found["burned"].groupby("fire").first()) == dict(pixels(".").groupby("fire")["burned"].sum())
