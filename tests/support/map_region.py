"""A simulated region whose fires, one a year, burn where a raster shows most fuel."""

import geopandas as gpd
import numpy as np
import shapely
from scipy.ndimage import gaussian_filter

from embercube.cube.grid import Window
from tests.support.raster_study import EPSG, X, Y, write_fires, write_raster

GROUND = Window.around(EPSG, (X - 2500, Y - 2500, X + 4500, Y + 2500))
FIRES = {
    "first": (X - 900, Y + 800, 450, "2020-07-01"),
    "second": (X + 100, Y - 300, 450, "2021-08-01"),
    "third": (X + 2900, Y + 900, 400, "2022-07-15"),
    "fourth": (X + 2700, Y - 1200, 350, "2023-07-15"),
}
LAKE = shapely.box(X + 1000, Y + 1000, X + 1600, Y + 1800)
LAVA = shapely.box(X + 3800, Y - 2400, X + 4400, Y - 1800)
"""Unlike any land near a fire."""
AREA = shapely.box(X - 2400, Y - 2400, X + 4400, Y + 2400)
STUDY = """
simulated = true
[[fires]]
path = "fires.gpkg"
name_column = "name"
date_column = "date"
[labels]
exclusion_m = 50
margin_m = 600
block_m = 300
burned = 400
controls = 1200
water = "water.tif"
[evaluate]
allocations = 1
draws = 2
local_blocks = [0, 4]
gap_m = 100
[descriptors.land]
source = "raster"
path = "land.tif"
[descriptors.cover]
source = "raster"
path = "cover.tif"
categorical = true
[combinations]
mixed = ["land", "cover"]
"""


def frame(*shapes, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=EPSG)


def write_region(folder, fires=FIRES):
    folder.mkdir(exist_ok=True)
    rng, (x, y) = np.random.default_rng(1), np.meshgrid(GROUND.x, GROUND.y)
    values = gaussian_filter(rng.standard_normal((3, *GROUND.shape)), (0, 3, 3))
    values /= values.std()
    for east, north, radius, _ in FIRES.values():
        values[0] += 2 * (np.hypot(x - east, y - north) < radius)
    values[0] -= 15 * shapely.contains_xy(LAVA, x, y)
    values[:, 20:30, 20:30] = np.nan
    write_raster(folder / "land.tif", values.astype("f4"), ["fuel", "wet", "steep"], GROUND)
    write_raster(folder / "cover.tif", rng.choice([2, 5], (1, *GROUND.shape)).astype("u1"), ["c"], GROUND)
    write_raster(folder / "water.tif", shapely.contains_xy(LAKE, x, y)[None].astype("u1"), ["w"], GROUND)
    write_fires(folder, fires)
    frame(AREA).to_file(folder / "region.gpkg")
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"
