"""One Evros-sized simulated fire with both embeddings; memory against area; two workers against one."""

import os
import shutil
import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from benchmarks import watch
from benchmarks.harness import report, scratch
from embercube.cube.grid import Window, reproject, study_area
from embercube.demo.alphaearth_files import write_alphaearth
from embercube.demo.tessera_files import write_tessera

EPSG, X, Y = 32635, 410_000, 4_530_000
GROUND = Window.around(EPSG, (X - 46_000, Y - 36_000, X + 46_000, Y + 36_000))
STUDY = """simulated = true
[[fires]]
path = "{name}.gpkg"
name = "simulated"
date = 2023-08-19
[labels]
margin_m = {margin}
water = false
[descriptors.tessera]
source = "tessera"
root = "tessera/zarr/v1.1-dclimate"
[descriptors.alphaearth]
source = "alphaearth"
root = "alphaearth"
"""
PATTERN = np.random.default_rng(0).normal(0, 30, (128, 256, 256)).clip(-127, 127).astype(np.int8)


def _codes(window, bands):
    rows, columns = window.shape
    return np.tile(PATTERN[:bands], (1, -(-rows // 256), -(-columns // 256)))[:, :rows, :columns]


def write_sources():
    folder = scratch("large-fire")
    if not (folder / "done").exists():
        write_tessera(
            folder / "tessera",
            [(GROUND, 2022)],
            lambda w, _: {"embeddings": _codes(w, 128), "scales": np.full(w.shape, 0.02, np.float32)},
        )
        files = [(part, 2022) for part in GROUND.tiles(4500)]
        write_alphaearth(folder / "alphaearth", files, lambda window, _: _codes(window, 64))
        (folder / "done").touch()
    return folder


def write_study(name, scale):
    """Return the study of a ragged scar, and its cube's stored pixels in millions."""
    folder, angle = write_sources(), np.linspace(0, 2 * np.pi, 20_000)
    radius = scale * (1 + 0.25 * np.sin(5 * angle) + 0.04 * np.sin(61 * angle))
    scar = shapely.Polygon(np.c_[X + 26_000 * radius * np.cos(angle), Y + 17_000 * radius * np.sin(angle)])
    gpd.GeoDataFrame(geometry=[scar], crs=EPSG).to_file(folder / f"{name}.gpkg")
    (folder / f"{name}.toml").write_text(STUDY.format(name=name, margin=10_000 * scale))
    tiles = study_area(name, reproject(scar, EPSG, 4326), 10_000 * scale).tiles
    return folder / f"{name}.toml", sum(tile.size for tile in tiles) / 1e6


def _run(command, study, *options):
    out = study.parent / "out"
    shutil.rmtree(out, ignore_errors=True)
    os.sync()
    try:
        run = watch.embercube(command, study, "--out", out, "--memory", "2GB", *options)
        assert pd.read_parquet(out / "results/summary.parquet")["within_auc"].count() == 3  # with `both`
        return run
    finally:
        shutil.rmtree(out, ignore_errors=True)


def memory():
    (small, few), (large, many) = write_study("tenth", 0.305), write_study("evros", 1.0)
    first, second = (
        _run("run", small, "--only", "within,placebo"),
        _run("run", large, "--only", "within,placebo"),
    )
    detail = f"{many:.0f} million pixels in {second.seconds:.0f} s; client {second.client_gb:.2f} GB"
    report(
        "Evros-sized fire built, sampled and mapped: worker peak",
        second.worker_gb,
        "GB",
        detail=detail,
    )
    detail = f"{few:.1f} and {many:.0f} million pixels: {first.worker_gb:.2f} and {second.worker_gb:.2f} GB"
    report(
        "Worker peak for ten times the area",
        second.worker_gb / first.worker_gb,
        "×",
        detail=detail,
    )


def workers():
    study, pixels = write_study("most", 0.75)
    one, two = (_run("run", study, "--only", "within", "--workers", count).seconds for count in (1, 2))
    detail = f"`run` on {pixels:.0f} million pixels: {one:.0f} and {two:.0f} s"
    report("Two one-thread workers against one, one large fire", one / two, "×", detail=detail)


if __name__ == "__main__":
    for case in sys.argv[1:] or ["memory", "workers"]:
        globals()[case]()
