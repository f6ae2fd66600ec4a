"""A small simulated raster study, whose raster holds each pixel's own coordinates."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely

from embercube.cube.grid import Window

EPSG = 32634
X, Y = 512_000, 4_198_400
"""A corner of four tiles."""
GROUND = Window.around(EPSG, (X - 3000, Y - 3000, X + 9000, Y + 3000))
FIRES = {"corner": (X, Y, 600, "2022-07-01"), "east": (X + 6000, Y + 1500, 500, "2022-08-01")}
STUDY = """
simulated = true
[[fires]]
path = "fires.gpkg"
name_column = "name"
date_column = "date"
[labels]
exclusion_m = 100
margin_m = 900
block_m = 300
burned = 300
controls = 900
[evaluate]
allocations = 2
[descriptors.place]
source = "raster"
path = "place.tif"
[descriptors.noise]
source = "raster"
path = "noise.tif"
"""


def write_raster(path, values, names, window=GROUND):
    profile = {"count": len(values), "dtype": values.dtype, "crs": window.epsg, "transform": window.transform}
    with rasterio.open(path, "w", "GTiff", *window.shape[::-1], tiled=True, **profile) as raster:
        raster.write(values)
        raster.descriptions = names


def write_noise(folder, seed=0, window=GROUND):
    values = np.random.default_rng(seed).standard_normal((2, *window.shape), np.float32)
    values[0, :, ::17] = np.nan
    write_raster(folder / "noise.tif", values, ["a", "b"], window)


def write_fires(folder, fires):
    shapes = [shapely.Point(x, y).buffer(radius) for x, y, radius, _ in fires.values()]
    table = {"name": list(fires), "date": [fire[3] for fire in fires.values()]}
    (folder / "fires.gpkg").unlink(missing_ok=True)
    gpd.GeoDataFrame(table, geometry=shapes, crs=EPSG).to_file(folder / "fires.gpkg")


def write_study(folder, fires=FIRES, text=STUDY, window=GROUND):
    folder.mkdir(exist_ok=True)
    write_fires(folder, fires)
    place = np.array(np.meshgrid(window.x - X, window.y - Y), np.float32)
    write_raster(folder / "place.tif", place, ["east", "north"], window)
    write_noise(folder, window=window)
    (folder / "study.toml").write_text(text)
    return folder / "study.toml"


def edit(study, old, new):
    assert old in study.read_text()
    study.write_text(study.read_text().replace(old, new))


def pixels(out):
    return pd.read_parquet(Path(out) / "pixels.parquet")


def times(out):
    """When each file was last written."""
    return {p.relative_to(out).as_posix(): p.stat().st_mtime_ns for p in Path(out).rglob("*") if p.is_file()}


def rewritten_shards(before, out):
    """The fire and array of each pixel shard written since `before`."""
    changed = [path.split("/") for path, time in times(out).items() if before.get(path) != time]
    return {
        (p[1].removesuffix(".zarr"), p[2])
        for p in changed
        if p[0] == "cubes" and p[3:4] == ["c"] and len(p) > 5
    }
