"""A year's Sentinel-2 composite with rasterio and NumPy alone, on two threads.

    python composite_script.py ITEMS.json WEST SOUTH EAST NORTH OUT.tif

Each file's window is read once, so all scenes are held in memory. Strips are low enough to stay in the
processor's cache. The scenes must lie on one grid, around the whole area, with an offset of 1000.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import from_bounds

THREADS, STRIP = 2, 4
QUANTILES = np.float32([0.1, 0.5, 0.9])
catalog, target = Path(sys.argv[1]), sys.argv[6]
west, south, east, north = map(int, sys.argv[2:6])
items = json.loads(catalog.read_text())["features"]
height, width = (north - south) // 10, (east - west) // 10
stack = {band: np.empty((len(items), height, width), np.uint16) for band in ("B04", "B08")}
stack |= {band: np.empty((len(items), height // 2 + 2, width // 2 + 2), np.uint16) for band in ("B11", "B12")}
stack["SCL"] = np.empty((len(items), height // 2, width // 2), np.uint8)
result = np.empty((16, height, width), np.float32)


def read(scene):
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
        for band, values in stack.items():
            rim = 20 if band in ("B11", "B12") else 0
            with rasterio.open(catalog.parent / items[scene]["assets"][band]["href"]) as file:
                window = from_bounds(west - rim, south - rim, east + rim, north + rim, file.transform)
                file.read(1, window=window, out=values[scene])


def doubled(values):
    """Interpolate 20 m pixels that have a rim of one to 10 m."""
    values = values * np.float32(1 / 16)
    wide = np.empty((*values.shape[:2], width), np.float32)
    middle = 3 * values[..., 1:-1]
    np.add(middle, values[..., :-2], out=wide[..., ::2])
    np.add(middle, values[..., 2:], out=wide[..., 1::2])
    fine = np.empty((len(values), 2 * values.shape[1] - 4, width), np.float32)
    middle = 3 * wide[:, 1:-1]
    np.add(middle, wide[:, :-2], out=fine[:, ::2])
    np.add(middle, wide[:, 2:], out=fine[:, 1::2])
    return fine


def reflectance(values):
    values -= 1000
    return np.maximum(values, 1, out=values)


def summarise(top):
    rows, halves = slice(top, top + STRIP), slice(top // 2, (top + STRIP) // 2)
    red, nir = (stack[band][:, rows] for band in ("B04", "B08"))
    swir = [stack[band][:, halves.start : halves.stop + 2] for band in ("B11", "B12")]
    classes = stack["SCL"][:, halves]
    clear = (classes >= 4) & (classes <= 7) & (swir[0][:, 1:-1, 1:-1] > 0) & (swir[1][:, 1:-1, 1:-1] > 0)
    clear = (clear * np.uint16(0x0101)).view(bool).repeat(2, axis=1) & (red > 0) & (nir > 0)
    weight = clear.astype(np.float32)
    last_if_clouded = 2 * (1 - weight)  # No index is above 1.
    result[15, rows] = count = weight.sum(axis=0)
    position = QUANTILES * np.maximum(count - 1, 0)[..., None]
    below, above = np.floor(position).astype(int), np.ceil(position).astype(int)
    nir = reflectance(nir.astype(np.float32))
    for number, other in enumerate([red.astype(np.float32), *map(doubled, swir)]):
        index = nir - reflectance(other)
        index /= np.add(nir, other, out=other)
        index *= weight
        with np.errstate(invalid="ignore"):
            mean = index.sum(axis=0) / count
            spread = np.sqrt(np.maximum(np.einsum("syx,syx->yx", index, index) / count - mean**2, 0))
        index += last_if_clouded
        ordered = np.ascontiguousarray(index.transpose(1, 2, 0))
        ordered.sort()
        low, high = (np.take_along_axis(ordered, at, -1) for at in (below, above))
        quantiles = (low + (high - low) * (position - below)).transpose(2, 0, 1)
        result[5 * number : 5 * number + 5, rows] = np.where(count, [*quantiles, mean, spread], np.nan)


with ThreadPoolExecutor(THREADS) as pool:
    list(pool.map(read, range(len(items))))
    list(pool.map(summarise, range(0, height, STRIP)))
profile = {
    "crs": items[0]["properties"]["proj:epsg"],
    "transform": rasterio.Affine(10, 0, west, 0, -10, north),
}
profile |= {"tiled": True, "interleave": "band", "compress": "zstd", "zstd_level": 1, "num_threads": THREADS}
with rasterio.open(target, "w", "GTiff", width, height, 16, dtype="float32", **profile) as file:
    file.write(result)
