"""Write simulated embeddings as AlphaEarth publishes them: an index and bottom-up, band-interleaved TIFFs."""

from collections.abc import Callable, Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
from affine import Affine

from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sources.alphaearth import INDEX, LAYER, MISSING
from embercube.cube.sources.alphaearth_index import EDGES

BUCKET = "s3://us-west-2.opendata.source.coop/tge-labs/aef/v1/annual"


def quantise(vectors: np.ndarray) -> np.ndarray:
    """Scale (band, y, x) numbers to unit length, and turn them into int8 codes."""
    length = np.sqrt(np.einsum("byx,byx->yx", vectors, vectors))
    codes = np.empty(vectors.shape, np.int8)
    for band, out in zip(vectors, codes, strict=True):
        out[...] = np.clip(np.rint(np.copysign(np.sqrt(np.abs(band) / length) * 127.5, band)), -127, 127)
    return codes


def write_alphaearth(
    root: Path,
    areas: Sequence[tuple[Window, int]],
    paint: Callable[[Window, int], np.ndarray],
    *,
    block: int = 1024,
    bottom_up: bool = True,
) -> Path:
    """Write one file per window and year, from north-up codes that `paint` gives, and return `root`."""
    rows = []
    for number, (window, year) in enumerate(areas):
        zone = f"{window.epsg % 100}{'N' if int(window.epsg) < 32700 else 'S'}"
        key = f"{year}/{zone}/simulated{number:08d}-0000000000-0000000000.tiff"
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        west, south, _, _ = window.bounds
        profile = {
            "height": window.shape[0],
            "width": window.shape[1],
            "crs": f"EPSG:{window.epsg}",
            "transform": Affine(PIXEL_M, 0, west, 0, PIXEL_M, south) if bottom_up else window.transform,
            "tiled": True,
            "blockxsize": block,
            "blockysize": block,
            "interleave": "band",
            "compress": "zstd",
            "zstd_level": 1,
            "bigtiff": "yes",
        }
        with rasterio.open(
            root / key, "w", "GTiff", count=64, dtype="int8", nodata=MISSING, **profile
        ) as file:
            file.descriptions = LAYER.bands
            file.update_tags(simulated="true")
            for band, codes in enumerate(paint(window, year), 1):
                file.write(codes[::-1] if bottom_up else codes, band)
        footprint = window.footprint()
        rows.append(
            {"path": f"{BUCKET}/{key}", "year": year, "crs": profile["crs"], "utm_zone": zone}
            | dict(zip(EDGES, map(float, window.bounds), strict=True))
            | dict(zip((edge.replace("utm", "wgs84") for edge in EDGES), footprint.bounds, strict=True))
            | {"geometry": footprint}
        )
    gpd.GeoDataFrame(rows, crs=4326).to_parquet(root / INDEX)
    return root
