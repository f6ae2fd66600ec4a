"""Raster files as north-up grids of blocks, and a reader that fetches ahead and decodes each block once.

    image = open_image(location)
    parts = [Part(image, rows, columns) for rows, columns in boxes]
    for values in read_parts(parts):  # (band, row, column)
        ...

A file with bad content raises `CorruptFile`. Any other `OSError` is a request that failed.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import NamedTuple

import numpy as np

from embercube.cube.io.file_bytes import CorruptFile, FileBytes
from embercube.cube.io.gdal_image import GdalImage
from embercube.cube.io.image import Block, Buffer, Image
from embercube.cube.io.spill import Handle, SpillBuffer
from embercube.cube.io.tiled_jp2 import open_jp2
from embercube.cube.io.tiled_tiff import open_tiled
from embercube.zarr_store.location import Location, request_pool

__all__ = ["BlockReader", "CorruptFile", "Image", "Part", "open_image", "read_parts"]

BYTES_AHEAD = 64 << 20
"""Compressed bytes that may be in flight or waiting for the decoder."""
LONGEST_REQUEST = 4 << 20
KEPT_IN_MEMORY = 96 << 20
"""Decoded bytes that may wait in memory for a later part. More go to a scratch file."""


def open_image(location: Location) -> Image:
    """Read a file's header, which for a cloud-optimised GeoTIFF usually takes one request.

    Raises `FileNotFoundError`, `CorruptFile`, or another `OSError` if a request failed.
    """
    content = FileBytes.of(location)
    return open_tiled(content) or open_jp2(content) or GdalImage(location)


class Part(NamedTuple):
    """A box of an image. It may reach outside the image, where it holds `fill`."""

    image: Image
    rows: slice
    columns: slice
    bands: Sequence[int] | None = None
    """Numbered from 0; all by default."""
    fill: float | None = None
    """By default the image's nodata value, or 0."""
    blocks: Sequence[Block] | None = None
    """Read only these of the box's blocks, and leave the rest of the box as it is."""

    @property
    def shape(self) -> tuple[int, int, int]:
        count = self.image.count if self.bands is None else len(self.bands)
        return count, self.rows.stop - self.rows.start, self.columns.stop - self.columns.start


class _Request(NamedTuple):
    image: Image
    start: int
    end: int
    blocks: list[Block]


def _meeting(one: slice, other: slice) -> tuple[slice, slice]:
    """Return the common range, counted from the start of each."""
    start, stop = max(one.start, other.start), min(one.stop, other.stop)
    return slice(start - one.start, stop - one.start), slice(start - other.start, stop - other.start)


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.fetched, self.decoded = Buffer(), Buffer()


class BlockReader:
    """Reads the given parts in their order. Close it when done.

    Requests run ahead of the decoder. What a block holds for later parts is cut out and kept for them.
    Threads may read parts of different images at once, if each image's parts stay in order.

    Parameters
    ----------
    on_corrupt
        Called with the part's number and the error for each block that cannot be decoded, which then reads
        as fill. By default the error is raised.
    """

    def __init__(
        self, parts: Sequence[Part], on_corrupt: Callable[[int, CorruptFile], None] | None = None
    ) -> None:
        self._parts, self._on_corrupt, self._next = parts, on_corrupt, 0
        self._users: dict[tuple[Image, Block], list[int]] = defaultdict(list)
        self._requests: list[list[_Request]] = []
        for number, part in enumerate(parts):
            blocks = part.blocks
            if blocks is None:
                blocks = part.image.blocks(part.rows, part.columns, part.bands)
            new = [block for block in blocks if (part.image, block) not in self._users]
            self._requests.append(self._merged(part.image, new))
            for block in blocks:
                self._users[part.image, block].append(number)
        self._waiting = deque(
            request
            for requests in self._requests
            for request in requests
            if request.end > request.start and not request.image.location.is_local
        )
        self._sent: dict[int, Future[memoryview]] = {}
        """By the `id` of the request."""
        self._bytes_ahead, self._lock, self._buffers = 0, threading.Lock(), _Buffers()
        self._spill = SpillBuffer(KEPT_IN_MEMORY)
        self._kept: dict[int, list[tuple[tuple[slice, ...], Handle | CorruptFile]]] = defaultdict(list)
        self._send()

    @staticmethod
    def _merged(image: Image, blocks: list[Block]) -> list[_Request]:
        requests: list[_Request] = []
        for (start, end), block in sorted((image.span(block), block) for block in blocks):
            last = requests[-1] if requests else None
            if last and 0 < last.end <= start <= last.end + 64 and end - last.start <= LONGEST_REQUEST:
                requests[-1] = _Request(image, last.start, end, [*last.blocks, block])
            else:
                requests.append(_Request(image, start, end, [block]))
        return requests

    def _send(self, needed: _Request | None = None) -> None:
        """Send requests until enough bytes are on their way, and the needed ones among them."""
        with self._lock:
            while self._waiting and (
                self._bytes_ahead < BYTES_AHEAD or (needed and id(needed) not in self._sent)
            ):
                image, start, end, _ = request = self._waiting.popleft()
                self._sent[id(request)] = request_pool().submit(image.fetch, start, end)
                self._bytes_ahead += end - start

    def _receive(self, request: _Request) -> memoryview:
        if request.end == request.start:
            return memoryview(b"")
        if request.image.location.is_local:
            return request.image.fetch(request.start, request.end, self._buffers.fetched)
        self._send(request)
        body = self._sent.pop(id(request)).result()
        with self._lock:
            self._bytes_ahead -= request.end - request.start
        self._send()
        return body

    def read(self, out: np.ndarray | None = None) -> np.ndarray:
        """Return the next part as (band, row, column), in `out` if that is given."""
        self._next += 1
        return self.read_part(self._next - 1, out)

    def read_part(self, number: int, out: np.ndarray | None = None) -> np.ndarray:
        """As `read`, for the part with this number."""
        part = self._parts[number]
        image = part.image
        fill = image.fill if part.fill is None else part.fill
        out = np.empty(part.shape, image.dtype) if out is None else out
        out[:, : max(-part.rows.start, 0)] = out[:, max(image.shape[0] - part.rows.start, 0) :] = fill
        out[..., : max(-part.columns.start, 0)] = fill
        out[..., max(image.shape[1] - part.columns.start, 0) :] = fill

        def lost(place: tuple[slice, ...], error: CorruptFile) -> None:
            if self._on_corrupt is None:
                raise error
            self._on_corrupt(number, error)
            out[place] = fill

        for request in self._requests[number]:
            body = self._receive(request)
            for block in request.blocks:
                start, end = image.span(block)
                values: np.ndarray | CorruptFile
                try:
                    values = image.decode(
                        block, body[start - request.start : end - request.start], self._buffers.decoded
                    )
                except CorruptFile as error:
                    values = error
                for user in self._users.pop((image, block)):
                    for place, source in self._places(self._parts[user], block):
                        if isinstance(values, CorruptFile):
                            self._kept[user].append((place, values))
                        elif user == number:
                            out[place] = values[source]
                        else:
                            self._kept[user].append((place, self._spill.put(values[source])))
        for place, kept in self._kept.pop(number, ()):
            if isinstance(kept, CorruptFile):
                lost(place, kept)
            else:
                self._spill.take(kept, out[place])
        return out

    @staticmethod
    def _places(part: Part, block: Block) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """Yield where a block and a part meet, within the part and within the block."""
        held, rows, columns = part.image.box(block)
        in_part, in_block = zip(_meeting(part.rows, rows), _meeting(part.columns, columns), strict=True)
        if part.bands is None:
            yield (held, *in_part), (slice(None), *in_block)
            return
        for position, band in enumerate(part.bands):
            if held.start <= band < held.stop:
                band -= held.start
                yield (slice(position, position + 1), *in_part), (slice(band, band + 1), *in_block)

    def close(self) -> None:
        for future in self._sent.values():
            future.cancel()
        self._spill.close()


def read_parts(parts: Sequence[Part]) -> Iterator[np.ndarray]:
    """Yield each part as (band, row, column). Do not call this from the request pool's own threads."""
    with closing(BlockReader(parts)) as reader:
        for _ in parts:
            yield reader.read()
