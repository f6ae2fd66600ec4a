"""The manual's examples, and a small simulated study that has the files, fires and descriptors they name."""

import contextlib
import logging
import re
import shlex
from pathlib import Path
from unittest import mock

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from embercube.cluster.runner import InlineRunner
from embercube.cube.grid import Window
from embercube.runs import job
from tests.support.raster_study import EPSG, X, Y, write_fires, write_raster

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = sorted((ROOT / "docs/tutorials").glob("*.md"))
GROUND = Window.around(EPSG, (X - 1500, Y - 1500, X + 3500, Y + 3500))
FIRES = {
    "parnitha": (X, Y, 400, "2022-08-22"),
    "varnavas": (X + 2000, Y, 400, "2023-08-11"),
    "rhodes": (X, Y + 2000, 400, "2023-07-18"),
    "evros": (X + 2000, Y + 2000, 400, "2023-08-19"),
}
STUDY = """
name = "out"
simulated = true
[[fires]]
path = "fires.gpkg"
[labels]
exclusion_m = 50
margin_m = 500
block_m = 200
burned = 150
controls = 450
[evaluate]
allocations = 1
folds = 3
draws = 1
local_blocks = [0, 4]
placebos = 19
placebo_rows = 200
max_detailed = 1
gap_m = 100
[descriptors.s2]
source = "raster"
path = "s2.tif"
[descriptors.tessera]
source = "raster"
path = "tessera.tif"
embedding = true
"""
PLACE = gpd.GeoSeries([shapely.box(X - 300, Y + 1700, X + 300, Y + 2300)], crs=EPSG).to_crs(4326)
"""In the scar of rhodes."""
LON, LAT = PLACE[0].centroid.coords[0]


@contextlib.contextmanager
def working_in(folder):
    """Work in a folder, with no cluster to start and the command line's log settings undone."""
    log = logging.getLogger("embercube")
    with (
        contextlib.chdir(folder),
        mock.patch.object(job, "Runner", lambda **_: InlineRunner()),
        mock.patch.multiple(log, handlers=[], propagate=True, level=log.level),
    ):
        yield


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(page):
    """Return the words of each line of a page's shell examples."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def moved(word):
    """Put the simulated study's own point or box in the place of one in degrees."""
    if not re.fullmatch(r"(-?[\d.]+,)+-?[\d.]+", word):
        return word
    return ",".join(map(str, {1: (LON, LAT), 3: PLACE.total_bounds}[word.count(",")]))


def labelled_table():
    """Return two fires' pixels, with the columns that the examples of a user's own table name."""
    rng = np.random.default_rng(0)
    east, north = rng.uniform(-20_000, 20_000, (2, 1200))
    table = pd.DataFrame(rng.normal(size=(1200, 4)), columns=["emb_0", "emb_1", "ndvi", "nbr"])
    table = table.assign(fire=np.repeat(["a", "b"], 600), burned=(np.hypot(east, north) < 12_000).astype(int))
    return table.assign(x=east, y=north, lon=np.repeat([20, 25], 600) + east / 88e3, lat=38 + north / 111e3)


def write_inputs(folder):
    rng = np.random.default_rng(0)
    for name, bands in (("s2", ["ndvi_p50", "nbr_p50"]), ("tessera", ["T000", "T001", "T002"])):
        write_raster(folder / f"{name}.tif", rng.random((len(bands), *GROUND.shape), "f4"), bands, GROUND)
    write_fires(folder, FIRES)
    for name in ("study.toml", "other.toml"):
        (folder / name).write_text(STUDY)
    for name in ("region", "attica", "evia", "municipalities", "parcels"):
        PLACE.to_file(folder / f"{name}.gpkg")
    PLACE.to_file(folder / "stand.geojson")
    large = {"name": ["simulated"], "date": ["2023-07-18"]}
    gpd.GeoDataFrame(large, geometry=[shapely.Point(X, Y).buffer(2000)], crs=EPSG).to_file(
        folder / "perimeters.gpkg"
    )
    pd.DataFrame({"lon": [LON], "lat": [LAT]}).to_csv(folder / "sites.csv", index=False)
    labelled_table().rename(columns={"fire": "event"}).to_csv(folder / "pixels.csv", index=False)
