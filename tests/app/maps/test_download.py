"""What a map fetches of a large area's yearly pixels, and what `plan` says of it."""

import json
import os

import geopandas as gpd
import numpy as np
import pytest
import shapely
from typer.testing import CliRunner

import embercube as ec
from embercube.cli import application
from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import Window
from embercube.cube.maps.clusters import draw_clusters, window_budget
from embercube.cube.sources.alphaearth import LAYER, AlphaEarth
from embercube.cube.sources.base import Found
from embercube.demo.tessera_files import quantise, write_tessera
from tests.support.servers.files import FileServer

GROUND = Window.around(32634, (500_000, 4_200_000, 506_400, 4_206_400))


def sent(server):
    return sum(server.bytes.values())


def test_a_backtest_fetches_under_a_fifth_of_the_embeddings_and_the_plan_foretells_it(tmp_path):
    rng = np.random.default_rng(0)
    patch = quantise(rng.standard_normal((128, 64, 64), np.float32))

    def paint(window, year):
        rows, columns = (np.arange(side) % 64 for side in window.shape)
        return {name: values.take(rows, -2).take(columns, -1) for name, values in patch.items()}

    store = write_tessera(tmp_path / "tessera", [(GROUND, year) for year in (2019, 2020)], paint, shard=1024)
    stored = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    middles = shapely.points(rng.uniform(GROUND.bounds[:2], GROUND.bounds[2:], (8, 2)))
    fires = gpd.GeoDataFrame(
        {"date": ["2020-07-01", "2021-07-01"] * 4}, geometry=shapely.buffer(middles, 200)
    )
    fires.set_crs(GROUND.crs).to_file(tmp_path / "fires.gpkg")
    gpd.GeoSeries([shapely.box(*GROUND.bounds)], crs=GROUND.crs).to_file(area := tmp_path / "area.gpkg")
    with FileServer(tmp_path / "tessera") as server:
        (study := tmp_path / "study.toml").write_text(
            '[[fires]]\npath = "fires.gpkg"\n[labels]\nwater = false\nmargin_m = 1500\n'
            f'[descriptors.tessera]\nsource = "tessera"\nroot = "{server.url}"\n'
        )
        words = ["plan", study, "--area", area, "--year", "2021", "--out", tmp_path / "out", "--json"]
        planned = json.loads(CliRunner().invoke(application(), list(map(os.fspath, words))).stdout)
        assert not (tmp_path / "out").exists() and sent(server) < 0.01 * stored
        result = ec.backtest(study, tmp_path / "tested", area=area, runner=InlineRunner())
        assert result["backtest_summary"]["fires"][0] == 4
        assert sent(server) < stored / 5
        before = sent(server)
        ec.map_area(study, area, 2021, tmp_path / "out", runner=InlineRunner())
        assert planned["download_bytes"] == pytest.approx(sent(server) - before, rel=0.1)


def test_the_windows_touch_at_most_a_fifth_of_large_source_blocks():
    area = shapely.box(400_000, 4_100_000, 500_000, 4_200_000)
    found = Found(LAYER, (), 2020, "", facts={"download_bytes": 1}, pixel_m=10)
    side, most = window_budget([(AlphaEarth(source="alphaearth"), found)], area.area, 10)
    for seed in range(20):
        pixels, _ = draw_clusters(area, 10, most, side, np.random.default_rng(seed))
        corners = pixels[:, None] // side * side + np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * (side - 1)
        assert len(np.unique((corners.reshape(-1, 2) + 333) // 1024, axis=0)) <= area.area / 10_240**2 / 5
