"""The page of a small simulated area's map, whose fires and zones have awkward names."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import Window
from embercube.reporting import area_map, map_layers
from embercube.reporting.lattice import Lattice
from tests.support import pages
from tests.support.map_region import FIRES, frame, write_region
from tests.support.raster_study import EPSG, X, Y, times

SCRIPT, FORMULA = "</script><img src=x onerror=alert(1)>", '=HYPERLINK("x","y")'
HALVES = (
    shapely.box(X - 2400, Y - 2400, X + 1000, Y + 2400),
    shapely.box(X + 1000, Y - 2400, X + 4400, Y + 2400),
)
ZONES = frame(
    *HALVES, shapely.box(X + 50_000, Y, X + 51_000, Y + 900), code=[7, 8, 9], name=[SCRIPT, FORMULA, "away"]
)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    names = SCRIPT, *list(FIRES)[1:]
    return write_region(tmp_path_factory.mktemp("region"), dict(zip(names, FIRES.values(), strict=True)))


def make(study, out, **options):
    options = {"runner": InlineRunner(), "backtest": False, "zones": ZONES} | options
    return Path(ec.map_area(study, study.parent / "region.gpkg", 2023, out, **options).folder)


@pytest.fixture(scope="module")
def out(study):
    ec.run(study, study.parent / "out", only="describe", runner=InlineRunner())
    make(study, study.parent / "out")
    return study.parent / "out"


def test_the_report_leads_to_the_page_and_names_stay_text(browse, out):
    zones = pd.read_parquet(out / "maps/region-2023/zones.parquet").dropna(subset="rank").sort_values("rank")
    with browse(out) as page:
        page.click("#area-maps a")
        page.wait_for_selector("#summary .viewer[aria-busy=false]")
        assert "Untested on later fires" in page.locator("#record").inner_text()
        assert page.locator("#where li strong").all_text_contents() == zones["name"].tolist()
        saved = pages.check_table(page, page.locator("#zones .table"), "mean score")
        assert {row[1] for row in saved[1:]} == {SCRIPT, f"'{FORMULA}"}

        page.get_by_label("Past fires").check()
        box, view = pages.frame_box(page), pages.view(page)
        first_fire = np.array([2400 - 900, 2400 - 800]) / 10
        page.mouse.move(*box[:2] + (first_fire - view[:2]) / view[2:] * box[2:])
        values = pages.readout(page)[2]
        assert values["Past fires"].startswith(f"{SCRIPT} (2020") and values["Zones"].startswith(SCRIPT)
        assert not page.locator("img").count()


def test_the_place_of_the_highest_class_is_the_geotiffs(out):
    with rasterio.open(out / "maps/region-2023/classes.tif") as file:
        rows, columns = np.nonzero(file.read(1) == 5)
        ninths = np.bincount(3 * (3 * rows // file.height) + 3 * columns // file.width)
    part = [
        "north-west",
        "north",
        "north-east",
        "west",
        "centre",
        "east",
        "south-west",
        "south",
        "south-east",
    ][ninths.argmax()]
    assert f"{ninths.max() / len(rows):.0%} lies in the {part}" in (
        out / "maps/region-2023/index.html"
    ).read_text("utf-8")


def test_a_reduced_map_gives_true_values_and_paints_its_legend(browse, study, out, tmp_path, monkeypatch):
    shutil.copytree(out, tmp_path / "out")
    (tmp_path / "out/maps/region-2023/index.html").unlink()
    monkeypatch.setattr(area_map, "SIDE", 100)
    folder = make(study, tmp_path / "out")
    with rasterio.open(folder / "classes.tif") as file:
        classes, palette = file.read(1), file.colormap(1)
    with browse(folder, name="index.html") as page:
        assert "Each 70 m square shows one 10 m pixel" in page.locator(".resolution").inner_text()
        pages.check_area_values(page, folder)
        painted = page.locator("canvas").evaluate(
            "c => [...c.getContext('2d').getImageData(0, 30, 90, 1).data]"
        )
    assert painted == [value for code in classes[30 * 7 + 3, 3::7][:90] for value in palette[code]]


def test_the_page_is_redone_only_when_what_it_shows_changes(study, out, tmp_path):
    shutil.copytree(out, out := tmp_path / "out")
    before = times(out)
    folder = make(study, out)
    ec.run(study, out, only="describe", runner=InlineRunner())
    after = times(out)
    assert [path for path in after if path.endswith(".html") and after[path] != before[path]] == []

    make(study, out, zones=ZONES.assign(name=["sunset side", "sunrise side", "away"]))
    assert "sunrise side" in (folder / "index.html").read_text("utf-8")
    assert times(out)["maps/region-2023/score.tif"] == before["maps/region-2023/score.tif"]


def test_the_worst_map_fits_in_25_mb():
    rng, side = np.random.default_rng(0), area_map.SIDE
    noise = 30 * rng.standard_normal((side // 4, side), np.float32)
    scores = map_layers.score_layer("", "", noise, (0, 0), ())
    classes = map_layers.class_layer(
        "", "", rng.integers(7, size=noise.shape), dict.fromkeys(range(6), ("", ""))
    )
    lattice = Lattice.over(Window.around(EPSG, (0, 0, 1e6, 1e6)), side)
    shapes = shapely.buffer(
        shapely.points(rng.uniform(0, 1e6, (map_layers.MOST_SHAPES, 2))), 20_000, quad_segs=16
    )
    drawn = map_layers.paths(lattice, shapes, area_map.OVERLAY_BYTES)
    assert all(drawn)
    assert 4 * len(json.dumps([scores, classes, classes])) + 3.4 * len(json.dumps(drawn)) < 23e6
