"""Write tiles as a cloud-optimised GeoTIFF, in bounded memory, to a folder or an object store."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import Resampling
from rasterio.windows import Window as Box

from embercube.cube.grid import Window
from embercube.zarr_store.location import Location

BLOCK = 512
GDAL = {"GDAL_CACHEMAX": 128 << 20, "GDAL_PAM_ENABLED": "NO", "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}
Colour = tuple[int, int, int, int]


@dataclass(frozen=True)
class Sheet:
    """All of a GeoTIFF but its pixels.

    Parameters
    ----------
    bands
        Each band's tags by its description.
    palette
        Colours by code. A sheet that has them holds classes, which its overviews do not average.
    scale
        The value of one stored unit.
    """

    grid: Window
    bands: Mapping[str, Mapping[str, str]]
    tags: Mapping[str, str]
    dtype: str = "float32"
    nodata: float = math.nan
    palette: Mapping[int, Colour] = field(default_factory=dict)
    scale: float = 1.0


def write_cog(
    target: Location, sheet: Sheet, tiles: Iterable[tuple[Window, np.ndarray]], threads: int = 1
) -> None:
    """Write (band, y, x) tiles; what they leave out is nodata. A reader sees the whole file or none.

    Most of the time goes into compression, which up to `threads` of this machine's cores share.
    """
    settings = GDAL | {"GDAL_NUM_THREADS": str(min(threads, os.cpu_count() or 1))}
    height, width = sheet.grid.shape
    profile = {"height": height, "width": width, "count": len(sheet.bands), "dtype": sheet.dtype}
    profile |= {"crs": sheet.grid.crs, "transform": sheet.grid.transform, "nodata": sheet.nodata}
    profile |= {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "interleave": "band"}
    with tempfile.TemporaryDirectory(prefix="embercube-map-") as folder, rasterio.Env(**settings):
        draft, final = Path(folder, "draft.tif"), Path(folder, "final.tif")
        with rasterio.open(draft, "w", "GTiff", sparse_ok=True, bigtiff="yes", **profile) as file:
            if sheet.palette:
                file.write_colormap(1, sheet.palette)
            if sheet.scale != 1:
                file.scales = [sheet.scale] * file.count
            file.update_tags(**sheet.tags)
            for number, (description, tags) in enumerate(sheet.bands.items(), 1):
                file.set_band_description(number, description)
                file.update_tags(number, **tags)
            for tile, values in tiles:
                file.write(values, window=Box.from_slices(*tile.within(sheet.grid)))
            file.build_overviews(
                _levels(sheet.grid), Resampling.nearest if sheet.palette else Resampling.average
            )
        predictor = "FLOATING_POINT" if sheet.dtype == "float32" else "NO"
        options = {"compress": "DEFLATE", "level": 1, "predictor": predictor, "bigtiff": "IF_SAFER"}
        rasterio.shutil.copy(draft, final, driver="COG", blocksize=BLOCK, **options)
        draft.unlink()
        target.upload(final)


def _levels(grid: Window) -> Sequence[int]:
    """Halve until the map fits one block."""
    return [2**level for level in range(1, math.ceil(math.log2(max(grid.shape) / BLOCK)) + 1)]


@contextmanager
def open_cog(source: Location, piece: int = 32 << 20) -> Iterator[rasterio.DatasetReader]:
    """Open a map. One in an object store is first copied to this machine's disk."""
    with tempfile.TemporaryDirectory(prefix="embercube-map-") as folder, rasterio.Env(**GDAL):
        path = Path(source.address if source.is_local else f"{folder}/copy.tif")
        if not source.is_local:
            head, size = source.read_head(piece)
            with path.open("wb") as copy:
                copy.write(head)
                for start in range(piece, size, piece):
                    copy.write(source.read_range(start, min(start + piece, size)))
        with rasterio.open(path) as file:
            yield file
