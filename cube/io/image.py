"""One raster file as a north-up grid of blocks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from affine import Affine

from embercube.cube.errors import SourceError
from embercube.zarr_store.location import Location

Block = tuple[int, int, int]
"""Plane, row and column of a block, in the file's own order."""


class Buffer:
    """Memory that serves one block after another, since fresh pages can cost a third of the decoding."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def of(self, size: int) -> np.ndarray:
        if size > len(self._memory):
            self._memory = np.empty(2 * size, np.uint8)
        return self._memory[:size]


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
    by_range = False
    """Whether the blocks are those of the file, each fetched by its byte range."""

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
    def _open_overviews(self) -> list["Image"]: ...

    @cached_property
    def overviews(self) -> list["Image"]:
        """The smaller copies of the image, from the largest down."""
        return sorted(self._open_overviews(), key=lambda overview: -overview.shape[1])

    def coarsest(self) -> "Image":
        """Return the smallest overview, or the image itself if it has none."""
        return [self, *self.overviews][-1]
