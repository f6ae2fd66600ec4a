"""Tiled GeoTIFFs, read by byte range."""

import copy
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

import imagecodecs
import numpy as np
import tifffile
from affine import Affine

from embercube.cube.io.file_bytes import AsFile, CorruptFile, FileBytes, parsing
from embercube.cube.io.image import Block, Buffer, Image
from embercube.zarr_store.logs import filtered_logs

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLAIN_CODECS = {1, 5, 8, 32946, 50000}  # none, LZW, Deflate under both codes, Zstandard
INFLATERS: dict[int, Callable[..., Any]] = {
    8: imagecodecs.deflate_decode,
    32946: imagecodecs.deflate_decode,
    50000: imagecodecs.zstd_decode,
}
NATIVE = "<" if sys.byteorder == "little" else ">"
USER_DEFINED = 32767


@contextmanager
def _parse(content: FileBytes) -> Iterator[tifffile.TiffFile]:
    """Yield the parser. Damage is raised as `CorruptFile`, and not logged as well."""
    with (
        parsing(content.location, content.failures),
        filtered_logs(["tifffile"], lambda record: False),
        tifffile.TiffFile(cast(IO[bytes], AsFile(content))) as tiff,
    ):
        yield tiff


class TiledTiff(Image):
    """A tiled GeoTIFF, whose blocks are fetched by byte range and decoded by imagecodecs."""

    by_range = True

    def __init__(
        self, content: FileBytes, tiff: tifffile.TiffFile, crs: str | None, transform: Affine
    ) -> None:
        page = tiff.pages.first
        self.location, self._size, self.crs = content.location, content.size, crs
        self._content = content
        self.count, self.dtype = page.samplesperpixel, np.dtype(page.dtype)
        self.nodata = float(page.tags[42113].value) if 42113 in page.tags else None
        self._adopt(page)
        self._place(transform)

    def _adopt(self, page: Any) -> None:
        self.shape, self.block_shape = (page.imagelength, page.imagewidth), (page.tilelength, page.tilewidth)
        self.bands_per_block = self.count if page.planarconfig == 1 else 1
        grid = [-(-size // side) for size, side in zip(self.shape, self.block_shape, strict=True)]
        layout = (self.count // self.bands_per_block, *grid)
        self._starts = np.reshape(np.array(page.dataoffsets, np.int64), layout)
        self._ends = self._starts + np.reshape(np.array(page.databytecounts, np.int64), layout)
        if self._ends.max() > self._size:
            raise CorruptFile(
                f"{self.location} is truncated: it has {self._size:,} of {self._ends.max():,} bytes."
            )
        self._decode, self._differenced = page.decode, page.predictor == 2
        simple = page.bitspersample == 8 * self.dtype.itemsize and page.parent.byteorder == NATIVE
        simple &= page.predictor == 1 or (self._differenced and self.dtype.kind in "iu")
        self._inflate = INFLATERS.get(page.compression) if simple else None

    def _unpack(self, data: memoryview, buffer: Buffer | None) -> np.ndarray:
        """Return a block as (row, column, band). tifffile handles every layout, but only into new memory."""
        if not (buffer and self._inflate):
            return self._decode(data, 0)[0][0]
        shape = (*self.block_shape, self.bands_per_block)
        raw = self._inflate(data, out=buffer.of(math.prod(shape) * self.dtype.itemsize))
        values = np.frombuffer(raw, self.dtype).reshape(shape)
        return imagecodecs.delta_decode(values, axis=1, out=values) if self._differenced else values

    def span(self, block: Block) -> tuple[int, int]:
        start, end = self._starts.item(block), self._ends.item(block)
        return (start, end) if end > start else (0, 0)

    def decode(self, block: Block, data: memoryview, buffer: Buffer | None = None) -> np.ndarray:
        _, rows, columns = self.box(block)
        height, width = rows.stop - rows.start, columns.stop - columns.start
        if not data:
            return np.full((self.bands_per_block, height, width), self.fill, self.dtype)
        try:
            values = self._unpack(data, buffer)[:height, :width].transpose(2, 0, 1)
            values = values.reshape(self.bands_per_block, height, width)
        except (RuntimeError, ValueError, IndexError):
            raise CorruptFile(f"{self.location} is damaged: a block does not decompress.") from None
        return values[:, ::-1] if self.bottom_up else values

    def _open_overviews(self) -> list[Image]:
        self._content.failures.clear()
        overviews: list[Image] = []
        # A parser of its own, since tifffile reads further directories lazily and not safely for threads.
        with _parse(self._content) as tiff:
            pages: list[Any] = list(tiff.pages)
            for page in pages:
                if page.subfiletype == 1 and page.is_tiled and page.compression in PLAIN_CODECS:
                    small = copy.copy(self)
                    small._adopt(page)
                    shrink = Affine.scale(self.shape[1] / small.shape[1], self.shape[0] / small.shape[0])
                    small.transform = self.transform @ shrink
                    overviews.append(small)
        return overviews


def _georeference(page: Any) -> tuple[str, Affine] | None:
    """Return the CRS and transform, if the GeoTIFF keys give them simply."""
    directory = page.tags.valueof(34735, ())
    keys = {key: value for key, tag, _, value in np.reshape(directory, (-1, 4))[1:].tolist() if tag == 0}
    code = keys.get(3072 if keys.get(1024) == 1 else 2048, USER_DEFINED)
    scale, tie, matrix = (page.tags.valueof(tag) for tag in (33550, 33922, 34264))
    if code in (0, USER_DEFINED):
        return None
    if matrix is not None:
        transform = Affine(*(matrix[index] for index in (0, 1, 3, 4, 5, 7)))
    elif scale is not None and tie is not None and len(tie) == 6 and scale[1] > 0:
        transform = Affine(scale[0], 0, tie[3], 0, -scale[1], tie[4]) @ Affine.translation(-tie[0], -tie[1])
    else:
        return None
    names_centres = keys.get(1025) == 2
    return f"EPSG:{code}", transform @ Affine.translation(-0.5, -0.5) if names_centres else transform


def open_tiled(content: FileBytes) -> TiledTiff | None:
    """Read the header, unless the file is of a kind that needs GDAL."""
    if content.get(0, min(4, content.size)) not in TIFF_MAGIC:
        return None
    with _parse(content) as tiff:
        page = tiff.pages.first
        place = _georeference(page)
        if place and page.is_tiled and page.compression in PLAIN_CODECS:
            return TiledTiff(content, tiff, *place)
    return None
