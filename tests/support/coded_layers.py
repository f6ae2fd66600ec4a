"""Simulated layers whose values encode their own coordinates, as files and as STAC items."""

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.enums import Resampling

from embercube.cube.grid import Window, transformer

EAST, NORTH = 621_000, 4_269_000
"""In EPSG:32634, and on the edges of pixels of 10, 30, 100 and 1,000 m."""


def square(metres, pixel=10):
    return Window.around(32634, (EAST, NORTH, EAST + metres, NORTH + metres), pixel=pixel)


def coordinates(window):
    """Return each pixel's metres east and north of the corner."""
    return np.array(np.meshgrid(window.x - EAST, window.y - NORTH), "float32")


def coordinates_in(crs, step, metres):
    """Return the same on a grid of another CRS that covers a square and a margin, with its transform."""
    west, south, east, north = square(metres).grown(150).footprint(crs).bounds
    x, y = np.meshgrid(np.arange(west, east, step) + step / 2, np.arange(north, south, -step) - step / 2)
    x, y = transformer(crs, 32634).transform(x, y)
    return np.array([x - EAST, y - NORTH], "float32"), Affine(step, 0, west, 0, -step, north)


def write_tiff(path, values, transform, crs=32634, overviews=None, tags=(), **profile):
    """`overviews` names how to make them, at 2, 4, 8 and 16 times the pixel size."""
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = values.shape
    if overviews:
        profile = {"tiled": True, "blockxsize": 128, "blockysize": 128} | profile
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, values.dtype, **profile
    ) as file:
        file.write(values)
        for name, value in dict(tags).items():
            setattr(file, name, value)
        if overviews:
            file.build_overviews([2, 4, 8, 16], Resampling[overviews])
    return path


def stac_item(folder, name, collection, window, assets, time, base="", band=None, **properties):
    """Write each asset's (band, y, x) values, and return the item. `time` is a moment or a period."""
    files = {}
    for key, values in assets.items():
        write_tiff(
            folder / f"{collection}/{name}_{key}.tif", values, window.transform, window.epsg, tiled=True
        )
        files[key] = {
            "href": f"{base}{collection}/{name}_{key}.tif",
            **({"raster:bands": [band]} if band else {}),
        }
    if not isinstance(time, str):
        properties |= {"start_datetime": time[0], "end_datetime": time[1]}
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "collection": collection,
        "geometry": shapely.geometry.mapping(window.footprint()),
        "bbox": window.footprint().bounds,
        "properties": {"datetime": time if isinstance(time, str) else None, **properties},
        "links": [],
        "assets": files,
    }
