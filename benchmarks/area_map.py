"""Map 10,000 km² of simulated TESSERA with every layer, and time the area of applicability."""

import json
import os
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from threadpoolctl import threadpool_limits

from benchmarks.harness import report, scratch, timed
from benchmarks.scoring import embedding
from benchmarks.watch import embercube
from embercube.cube.grid import TILE, Window
from embercube.cube.sources.base import Request
from embercube.demo.degree_files import write_worldcover
from embercube.demo.tessera_files import quantise, write_tessera
from embercube.maps.models import load_model
from embercube.study.file import load_study

AREA = Window.around(32634, (450_000, 4_150_000, 550_000, 4_250_000))
STUDY = """
simulated = true
[[fires]]
path = "fire.gpkg"
name = "simulated"
date = 2022-07-01
[labels]
margin_m = 1500
block_m = 1000
[descriptors.tessera]
source = "tessera"
root = "tessera"
[descriptors.cover]
source = "worldcover"
root = "cover"
"""


def write_inputs(folder: Path) -> None:
    """One shard of embeddings is written, and linked to every other place and year."""
    shard = cache(lambda: quantise(embedding((TILE, TILE), 1)))

    def paint(window: Window, year: int) -> dict[str, np.ndarray]:
        return {name: values[..., : window.shape[0], : window.shape[1]] for name, values in shard().items()}

    top, left = AREA.top - 13 + TILE, AREA.left - 7 + TILE
    whole = Window(AREA.epsg, top, left, top + TILE, left + TILE)
    corners = (
        AREA._replace(bottom=AREA.top + 1, right=AREA.left + 1),
        AREA._replace(top=AREA.bottom - 1, left=AREA.right - 1),
    )
    store = write_tessera(
        folder / "tessera", [(whole, 2021), *((c, 2022) for c in corners)], paint, shard=TILE
    )
    for pattern in ("embeddings/c/{}/0/{}/{}", "scales/c/{}/{}/{}"):
        for place in set(np.ndindex(2, 10, 10)) - {(0, 1, 1)}:
            path = store / "utm34" / pattern.format(*place)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            os.link(store / "utm34" / pattern.format(0, 1, 1), path)
    write_worldcover(
        folder / "cover",
        AREA.tiles(),
        lambda lon, lat: np.where(np.sin(9 * lon) * np.sin(11 * lat) > 0.9, 80, 30),
    )
    scar = shapely.box(*whole.bounds).centroid.buffer(2000)
    zones = [shapely.box(*tile.bounds) for tile in AREA.tiles(700)]
    for name, shapes in {"fire": [scar], "area": [shapely.box(*AREA.bounds)], "zones": zones}.items():
        gpd.GeoDataFrame(geometry=shapes, crs=AREA.epsg).to_file(folder / f"{name}.gpkg")
    (folder / "study.toml").write_text(STUDY)


def weigh_applicability(folder: Path, made: Path) -> None:
    model, source = load_model(made), load_study(folder / "study.toml").descriptors["tessera"]
    tile = next(tile for tile in AREA.tiles() if tile.size == TILE**2)
    found, everywhere = source.find(Request([tile], 2022)), np.ones(tile.shape, bool)
    plain = replace(model, applicability=None)
    with threadpool_limits(1):
        reading, (read,) = timed(lambda: list(source.read(found, [tile])), 3)
        scoring, _ = timed(lambda: plain.score_tile(tile, {"tessera": read.arrays}, everywhere), 3)
        both, _ = timed(lambda: model.score_tile(tile, {"tessera": read.arrays}, everywhere), 3)
    error = json.loads((made / "map.json").read_text())["applicability"]
    detail = (
        f"a tile: reading {reading:.2f} s, score and spread {scoring:.2f} s, "
        f"applicability {both - scoring:.2f} s; "
        f"{error['inside_share']:.0%} inside; against an exact search {error['wrongly_inside']:.1%} wrongly "
        f"inside and {error['wrongly_outside']:.1%} wrongly outside"
    )
    report(
        "Cost of the applicability layer over scoring from disk",
        (both - scoring) / (reading + scoring),
        "×",
        detail=detail,
        at_most=3,
    )
    report("The same, with the tile already in memory", (both - scoring) / scoring, "×", at_most=3)


def main() -> None:
    folder = scratch("area-map")
    if not (folder / "study.toml").exists():
        write_inputs(folder)
    shutil.rmtree(folder / "out", ignore_errors=True)
    options = ("--area", "area.gpkg", "--year", 2023, "--zones", "zones.gpkg", "--out", "out")
    run = embercube("map", "study.toml", *options, cwd=folder)
    what = "A 10,000 km² map of 128 bands with every layer"
    report(what, run.seconds, "s", detail="from a local mirror, with sampling and training")
    report(f"{what}: largest worker", run.worker_gb, "GB", at_most=1.5)
    report(f"{what}: client", run.client_gb, "GB", at_most=1.5)
    weigh_applicability(folder, folder / "out/maps/area-2023")


if __name__ == "__main__":
    main()
