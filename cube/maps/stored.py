"""Score a stored cube chunk by chunk, each block with a model of its own."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from embercube.cube.cube_grid import cube_window
from embercube.cube.grid import Window
from embercube.cube.maps.design import Term
from embercube.cube.maps.linear import Linear
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES, Arrays
from embercube.zarr_store.metadata import CHUNK
from embercube.zarr_store.shards import ShardedArray

RUN_BYTES = 512 << 10


@dataclass(frozen=True, eq=False)
class Band:
    """One band of a map. A block that `model_of_block` does not list is scored by the last model."""

    models: Linear
    model_of_block: Mapping[int, int] = field(default_factory=dict)

    def choose(self, blocks: np.ndarray) -> np.ndarray:
        """Return each pixel's model, given its block."""
        low, high = int(blocks.min()), int(blocks.max())
        table = np.full(high - low + 1, len(self.models.offset) - 1, np.uint8)
        for block, model in self.model_of_block.items():
            if low <= block <= high:
                table[block - low] = model
        return table[blocks - low]


def _by_chunk(plane: np.ndarray) -> np.ndarray:
    """Turn (y, x) into (chunk row, chunk column, pixel)."""
    rows, columns = (side // CHUNK for side in plane.shape)
    return plane.reshape(rows, CHUNK, columns, CHUNK).swapaxes(1, 2).reshape(rows, columns, -1)


def _runs(stored: ShardedArray, box: tuple[slice, slice]) -> Iterator[tuple[int, slice, np.ndarray]]:
    """Yield runs of chunks in a row, as their row and columns in the box and (band, chunk, pixel) values.

    A run is short enough to stay in the cache, and holds the fill where no chunk is stored.
    """
    rows, columns = (range(side.start // CHUNK, side.stop // CHUNK) for side in box)
    length = max(1, RUN_BYTES // (math.prod(stored.chunk) * stored.dtype.itemsize))
    values = np.empty((length, stored.chunk[0], CHUNK * CHUNK), stored.dtype)
    is_local = stored.location.is_local
    fetched = {} if is_local else dict(stored.fetch(stored.chunks_in((slice(0, stored.shape[0]), *box))))
    for row, first in product(rows, range(0, len(columns), length)):
        chunks = [(0, row, column) for column in columns[first : first + length]]
        found = dict(stored.fetch(chunks)) if is_local else fetched
        for chunk, own in zip(chunks, values, strict=False):
            if chunk in found:
                stored.decode(found[chunk], own)
            else:
                own[:] = stored.fill
        yield row - rows.start, slice(first, first + len(chunks)), values[: len(chunks)].swapaxes(0, 1)


def _add(models: Linear, term: Term, arrays: Arrays, chosen: np.ndarray | None, total: np.ndarray) -> None:
    """Add a layer's share to some pixels' scores, each by its `chosen` model or else by the last."""
    last = len(models.offset) - 1
    low, high = (last, last) if chosen is None else (int(chosen.min()), int(chosen.max()))
    if chosen is None or low == high:
        models.add(term, arrays, total[None], slice(low, high + 1))
    else:
        shares = np.zeros((high + 1 - low, len(total)), np.float32)
        models.add(term, arrays, shares, slice(low, high + 1))
        for model, share in enumerate(shares, low):
            np.add(total, share, out=total, where=chosen == model)


def score_tile(cube: Cube, tile: Window, bands: Sequence[Band]) -> np.ndarray:
    """Return float32 (band, y, x), NaN where a band's descriptor is missing. Each chunk is decoded once."""
    edges = (side // CHUNK * CHUNK for side in (tile.top, tile.left))
    grown = Window(tile.epsg, *edges, *(-(-side // CHUNK) * CHUNK for side in (tile.bottom, tile.right)))
    box, (rows, columns) = grown.within(cube_window(cube)), (side // CHUNK for side in grown.shape)
    by_block = {k: band for k, band in enumerate(bands) if band.model_of_block}
    blocks = _by_chunk(cube.array("block").read(*box)) if by_block else np.empty(0)
    chosen = {k: band.choose(blocks) for k, band in by_block.items()}
    scores = np.empty((len(bands), rows, columns, CHUNK * CHUNK), np.float32)
    for k, band in enumerate(bands):
        scores[k] = band.models.offset[chosen.get(k, -1)]

    for name, layer in cube.descriptors.items():
        users = [(k, term) for k, band in enumerate(bands) for term in band.models.terms if term.name == name]
        if not users:
            continue
        scale = _by_chunk(cube.array(name, "scale").read(*box)) if layer.encoding == "scaled" else None
        for row, run, values in _runs(cube.array(name), box):
            arrays = {VALUES: np.ascontiguousarray(values)}
            if scale is not None:
                arrays["scale"] = scale[row, run]
            for k, term in users:
                own = chosen[k][row, run].ravel() if k in chosen else None
                _add(bands[k].models, term, arrays, own, scores[k, row, run].ravel())

    scores[np.isinf(scores)] = np.nan
    planes = scores.reshape(*scores.shape[:3], CHUNK, CHUNK).swapaxes(2, 3).reshape(len(bands), *grown.shape)
    return planes[:, *tile.within(grown)]
