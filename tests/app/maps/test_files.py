"""The files of a regional map, at full size."""

import json
import os
import subprocess
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from PIL import Image

from embercube.cube.maps.styles import LAYERS, rgba
from tests.support.maps import make, read
from tests.support.simulated_regions import GRID, LAKE, write_region

FULL_SIZE = True
SYSTEM_PYTHON = "/usr/bin/python3"
WEST, SOUTH, EAST, NORTH = GRID.bounds
ZONES = gpd.GeoDataFrame(
    {"name": ["=north", "south", "away"], "Rank": [7, 8, 9]},
    geometry=[
        shapely.Point(WEST + 9000, NORTH - 6000).buffer(5000),
        shapely.box(WEST + 20_000, SOUTH - 4000, EAST + 1000, SOUTH + 8000),
        shapely.box(EAST + 50_000, SOUTH, EAST + 51_000, NORTH),
    ],
    crs=GRID.crs,
)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    study = write_region(tmp_path_factory.mktemp("region"))
    return make(study, zones=ZONES, name="山火")


def test_every_layer_is_a_cog_on_the_finest_descriptors_grid_that_carries_the_statements(made):
    for name in LAYERS:
        with rasterio.open(f"{made.folder}/{name}.tif") as file:
            assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert (tuple(file.bounds), file.res) == (GRID.bounds, (100, 100))
            assert "not to be used" in file.tags()["STATEMENT"] and file.tags()["DATA"].startswith(
                "Simulated"
            )


def test_the_readme_lists_the_files_and_the_pictures_are_drawn(made):
    folder = Path(made.folder)
    text = (folder / "README.txt").read_text(encoding="utf-8")
    assert "their surroundings and the density of past fires" in " ".join(text.split())
    for file in ("score.tif", "drivers.csv", "responses.csv", "model.zip", "zones.gpkg"):
        assert file in text and (folder / file).exists()
    for name in ("preview", "drivers"):
        assert len(np.unique(np.asarray(Image.open(folder / f"{name}.png").convert("L")))) > 50
    json.loads((folder / "map.json").read_text(), parse_constant=pytest.fail)


def test_classes_are_fifths_of_the_land_that_a_descriptors_classes_leave_burnable(made):
    score, classes = read(made.folder, "score")[0], read(made.folder, "classes")[0]
    lake = read(Path(made.folder).parents[2], "cover")[0] == LAKE
    np.testing.assert_array_equal(read(made.folder, "non_burnable")[0], lake)
    np.testing.assert_array_equal(classes, ~lake * (1 + np.searchsorted(made.record["class_breaks"], score)))
    np.testing.assert_allclose(np.bincount(classes[~lake])[1:] / (~lake).sum(), 0.2, atol=1e-4)
    np.testing.assert_allclose(
        pd.read_csv(f"{made.folder}/classes.csv")["ha"].sum(), (~lake).sum(), rtol=2e-3
    )


def test_the_score_steps_no_more_across_tile_edges_than_elsewhere(made):
    score = read(made.folder, "score")[0]
    for axis, edge in ((0, -GRID.top % 1024), (1, -GRID.left % 1024)):
        steps = np.abs(np.diff(score, axis=axis)).mean(axis=1 - axis)
        assert steps[edge - 1] < 1.25 * np.delete(steps[edge - 4 : edge + 3], 3).mean()


def test_the_response_curve_rises_with_the_planted_driver(made):
    curves = pd.read_csv(f"{made.folder}/responses.csv").groupby("descriptor")["effect"]
    spans = curves.last() - curves.first()
    assert spans["dryness"] > 1 and spans["dryness"] > 2 * abs(spans["decoy"])
    assert curves.size()["cover"] == 3


def test_zones_match_the_layers_and_come_ranked_as_a_geopackage(made):
    (score, x, y), (classes, *_) = read(made.folder, "score"), read(made.folder, "classes")
    for zone, row in zip(ZONES.geometry[:2], made.zones.itertuples(), strict=False):
        inside = shapely.contains_xy(zone, x, y)
        land = inside & (classes > 0)
        assert row.mapped_ha == pytest.approx(inside.sum(), rel=2e-3)
        assert row.mean_score == pytest.approx(score[land].mean(), rel=1e-3)
        assert row.very_high_share == pytest.approx((classes[land] == 5).mean(), abs=1e-3)
    assert pd.read_csv(f"{made.folder}/zones.csv")["name"][0] == "'=north"
    ranked = gpd.read_file(f"{made.folder}/zones.gpkg")
    assert ranked["rank"].tolist()[:2] == [1, 2] and ranked["mean_score"][0] > ranked["mean_score"][1]
    assert (ranked["name"][2], ranked["zone_Rank"][2], ranked["mapped_ha"][2]) == ("away", 9, 0)
    np.testing.assert_allclose(ranked.to_crs(GRID.crs).area[2], ZONES.area[2], rtol=1e-6)


def test_qgis_opens_each_layer_with_its_style_and_draws_its_colours(made, tmp_path):
    found = "import importlib.util as u, sys; sys.exit(not u.find_spec('qgis'))"
    if not Path(SYSTEM_PYTHON).exists() or subprocess.run([SYSTEM_PYTHON, "-I", "-c", found]).returncode:
        pytest.skip("the system's Python has no QGIS")
    script = Path(__file__).parents[2] / "support/qgis_render.py"
    environment = {
        "QT_QPA_PLATFORM": "offscreen",
        "HOME": str(tmp_path),
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
    }
    done = subprocess.run(
        [SYSTEM_PYTHON, script, made.folder, tmp_path], env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    opened = json.loads(done.stdout)
    assert opened.pop("zones") == {"features": 3}
    for name, style in LAYERS.items():
        assert opened[name] == {
            "crs": GRID.crs,
            "renderer": "paletted" if style.codes else "singlebandpseudocolor",
        }
        drawn, values = (
            np.asarray(Image.open(tmp_path / f"{name}.png").convert("RGBA")),
            read(made.folder, name)[0],
        )
        for code, (_, colour) in style.codes.items():
            assert (drawn[values == code] == rgba(colour))[:, 0 if rgba(colour)[3] else 3 :].all()
        if style.ramp:
            for extreme, colour in ((np.nanargmin, style.ramp[0]), (np.nanargmax, style.ramp[-1])):
                np.testing.assert_allclose(drawn.reshape(-1, 4)[extreme(values)], rgba(colour), atol=3)
