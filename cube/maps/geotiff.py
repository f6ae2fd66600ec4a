"""Write tiles as a cloud-optimised GeoTIFF, in bounded memory, to a folder or an object store."""

import math
import os
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import IO

import numpy as np
import rasterio

from embercube.cube.grid import Window
from embercube.cube.io.spill import SpillBuffer
from embercube.cube.maps.tiff_blocks import BLOCK, BlockKey, Pyramid, block_rows, compressed, mean_of_four
from embercube.cube.maps.tiff_layout import write_tiff
from embercube.zarr_store.location import Location

WAITING_BYTES = 128 << 20
"""Of unfinished blocks in memory. More go to disk."""
ENDS = "STATISTICS_MINIMUM", "STATISTICS_MAXIMUM"
GDAL = {"GDAL_CACHEMAX": 128 << 20, "GDAL_PAM_ENABLED": "NO", "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}
Colour = tuple[int, int, int, int]
Tiles = Iterable[tuple[Window, Iterable[np.ndarray]]]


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
    rounding
        For each band of floats, the power of two to whose multiples it is rounded, or 0.
    block
        The side of the file's blocks. `read_crossings` needs the default.
    """

    grid: Window
    bands: Mapping[str, Mapping[str, str]]
    tags: Mapping[str, str]
    dtype: str = "float32"
    nodata: float = math.nan
    palette: Mapping[int, Colour] = field(default_factory=dict)
    scale: float = 1.0
    rounding: Sequence[float] = ()
    block: int = BLOCK


class _BlockWriter:
    """Compresses the blocks of every level into a scratch file, in the order in which they come."""

    def __init__(self, sheet: Sheet, file: IO[bytes], waiting: SpillBuffer, threads: int) -> None:
        blank = np.full((sheet.block, sheet.block), sheet.nodata, sheet.dtype)
        self._sheet, self._file, self._threads = sheet, file, threads
        self._running: deque[tuple[BlockKey, Future[tuple[bytes, np.ndarray | None]]]] = deque()
        self._pool = ThreadPoolExecutor(threads)
        self.pyramid = Pyramid(sheet.grid.shape, blank, waiting)
        self.blank = 0, file.write(compressed(blank))
        self.spans: dict[BlockKey, tuple[int, int]] = {}
        self.ends: list[list[float]] = [[] for _ in sheet.bands]

    def _encode(self, key: BlockKey, block: np.ndarray) -> tuple[bytes, np.ndarray | None]:
        """Return a block's bytes, and its part of the next level if there is one."""
        sheet, half = self._sheet, None
        if sheet.rounding and (step := sheet.rounding[key.band]):
            # Beside this number, float32 holds only multiples of the step.
            large = np.float32(1.5 * 2**23 * step)
            block += large
            block -= large
        if key.level == 0 and block.dtype.kind == "f":
            ends = np.fmin.reduce(block, None), np.fmax.reduce(block, None)
            self.ends[key.band] += [float(end) for end in ends if not np.isnan(end)]
        if key.level + 1 < len(self.pyramid.shapes):
            half = block[::2, ::2] if sheet.palette else mean_of_four(block, sheet.nodata)
        return compressed(block), half

    def _submit(self, blocks: Iterable[tuple[BlockKey, np.ndarray]]) -> None:
        for key, block in blocks:
            self._running.append((key, self._pool.submit(self._encode, key, block)))
            # With one thread the caller waits, so that the writer takes no second core.
            self._store(4 * (self._threads - 1))

    def _store(self, left_running: int) -> None:
        while len(self._running) > left_running:
            key, future = self._running.popleft()
            data, half = future.result()
            self.spans[key] = self._file.tell(), self._file.write(data)
            if half is not None:
                corner = key.row * len(half), key.column * len(half)
                self._submit(self.pyramid.add(key.level + 1, key.band, *corner, half))

    def write(self, tiles: Tiles) -> None:
        with self._pool:
            for tile, values in tiles:
                rows, columns = tile.within(self._sheet.grid)
                for band, plane in enumerate(values):
                    self._submit(self.pyramid.add(0, band, rows.start, columns.start, plane))
            for level in range(len(self.pyramid.shapes)):
                self._submit(self.pyramid.unfinished(level))
                self._store(0)


def _one_pixel(sheet: Sheet, ends: Sequence[Sequence[float]]) -> bytes:
    """Have GDAL write the sheet's tags."""
    profile = {"height": 1, "width": 1, "count": len(sheet.bands), "dtype": sheet.dtype}
    profile |= {"crs": sheet.grid.crs, "transform": sheet.grid.transform, "nodata": sheet.nodata}
    with rasterio.Env(**GDAL), rasterio.MemoryFile() as memory:
        with memory.open(
            "GTiff", photometric="palette" if sheet.palette else "minisblack", **profile
        ) as file:
            if sheet.palette:
                file.write_colormap(1, sheet.palette)
            if sheet.scale != 1:
                file.scales = [sheet.scale] * file.count
            file.update_tags(**sheet.tags)
            for band, ((description, tags), own) in enumerate(zip(sheet.bands.items(), ends, strict=True), 1):
                file.set_band_description(band, description)
                file.update_tags(band, **tags)
                if own:
                    file.update_tags(band, **dict(zip(ENDS, (min(own), max(own)), strict=True)))
        return memory.read()


def write_cog(target: Location, sheet: Sheet, tiles: Tiles, threads: int = 1) -> None:
    """Write (band, y, x) tiles that do not overlap; what they leave out is nodata.

    A reader sees the whole file or none. Most of the time goes into compression, which up to `threads` of
    this machine's cores share. GDAL's own driver would need an uncompressed draft, and read it twice.
    """
    with (
        tempfile.TemporaryFile(prefix="embercube-map-") as scratch,
        closing(SpillBuffer(WAITING_BYTES)) as waiting,
    ):
        blocks = _BlockWriter(sheet, scratch, waiting, min(threads, os.cpu_count() or 1))
        blocks.write(tiles)
        like = _one_pixel(sheet, blocks.ends)
        with target.writing() as file:
            write_tiff(file, like, blocks.pyramid.shapes, sheet.block, scratch, blocks.spans, blocks.blank)


def read_crossings(
    file: rasterio.DatasetReader, band: int, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the values where some rows and columns cross, in a file that `write_cog` made."""
    dtype = np.dtype(file.dtypes[band - 1])
    values = np.empty((len(rows), len(columns)), dtype)
    with Path(file.name).open("rb") as content:
        for row, column in product(np.unique(rows // BLOCK), np.unique(columns // BLOCK)):
            content.seek(int(file.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", bidx=band)))
            down, across = rows // BLOCK == row, columns // BLOCK == column
            wanted = block_rows(content.read(file.block_size(band, row, column)), dtype, rows[down] % BLOCK)
            values[np.ix_(down, across)] = wanted[:, columns[across] % BLOCK]
    return values


def band_ends(file: rasterio.DatasetReader, band: int) -> tuple[float, float]:
    """Return the least and greatest value of a band of floats that `write_cog` made; NaN if it has none."""
    least, most = (float(file.tags(band).get(tag, "nan")) for tag in ENDS)
    return least, most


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
