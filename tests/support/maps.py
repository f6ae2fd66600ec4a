"""Make area maps and backtests in tests."""

import numpy as np
import rasterio

import embercube as ec
from embercube.cluster.runner import InlineRunner


def make(study, year=2021, out="out", area="region.gpkg", **options):
    """Map an area, by default the file beside the study, with no cluster and no backtest."""
    area = study.parent / area if str(area).endswith((".gpkg", ".geojson")) else area
    options = {"runner": InlineRunner(), "backtest": False} | options
    return ec.map_area(study, area, year, study.parent / out, **options)


def backtest(study, out="out", **options):
    options = {"runner": InlineRunner(), "area": study.parent / "region.gpkg"} | options
    return ec.backtest(study, study.parent / out, **options)


def read(folder, name):
    """Return a layer, and the eastings and northings of its pixels."""
    with rasterio.open(f"{folder}/{name}.tif") as file:
        rows, columns = np.indices(file.shape)
        return file.read(1), *(file.transform @ (columns + 0.5, rows + 0.5))


def scores(made):
    return read(made.folder, "score")[0]


def values_at(path, x, y):
    with rasterio.open(path) as file:
        return file.read(1)[*rasterio.transform.rowcol(file.transform, x, y)]
