"""Read many scattered pixels of a cube's arrays, decoding each chunk once."""

import numpy as np

from embercube.zarr_store.metadata import CHUNK
from embercube.zarr_store.shards import ShardedArray

BYTES_AT_ONCE = 64_000_000


class Scatter:
    """Pixels, by their rows and columns in a cube.

    Attributes
    ----------
    place
        Where each pixel is in the result of `read`. It has the shape of the rows.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray) -> None:
        down, right = rows.ravel() // CHUNK, columns.ravel() // CHUNK
        key = (down - down.min()) * (np.ptp(right) + 1) + right - right.min()
        order = np.argsort(key.astype(np.min_scalar_type(key.max())), kind="stable")
        self.place = np.empty(rows.shape, np.int64)
        self.place.ravel()[order] = np.arange(len(order))
        self._inside = (rows % CHUNK * CHUNK + columns % CHUNK).ravel()[order]
        starts = np.flatnonzero(np.diff(key[order], prepend=-1))
        chunks = zip(down[order[starts]].tolist(), right[order[starts]].tolist(), strict=True)
        self._spans = dict(zip(chunks, map(slice, starts, [*starts[1:], None]), strict=True))

    def read(self, array: ShardedArray) -> np.ndarray:
        """Return the stored values as (pixels,) or (pixels, bands), with fill where there are none."""
        bands = array.shape[:-2]
        out = np.full((len(self._inside), *bands), array.fill, array.dtype)
        scratch = np.empty(array.chunk, array.dtype)
        chunks = [(0,) * len(bands) + chunk for chunk in self._spans]
        step = max(1, BYTES_AT_ONCE // scratch.nbytes)
        for first in range(0, len(chunks), step):
            for chunk, data in array.fetch(chunks[first : first + step]):
                span = self._spans[chunk[-2], chunk[-1]]
                out[span] = (
                    array.decode(data, scratch).reshape(*bands, -1).take(self._inside[span], axis=-1).T
                )
        return out
