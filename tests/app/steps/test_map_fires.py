import numpy as np
import pandas as pd
import pytest
import rasterio
from sklearn.metrics import roc_auc_score

import embercube as ec
from embercube.cluster.runner import InlineRunner
from embercube.runs.output import Output
from embercube.steps import map_fires
from embercube.steps.evaluate import load_probes
from tests.support import raster_study as simulated
from tests.support.processes import dask_cluster
from tests.support.raster_study import (
    FIRES,
    GROUND,
    STUDY,
    X,
    Y,
    edit,
    pixels,
    times,
    write_raster,
    write_study,
)
from tests.support.servers.s3 import S3Server

ROUNDING = 0.004
TINY = {"tiny": (X + 3150, Y - 1350, 90, "2022-09-01")}
MORE = """
[descriptors.cover]
source = "raster"
path = "cover.tif"
categorical = true
[combinations]
mixed = ["cover", "noise"]
[map]
descriptor = "noise"
"""


def run(study, out, **options):
    return ec.map(study, out, **(options or {"runner": InlineRunner()}))


def values_at(path, table):
    with rasterio.open(path) as file:
        rows, columns = rasterio.transform.rowcol(file.transform, table["x"], table["y"])
        return dict(zip(file.descriptions, file.read()[:, rows, columns], strict=True))


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("maps")
    study = write_study(folder, FIRES | TINY, STUDY + MORE)
    write_raster(
        folder / "cover.tif",
        np.random.default_rng(0).choice([3, 7, 20], (1, *GROUND.shape)).astype("u1"),
        ["c"],
    )
    return folder / "out", run(study, folder / "out")


def test_map_values_are_the_out_of_fold_scores_of_the_sampled_pixels(mapped):
    out, _ = mapped
    for fire in FIRES:
        scores = pd.read_parquet(out / f"results/scores/{fire}.parquet")
        found = values_at(out / f"maps/{fire}.tif", scores)
        assert list(found) == ["noise", "place", "cover", "mixed"]
        for name, values in found.items():
            exact = scores[f"score_{name}"]
            np.testing.assert_allclose(values, exact, atol=ROUNDING)
            burned = scores["burned"]
            assert roc_auc_score(burned, values) == pytest.approx(roc_auc_score(burned, exact), abs=0.002)


def test_a_map_is_a_cog_on_the_cubes_grid_with_a_score_for_exactly_the_valid_pixels(mapped):
    out, _ = mapped
    cube = ec.open_cube(out / "cubes/corner.zarr")
    with rasterio.open(out / "maps/corner.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert bool(file.overviews(1)) == (max(file.shape) > file.block_shapes[0][0])
        assert (file.transform, file.crs, file.shape) == (
            cube.rio.transform(),
            cube.rio.crs,
            cube["label"].shape,
        )
        np.testing.assert_array_equal(np.isfinite(file.read(1)), cube["noise"].notnull().all("noise_band"))
        assert "not to be used" in file.tags()["STATEMENT"]
        assert file.tags()["DATA"].startswith("Simulated")
        assert file.tags()["MODEL"] == "folds"


def test_a_fire_without_folds_is_scored_by_its_neighbours_and_says_so(mapped):
    out, result = mapped
    rows = pixels(out).query("fire == 'tiny'")
    model = load_probes(Output.of(out), "tiny")["place"].neighbours
    expected = model.score(rows[list(model.features)].to_numpy())
    np.testing.assert_allclose(values_at(out / "maps/tiny.tif", rows)["place"], expected, atol=ROUNDING)
    with rasterio.open(out / "maps/tiny.tif") as file:
        assert file.tags()["MODEL"] == "neighbours"
    assert set(result["maps"].query("fire == 'tiny'")["model"]) == {"neighbours"}


def test_a_lone_fire_without_folds_gets_a_reason_and_no_map(tmp_path):
    result = run(write_study(tmp_path, TINY), tmp_path / "out")
    assert not result.problems
    assert "too few burned blocks" in result["maps"]["note"][0]
    assert not list(tmp_path.glob("out/maps/*"))


def test_reruns_redo_only_what_changed_and_remove_stale_maps(tmp_path):
    study, out = write_study(tmp_path), tmp_path / "out"
    run(study, out)
    before = times(out / "maps")
    run(study, out)
    assert times(out / "maps") == before

    simulated.write_fires(tmp_path, {"corner": FIRES["corner"]})
    run(study, out)
    assert times(out / "maps") == {"corner.tif": before["corner.tif"]}

    edit(study, "allocations = 2", "allocations = 2\nc = 0.001")
    run(study, out)
    assert times(out / "maps")["corner.tif"] != before["corner.tif"]


def test_a_damaged_cube_loses_only_its_own_map(tmp_path):
    study, out = write_study(tmp_path), tmp_path / "out"
    ec.evaluate(study, out=out, only=["within", "transfer"], runner=InlineRunner())
    shard = next(path for path in (out / "cubes/east.zarr/noise/c").rglob("*") if path.is_file())
    shard.write_bytes(bytes(shard.stat().st_size))
    result = run(study, out)
    assert [(problem.fire, problem.step) for problem in result.problems] == [("east", "map")]
    assert [path.name for path in (out / "maps").iterdir()] == ["corner.tif"]


def test_a_wrong_main_descriptor_is_refused_before_any_work(tmp_path):
    study = write_study(tmp_path, text=STUDY + '[map]\ndescriptor = "noize"')
    with pytest.raises(ec.InputError, match="Did you mean 'noise'"):
        run(study, tmp_path / "out")
    assert not (tmp_path / "out/cubes").exists()


def test_a_cube_split_among_remote_workers_gives_the_same_map_in_a_bucket(tmp_path, monkeypatch):
    study = write_study(tmp_path, {"corner": FIRES["corner"]})
    run(study, tmp_path / "out")
    monkeypatch.setattr(map_fires, "SPLIT_PIXELS", 0)
    with S3Server() as s3:
        for name, value in s3.environment(signed=True).items():
            monkeypatch.setenv(name, value)
        out = s3.bucket("maps") + "/out"
        with dask_cluster(tmp_path / "cluster") as (address, _):
            assert not run(study, out, scheduler=address).problems
        assert (Output.of(out) / "maps/corner.tif").read() == (tmp_path / "out/maps/corner.tif").read_bytes()
        assert not (Output.of(out) / "state/versions").files()
