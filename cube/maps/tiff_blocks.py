"""Cut tiles into the compressed blocks of a GeoTIFF and of its overviews."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import imagecodecs
import numpy as np
from isal import isal_zlib

from embercube.cube.io.spill import Handle, SpillBuffer

BLOCK = 512


class BlockKey(NamedTuple):
    """Level 0 has the full resolution, and each next one half of it."""

    level: int
    band: int
    row: int
    column: int


def level_shapes(shape: tuple[int, int]) -> list[tuple[int, int]]:
    """Halve until the map fits one block."""
    shapes = [shape]
    while max(shapes[-1]) > BLOCK:
        height, width = shapes[-1]
        shapes.append((-(-height // 2), -(-width // 2)))
    return shapes


def fitted_block(shape: tuple[int, int]) -> int:
    """Return a side of blocks that pads a small raster little. TIFF wants a multiple of 16."""
    across = -(-max(shape) // BLOCK)
    return BLOCK if across > 4 else -(-max(shape) // (16 * across)) * 16


class Pyramid:
    """Gathers pieces of any level and band into whole blocks. Pieces must not overlap."""

    def __init__(self, shape: tuple[int, int], blank: np.ndarray, waiting: SpillBuffer) -> None:
        self.shapes, self._blank, self._waiting = level_shapes(shape), blank, waiting
        self._pieces: dict[BlockKey, list[tuple[slice, slice, Handle]]] = defaultdict(list)

    def add(
        self, level: int, band: int, top: int, left: int, plane: np.ndarray
    ) -> Iterator[tuple[BlockKey, np.ndarray]]:
        """Yield the blocks that a piece completes. What lies beyond the level's edges is dropped."""
        (height, width), side = self.shapes[level], len(self._blank)
        bottom, right = min(top + plane.shape[0], height), min(left + plane.shape[1], width)
        corners = product(range(top - top % side, bottom, side), range(left - left % side, right, side))
        for y, x in corners:
            rows = slice(max(top - y, 0), min(bottom - y, side))
            columns = slice(max(left - x, 0), min(right - x, side))
            piece = plane[max(y - top, 0) : y + rows.stop - top, max(x - left, 0) : x + columns.stop - left]
            key = BlockKey(level, band, y // side, x // side)
            held = sum(handle.shape[0] * handle.shape[1] for *_, handle in self._pieces[key])
            if held + piece.size < min(height - y, side) * min(width - x, side):
                self._pieces[key].append((rows, columns, self._waiting.put(piece)))
            else:
                block = self._joined(key)
                block[rows, columns] = piece
                yield key, block

    def unfinished(self, level: int) -> Iterator[tuple[BlockKey, np.ndarray]]:
        """Yield a level's blocks that still lack pieces, with nodata in their place."""
        for key in [key for key in self._pieces if key.level == level]:
            yield key, self._joined(key)

    def _joined(self, key: BlockKey) -> np.ndarray:
        block = self._blank.copy()
        for rows, columns, handle in self._pieces.pop(key):
            self._waiting.take(handle, block[rows, columns])
        return block


def _sum_of_four(block: np.ndarray) -> np.ndarray:
    pairs = block[0::2] + block[1::2]
    return pairs[:, 0::2] + pairs[:, 1::2]


def mean_of_four(block: np.ndarray, nodata: float) -> np.ndarray:
    """Average the pixels that have a value in each square of four. The nodata of floats is NaN."""
    if block.dtype.kind != "f":
        means = mean_of_four(np.where(block == nodata, np.float32(np.nan), block), np.nan)
        return np.where(np.isnan(means), nodata, np.rint(means)).astype(block.dtype)
    means = _sum_of_four(block) * np.float32(0.25)
    if len(gaps := np.flatnonzero(np.isnan(means))):
        known = ~np.isnan(block)
        counts = _sum_of_four(known.view(np.uint8)).ravel()
        gaps = gaps[counts[gaps] > 0]
        rows, columns = np.divmod(gaps, len(means))
        squares = block.reshape(len(means), 2, len(means), 2)[rows, :, columns]
        means[rows, columns] = np.nansum(squares, axis=(1, 2)) / counts[gaps]
    return means


def compressed(block: np.ndarray) -> bytes:
    """Deflate a block. Floats first go through TIFF's predictor 3, which NumPy does faster than libtiff."""
    if block.dtype.kind == "f":
        by_byte = np.empty((len(block), 4, len(block)), np.uint8)
        for byte in range(4):
            np.right_shift(block.view(np.uint32), 24 - 8 * byte, out=by_byte[:, byte], casting="unsafe")
        rows = by_byte.reshape(len(block), -1)
        block = np.empty_like(rows)
        block[:, 0] = rows[:, 0]
        np.subtract(rows[:, 1:], rows[:, :-1], out=block[:, 1:])
    return isal_zlib.compress(block.data, 2)  # Five times as fast as libdeflate, for a fifteenth more bytes.


def block_rows(data: bytes, dtype: np.dtype, rows: np.ndarray) -> np.ndarray:
    """Undo `compressed` for some rows of a block."""
    raw = isal_zlib.decompress(data, bufsize=BLOCK * BLOCK * dtype.itemsize)
    values = np.frombuffer(raw, dtype).reshape(BLOCK, BLOCK)[rows]
    return imagecodecs.floatpred_decode(values, axis=-1) if dtype.kind == "f" else values
