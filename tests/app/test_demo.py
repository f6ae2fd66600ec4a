import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import embercube as ec
from embercube.cube.errors import InputError
from embercube.demo.study import write_demo
from tests.support import pages, tutorials
from tests.support.manual import TUTORIALS


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo") / "simulated-demo"
    run = subprocess.run(
        [sys.executable, "-m", "embercube", "demo", "--out", out], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return out, run


def test_six_fires_get_cubes_maps_and_every_descriptor(demo):
    out, _ = demo
    pixels = pd.read_parquet(out / "pixels.parquet")
    assert (
        pixels.groupby("fire", observed=True)["burned"].agg(["sum", "size"]).values.tolist()
        == [[1000, 4000]] * 6
    )
    columns = ["s2_ndvi_p50", "tessera_T127", "alphaearth_A63", "worldcover_class", "terrain_slope"]
    assert pixels[columns].notna().all().all() and 80 not in set(pixels["worldcover_class"])
    assert len(list(out.glob("cubes/*.zarr"))) == len(list(out.glob("maps/*.tif"))) == 6


def test_everything_says_that_it_is_simulated(demo):
    out, run = demo
    assert "simulated" in run.stdout.lower() and "Warning" not in run.stderr
    assert "simulated" in (out / "report.html").read_text(encoding="utf-8").lower()
    cube = ec.open_cube(out / "cubes/sim-ridge.zarr")
    assert cube.attrs["data"] == "simulated" and "seam" not in json.dumps(cube.attrs["provenance"])


def test_the_regional_signal_is_larger_than_the_shared_one(demo):
    pixels = pd.read_parquet(demo[0] / "pixels.parquet")
    region, burned = pixels["fire"].str.replace(r"-\d+$", "", regex=True), pixels["burned"]
    probe = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky"))
    within, held_out = {}, {}
    for name in ("s2", "alphaearth"):
        x, scores = pixels.filter(regex=f"^{name}_").astype(float), []
        for _, fire in pixels.groupby("fire", observed=True):
            rows, others = fire.index, region != region[fire.index[0]]
            folds = cross_val_score(
                probe, x.loc[rows], burned[rows], groups=fire["block"], cv=GroupKFold(3), scoring="roc_auc"
            )
            away = probe.fit(x[others], burned[others]).decision_function(x.loc[rows])
            scores.append([folds.mean(), roc_auc_score(burned[rows], away)])
        within[name], held_out[name] = np.mean(scores, axis=0)
    assert min(held_out.values()) > 0.55
    assert within["alphaearth"] > max(within["s2"], held_out["alphaearth"]) + 0.1


def test_inputs_are_written_once_and_never_over_other_files(demo, tmp_path):
    inputs = demo[0] / "inputs"
    before = (inputs / "simulated-fires.geojson").stat().st_mtime_ns
    assert write_demo(inputs) == inputs / "study.toml"
    assert (inputs / "simulated-fires.geojson").stat().st_mtime_ns == before
    (tmp_path / "study.toml").write_text("mine")
    with pytest.raises(InputError, match="other than the demo"):
        write_demo(tmp_path)


def test_the_report_in_a_browser(demo, browse, tmp_path):
    out, _ = demo
    with browse(out) as page:
        pages.check_fire_values(page, out, pd.read_csv(out / "results/maps.csv").query("fire == 'sim-lakes'"))
        pages.check_report(page, tmp_path)
    with browse(out, width=390) as page:
        pages.check_phone(page)
        assert page.locator("#area-maps a").get_attribute("href") == "province/maps/province-2025/index.html"


def test_the_maps_page_in_a_browser(demo, browse, tmp_path):
    folder = demo[0] / "province/maps/province-2025"
    with browse(folder, name="index.html") as page:
        pages.check_map_page(page, folder, tmp_path)
    with browse(folder, width=390, name="index.html") as page:
        pages.check_phone(page)


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_runs_and_makes_what_it_shows(page, demo):
    out, _ = demo
    if page.stem == "map-a-region":  # Its study is the demo's, whose slow backtest then serves again.
        shutil.copytree(out / "province", out / "inputs/province/my-map", ignore=lambda *_: ["maps", "areas"])
    tutorials.follow(page, out.parent)
    pictures = re.findall(r"images/([\w.]+)", page.read_text(encoding="utf-8"))
    assert pictures and all((out / tutorials.PICTURES[name]).exists() for name in pictures)
