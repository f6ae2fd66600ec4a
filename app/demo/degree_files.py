"""Write simulated land cover and heights as WorldCover and the Copernicus DEM publish them.

Both are tiles of whole degrees. They have their full size here, but only blocks near the areas are stored.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio.windows import Window as GdalWindow

from embercube.cube.grid import Window
from embercube.cube.resample import Warp
from embercube.cube.sources import terrain, worldcover
from embercube.cube.sources.mosaic import degree_cells

Paint = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From longitudes and latitudes to values."""
DEM_COLUMNS = {50: 3600, 60: 2400, 70: 1800, 80: 1200, 85: 720}
"""Columns of a tile, by the latitude up to which they hold."""


def write_worldcover(root: Path, areas: Sequence[Window], paint: Paint, year: int = 2021) -> Path:
    """Write one edition's 3° tiles below `root`, and return it."""
    for cell, (south, west) in _cells(areas, 3).items():
        transform = Affine(1 / 12_000, 0, west, 0, -1 / 12_000, south + 3)
        path = root / worldcover.tile_key(year, *cell)
        _write(path, transform, (36_000, 36_000), areas, paint, "Area", dtype="uint8", nodata=0)
    return root


def write_terrain(root: Path, areas: Sequence[Window], paint: Paint) -> Path:
    """Write the 1° tiles, whose first pixel is centred on whole degrees, below `root`, and return it."""
    for cell, (south, west) in _cells(areas, 1).items():
        width = next(columns for limit, columns in DEM_COLUMNS.items() if abs(south + 0.5) < limit)
        transform = Affine(1 / width, 0, west - 0.5 / width, 0, -1 / 3600, south + 1 + 0.5 / 3600)
        path = root / terrain.tile_key(*cell)
        _write(path, transform, (3600, width), areas, paint, "Point", dtype="float32", predictor=3)
    return root


def _cells(areas: Sequence[Window], degrees: int) -> dict[tuple[str, str], list[int]]:
    return {
        cell: [int(math.copysign(int(name[1:]), 1 if name[0] in "NE" else -1)) for name in cell]
        for area in areas
        for cell in degree_cells([area], degrees)
    }


def _write(
    path: Path,
    transform: Affine,
    shape: tuple[int, int],
    areas: Sequence[Window],
    paint: Paint,
    pixel_is: str,
    **profile: Any,
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    profile |= {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "compress": "deflate", "zlevel": 1}
    with rasterio.open(
        path, "w", "GTiff", shape[1], shape[0], 1, "EPSG:4326", transform, sparse_ok=True, **profile
    ) as file:
        file.update_tags(AREA_OR_POINT=pixel_is, simulated="true")
        for area in areas:
            if box := Warp(Window.around(area.epsg, area.bounds, 100), 4326, transform, shape).needs():
                rows, columns = np.mgrid[box] + 0.5
                values = paint(transform.c + transform.a * columns, transform.f + transform.e * rows)
                file.write(values.astype(profile["dtype"]), 1, window=GdalWindow.from_slices(*box))
