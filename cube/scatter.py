"""Read many scattered pixels of a cube's arrays, decoding each chunk once."""

from typing import Literal

import numpy as np

from embercube.zarr_store.metadata import CHUNK
from embercube.zarr_store.shards import ShardedArray

BYTES_AT_ONCE = 64_000_000


def _run_starts(keys: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])


class Scatter:
    """One or more pixels, by their rows and columns in a cube.

    Attributes
    ----------
    place
        Where each pixel is in the result of `read_by_chunk`. It has the shape of the rows.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray) -> None:
        down, right = rows.ravel() // CHUNK, columns.ravel() // CHUNK
        key = (down - down.min()) * (np.ptp(right) + 1) + right - right.min()
        starts, order = _run_starts(key), np.arange(key.size)
        self.place = np.arange(key.size).reshape(rows.shape)
        self._grouped = len(starts) <= key.max() + 1 and len(np.unique(key[starts])) == len(starts)
        if not self._grouped:
            order = np.argsort(key.astype(np.min_scalar_type(key.max())), kind="stable")
            starts = _run_starts(key[order])
            self.place.ravel()[order] = np.arange(key.size)
        self._inside = (rows % CHUNK * CHUNK + columns % CHUNK).ravel()[order]
        chunks = zip(down[order[starts]].tolist(), right[order[starts]].tolist(), strict=True)
        self._spans = dict(
            zip(chunks, map(slice, starts.tolist(), [*starts[1:].tolist(), None]), strict=True)
        )

    def read(self, array: ShardedArray) -> np.ndarray:
        """Return the stored values as (pixels,) or (bands, pixels), with fill where there are none."""
        values = self.read_by_chunk(array)
        return values if self._grouped else values.take(self.place.ravel(), axis=-1)

    def read_by_chunk(self, array: ShardedArray, order: Literal["C", "F"] = "C") -> np.ndarray:
        """As `read`, with the pixels of each chunk together. Order "F" keeps a pixel's bands adjacent."""
        bands = array.shape[:-2]
        out = np.full((*bands, len(self._inside)), array.fill, array.dtype, order)
        scratch = np.empty(array.chunk, array.dtype)
        chunks = [(0,) * len(bands) + chunk for chunk in self._spans]
        step = max(1, BYTES_AT_ONCE // scratch.nbytes)
        for first in range(0, len(chunks), step):
            for chunk, data in array.fetch(chunks[first : first + step]):
                span = self._spans[chunk[-2], chunk[-1]]
                decoded = array.decode(data, scratch).reshape(*bands, -1)
                out[..., span] = decoded.take(self._inside[span], axis=-1)
        return out
