"""Map 10,000 km² of simulated TESSERA with every layer from an archive of 60 fires."""

import os
import shutil
from functools import cache
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from benchmarks.harness import report, scratch
from benchmarks.scoring import embedding
from benchmarks.watch import embercube
from embercube.cube.grid import TILE, Window
from embercube.demo.degree_files import write_worldcover
from embercube.demo.tessera_files import quantise, write_tessera

AREA = Window.around(32634, (450_000, 4_150_000, 550_000, 4_250_000))
STUDY = """
simulated = true
[[fires]]
path = "archive.gpkg"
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
        lambda lon, lat: np.where(
            np.sin(9 * lon) * np.sin(11 * lat) > 0.9, 80, 10 * (1 + (lon // 0.003 * 3 + lat // 0.002) % 7)
        ),
    )
    zones = [shapely.box(*tile.bounds) for tile in AREA.tiles(700)]
    middles = np.random.default_rng(0).uniform(AREA.bounds[:2], AREA.bounds[2:], (60, 2))
    fires = {"date": [f"{2020 + number % 3}-07-01" for number in range(60)]}
    scars = shapely.buffer(shapely.points(middles), 400)
    gpd.GeoDataFrame(fires, geometry=scars, crs=AREA.epsg).to_file(folder / "archive.gpkg")
    (folder / "archive.toml").write_text(STUDY)
    for name, shapes in {"area": [shapely.box(*AREA.bounds)], "zones": zones}.items():
        gpd.GeoDataFrame(geometry=shapes, crs=AREA.epsg).to_file(folder / f"{name}.gpkg")


def main() -> None:
    folder = scratch("area-maps")
    if not (folder / "zones.gpkg").exists():
        write_inputs(folder)
    shutil.rmtree(folder / "out", ignore_errors=True)
    options = "--area area.gpkg --year 2023 --zones zones.gpkg --no-backtest --out out"
    run = embercube("map", "archive.toml", *options.split(), cwd=folder)
    detail = f"from 60 fires; client {run.client_gb:.2f} GB, worker {run.worker_gb:.2f} GB"
    report("10,000 km² of 128 bands at 10 m, with zones", run.seconds, "s", detail=detail)


if __name__ == "__main__":
    main()
