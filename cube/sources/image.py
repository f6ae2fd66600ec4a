"""One raster file as a north-up grid of blocks: tiled GeoTIFFs directly, anything else through rasterio."""

import copy
import io
import logging
import math
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO, Any, cast

import imagecodecs
import numpy as np
import tifffile
from affine import Affine

from embercube.cube.errors import SourceError
from embercube.zarr_store.location import Location

Block = tuple[int, int, int]
"""Plane, row and column of a block, in the file's own order."""

HEAD_BYTES = 32 << 10
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PLAIN_CODECS = {1, 5, 8, 32946, 50000}  # none, LZW, Deflate under both codes, Zstandard
INFLATERS: dict[int, Callable[..., Any]] = {
    8: imagecodecs.deflate_decode,
    32946: imagecodecs.deflate_decode,
    50000: imagecodecs.zstd_decode,
}
NATIVE = "<" if sys.byteorder == "little" else ">"
USER_DEFINED = 32767

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # Damage is reported as CorruptFile.


class CorruptFile(SourceError):
    """The file arrived, but its content is unusable. Asking again will not help."""


class Buffer:
    """Memory that serves one block after another, since fresh pages can cost a third of the decoding."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def of(self, size: int) -> np.ndarray:
        if size > len(self._memory):
            self._memory = np.empty(2 * size, np.uint8)
        return self._memory[:size]


class _Bytes:
    """A file's bytes, fetched on demand. It remembers a failed request, which parsers would swallow."""

    def __init__(self, location: Location, head: bytes, size: int) -> None:
        self.location, self.size = location, size
        self.pieces = [(0, head)]
        self.failure: OSError | None = None

    def get(self, start: int, end: int) -> bytes:
        for first, data in self.pieces:
            if first <= start and end <= first + len(data):
                return data[start - first : end - first]
        try:
            data = bytes(self.location.read_range(start, min(max(end, start + 4 * HEAD_BYTES), self.size)))
        except OSError as error:
            self.failure = error
            return b""
        self.pieces[1:] = [(start, data), *self.pieces[1:4]]
        return data[: end - start]

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Raise a failed request as such, and any other error as damage."""
        try:
            yield
        except (CorruptFile, MemoryError):
            if self.failure is None:
                raise
        except Exception as error:
            if self.failure is None:
                raise CorruptFile(f"{self.location} is not a readable image: {error}") from None
        if self.failure is not None:
            raise self.failure


class _File(io.RawIOBase):
    def __init__(self, content: _Bytes) -> None:
        self._content, self._position = content, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._content.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        end = min(self._position + len(view), self._content.size)
        data = self._content.get(self._position, end) if end > self._position else b""
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


def _parse(content: _Bytes) -> tifffile.TiffFile:
    return tifffile.TiffFile(cast(IO[bytes], _File(content)))


class Image(ABC):
    """A file's header. Rows count from the north, also where the file stores them from the south."""

    location: Location
    shape: tuple[int, int]
    count: int
    dtype: np.dtype
    crs: str | None
    """`EPSG:` and a code, or WKT."""
    transform: Affine
    nodata: float | None
    block_shape: tuple[int, int]
    bands_per_block: int
    bottom_up = False

    def _place(self, transform: Affine) -> None:
        self.bottom_up = transform.e > 0 and transform.b == transform.d == 0
        flip = Affine(1, 0, 0, 0, -1, self.shape[0])
        self.transform = transform @ flip if self.bottom_up else transform

    @property
    def fill(self) -> float:
        """What a pixel holds where the file has none: the nodata value, if the type can hold it."""
        if self.nodata is None or self.dtype.kind == "f":
            return self.nodata or 0
        limits = np.iinfo(self.dtype)
        return int(self.nodata) if limits.min <= self.nodata <= limits.max else 0

    def _flipped(self, rows: slice) -> slice:
        return slice(self.shape[0] - rows.stop, self.shape[0] - rows.start) if self.bottom_up else rows

    def blocks(self, rows: slice, columns: slice, bands: Sequence[int] | None = None) -> list[Block]:
        """List the blocks that a box reaches."""
        spans = []
        for part, side, size in zip(
            (self._flipped(rows), columns), self.block_shape, self.shape, strict=True
        ):
            start, stop = max(part.start, 0), min(part.stop, size)
            spans.append(range(start // side, -(-stop // side)) if start < stop else range(0))
        planes = {band // self.bands_per_block for band in (range(self.count) if bands is None else bands)}
        return [(plane, row, column) for plane in sorted(planes) for row in spans[0] for column in spans[1]]

    def box(self, block: Block) -> tuple[slice, slice, slice]:
        """Return the bands, rows and columns of the image that a block holds."""
        (plane, row, column), (height, width) = block, self.block_shape
        return (
            slice(plane * self.bands_per_block, (plane + 1) * self.bands_per_block),
            self._flipped(slice(row * height, min((row + 1) * height, self.shape[0]))),
            slice(column * width, min((column + 1) * width, self.shape[1])),
        )

    def fetch(self, start: int, end: int, buffer: Buffer | None = None) -> memoryview:
        """Return a byte range, which for a local file may lie in the buffer."""
        if buffer and self.location.is_local:
            body = buffer.of(end - start).data
            with open(self.location.address, "rb", buffering=0) as file:  # noqa: PTH123
                file.seek(start)
                body = body[: file.readinto(body)]
        else:
            body = self.location.read_range(start, end)
        if len(body) != end - start:
            raise SourceError(f"{self.location} changed while it was being read.")
        return body

    @abstractmethod
    def span(self, block: Block) -> tuple[int, int]:
        """Return the byte range that `decode` needs, which is 0, 0 if it needs none."""

    @abstractmethod
    def decode(self, block: Block, data: memoryview, buffer: Buffer | None = None) -> np.ndarray:
        """Return a block's pixels as (band, row, column), which may lie in the buffer."""

    @abstractmethod
    def coarsest(self) -> "Image":
        """Return the smallest overview, or the image itself if it has none."""


class TiledTiff(Image):
    """A tiled GeoTIFF, whose blocks are fetched by byte range and decoded by imagecodecs."""

    def __init__(self, content: _Bytes, tiff: tifffile.TiffFile, crs: str | None, transform: Affine) -> None:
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

    def coarsest(self) -> Image:
        content = self._content
        content.failure = None
        # A parser of its own, since tifffile reads further directories lazily and not safely for threads.
        with content.parsing(), _parse(content) as tiff:
            pages: list[Any] = list(tiff.pages)
            overviews = [page for page in pages if page.subfiletype == 1 and page.is_tiled]
            if not overviews:
                return self
            small = copy.copy(self)
            small._adopt(min(overviews, key=lambda page: page.imagewidth))
        shrink = Affine.scale(self.shape[1] / small.shape[1], self.shape[0] / small.shape[0])
        small.transform = self.transform @ shrink
        return small


class GdalImage(Image):
    """Any other format, read by rasterio in square pieces. A remote file's bytes still come by `Location`."""

    def __init__(self, content: _Bytes, overview: int | None = None) -> None:
        self.location, self._head, self._size = content.location, content.pieces[0][1], content.size
        self._options = {} if overview is None else {"overview_level": overview}
        self._sidecar = b""
        self._describe()
        if self.crs is None and not self.location.is_local:
            base, mark, query = self.location.address.partition("?")
            with suppress(FileNotFoundError, PermissionError):
                self._sidecar = replace(self.location, address=f"{base}.aux.xml{mark}{query}").read()
                self._describe()

    def _describe(self) -> None:
        with self._dataset() as file:
            self.shape, self.count, self.dtype = file.shape, file.count, np.dtype(file.dtypes[0])
            self.nodata, self._overviews = file.nodata, len(file.overviews(1))
            code = file.crs.to_epsg(confidence_threshold=100) if file.crs else None
            self.crs = f"EPSG:{code}" if code else file.crs.to_wkt() if file.crs else None
            self._place(file.transform)
        self.block_shape = (1024, 1024)
        self.bands_per_block = self.count

    @contextmanager
    def _dataset(self) -> Iterator[Any]:
        import rasterio

        content = _Bytes(self.location, self._head, self._size)

        def opener(name: str, mode: str = "rb") -> io.IOBase:
            if name == "image.aux.xml" and self._sidecar:
                return io.BytesIO(self._sidecar)
            if name != "image":
                raise FileNotFoundError(name)
            return _File(content)

        source = (
            {"fp": self.location.address} if self.location.is_local else {"fp": "image", "opener": opener}
        )
        with content.parsing(), rasterio.Env(GDAL_NUM_THREADS=1):
            with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
                file = rasterio.open(**source, **self._options)
            with file:
                yield file

    def span(self, block: Block) -> tuple[int, int]:
        return 0, 0

    def decode(self, block: Block, data: memoryview, buffer: Buffer | None = None) -> np.ndarray:
        _, rows, columns = self.box(block)
        rows = self._flipped(rows)
        with self._dataset() as file:
            values = file.read(window=((rows.start, rows.stop), (columns.start, columns.stop)))
        return values[:, ::-1] if self.bottom_up else values

    def coarsest(self) -> Image:
        if not self._overviews or max(self.shape) <= 1024:
            return self
        return GdalImage(_Bytes(self.location, self._head, self._size), self._overviews - 1)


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


def open_image(location: Location) -> Image:
    """Read a file's header, which for a cloud-optimised GeoTIFF usually takes one request.

    Raises `FileNotFoundError`, `CorruptFile`, or another `OSError` if a request failed.
    """
    head, size = location.read_head(HEAD_BYTES)
    content = _Bytes(location, bytes(head), size)
    if head[:4] in TIFF_MAGIC:
        with content.parsing(), _parse(content) as tiff:
            page = tiff.pages.first
            place = _georeference(page)
            if place and page.is_tiled and page.compression in PLAIN_CODECS:
                return TiledTiff(content, tiff, *place)
    return GdalImage(content)
