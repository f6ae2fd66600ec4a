"""JPEG 2000 files of one band in tiles, as Sentinel-2's are, read tile by tile through byte ranges."""

import itertools
import struct
from collections.abc import Iterator

import imagecodecs
import numpy as np

from embercube.cube.io.file_bytes import HEAD_BYTES, CorruptFile, FileBytes, parsing
from embercube.cube.io.gdal_image import GdalImage
from embercube.cube.io.image import Block, Buffer, Image

JP2_MAGIC = b"\0\0\0\x0cjP  "
SIZE, TILE_LENGTHS, PACKET_LENGTHS, PACKED_HEADERS, START_OF_TILE = 0xFF51, 0xFF55, 0xFF57, 0xFF60, 0xFF90
"""Markers of the codestream (ISO 15444-1, annex A)."""
START, END = b"\xff\x4f", b"\xff\xd9"
LARGEST_TILE = 2048


class TiledJp2(Image):
    """GDAL reads the georeference. Each tile is then decoded as a codestream of its own."""

    def __init__(self, whole: Image, segments: dict[int, bytes], spans: list[tuple[int, int]]) -> None:
        vars(self).update({name: getattr(whole, name) for name in Image.__annotations__})
        self.bottom_up, self._segments, self._spans = whole.bottom_up, segments, spans
        self.block_shape = struct.unpack_from(">2I", segments[SIZE], 22)[::-1]

    def span(self, block: Block) -> tuple[int, int]:
        return self._spans[block[1] * -(-self.shape[1] // self.block_shape[1]) + block[2]]

    def decode(self, block: Block, data: memoryview, buffer: Buffer | None = None) -> np.ndarray:
        _, rows, columns = self.box(block)
        rows = self._flipped(rows)
        # The image shrinks to this tile and stays in its place, on which the wavelets' phase depends.
        size, tile = bytearray(self._segments[SIZE]), bytearray(data)
        struct.pack_into(">4I", size, 6, columns.stop, rows.stop, columns.start, rows.start)
        struct.pack_into(">2I", size, 30, columns.start, rows.start)
        tile[4:6] = b"\0\0"
        header = (self._segments | {SIZE: bytes(size)}).values()
        try:
            values = imagecodecs.jpeg2k_decode(b"".join([START, *header, tile, END]), numthreads=1)
            values = values.reshape(1, rows.stop - rows.start, columns.stop - columns.start)
        except (RuntimeError, ValueError):
            raise CorruptFile(f"{self.location} is damaged: a block does not decompress.") from None
        return values[:, ::-1] if self.bottom_up else values

    def _open_overviews(self) -> list[Image]:
        """Coarser resolutions are spread through every tile, so they would cost the whole file."""
        return []


def _codestream(content: FileBytes) -> int:
    """Return where the codestream starts."""
    position = 0
    while True:
        length, kind, long_length = struct.unpack(">I4sQ", content.get(position, position + 16))
        if kind == b"jp2c":
            return position + (16 if length == 1 else 8)
        position += max(long_length if length == 1 else length, 8)


def _listed_tiles(segment: bytes) -> Iterator[tuple[int | None, int]]:
    """Yield the number, if it is stated, and the length of each tile in a list of tile lengths."""
    number_bytes, length_bytes = segment[5] >> 4 & 3, 4 if segment[5] & 64 else 2
    for start in range(6, len(segment), number_bytes + length_bytes):
        entry = segment[start : start + number_bytes + length_bytes]
        yield (
            int.from_bytes(entry[:number_bytes]) if number_bytes else None,
            int.from_bytes(entry[number_bytes:]),
        )


def _walked_tiles(content: FileBytes, position: int) -> Iterator[tuple[int | None, int]]:
    """Yield the same from the tiles' own headers, at a small request each."""
    length = 0
    while position + 12 <= content.size:
        read = content.read_exactly if length > HEAD_BYTES else content.get
        marker, _, number, length = struct.unpack(">3HI", read(position, position + 10))
        if marker != START_OF_TILE:
            return
        length = length or content.size - len(END) - position
        yield number, length
        position += length


def open_jp2(content: FileBytes) -> Image | None:
    """Read the header, unless the file is no JPEG 2000. GDAL reads one that is laid out in another way."""
    if content.get(0, min(8, content.size)) != JP2_MAGIC:
        return None
    whole = GdalImage(content.location)
    with parsing(content.location, content.failures):
        position = _codestream(content) + len(START)
        segments: dict[int, bytes] = {}
        listed: list[tuple[int | None, int]] = []
        while (fields := struct.unpack(">2H", content.get(position, position + 4)))[0] != START_OF_TILE:
            marker, end = fields[0], position + 2 + fields[1]
            if marker == TILE_LENGTHS:
                listed += _listed_tiles(content.get(position, end))
            elif marker != PACKET_LENGTHS:
                segments[marker] = segments.get(marker, b"") + content.get(position, end)
            position = end
        width, height, left, top, tile_width, tile_height = struct.unpack_from(">6I", segments[SIZE], 6)
        is_plain = whole.count == 1 and whole.shape == (height, width) and not (left or top)
        if not is_plain or PACKED_HEADERS in segments or max(tile_width, tile_height) > LARGEST_TILE:
            return whole
        count = -(-width // tile_width) * -(-height // tile_height)
        tiles = listed or list(itertools.islice(_walked_tiles(content, position), count + 1))
    edges = list(itertools.accumulate((length for _, length in tiles), initial=position))
    if edges[-1] > content.size:
        raise CorruptFile(f"{content.location} is truncated: it has {content.size:,} of {edges[-1]:,} bytes.")
    if len(tiles) != count or any(number not in (None, place) for place, (number, _) in enumerate(tiles)):
        return whole
    return TiledJp2(whole, segments, list(itertools.pairwise(edges)))
