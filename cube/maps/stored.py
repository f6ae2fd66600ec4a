"""Score a stored cube chunk by chunk, each block with a model of its own."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from embercube.cube.cube_grid import cube_window
from embercube.cube.grid import Window
from embercube.cube.maps.linear import Linear
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES
from embercube.zarr_store.metadata import CHUNK
from embercube.zarr_store.shards import Index, ShardedArray

READ_BYTES = 2 << 20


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


def _fetch(stored: ShardedArray, box: tuple[slice, slice]) -> Iterator[tuple[Index, memoryview]]:
    """From a disk, read a few chunks at a time, so that they are decoded while still in the cache."""
    chunks = stored.chunks_in((slice(0, stored.shape[0]), *box))
    step = max(1, READ_BYTES // math.prod(stored.chunk)) if stored.location.is_local else len(chunks)
    for first in range(0, len(chunks), step):
        yield from stored.fetch(chunks[first : first + step])


def score_tile(cube: Cube, tile: Window, bands: Sequence[Band]) -> np.ndarray:
    """Return float32 (band, y, x), NaN where a band's descriptor is missing. Each chunk is decoded once."""
    edges = (side // CHUNK * CHUNK for side in (tile.top, tile.left))
    grown = Window(tile.epsg, *edges, *(-(-side // CHUNK) * CHUNK for side in (tile.bottom, tile.right)))
    box = grown.within(cube_window(cube))
    if any(band.model_of_block for band in bands):
        blocks = _by_chunk(cube.array("block").read(*box))
    else:
        blocks = _by_chunk(np.zeros(grown.shape, np.int32))
    chosen = [band.choose(blocks) for band in bands]
    spans = [np.stack([own.min(axis=2), own.max(axis=2)], axis=2).tolist() for own in chosen]
    scores = np.stack([band.models.offset[own] for band, own in zip(bands, chosen, strict=True)])

    for name, layer in cube.descriptors.items():
        users = [(k, term) for k, band in enumerate(bands) for term in band.models.terms if term.name == name]
        if not users:
            continue
        stored, absent = cube.array(name), np.ones(blocks.shape[:2], bool)
        scale = _by_chunk(cube.array(name, "scale").read(*box)) if layer.encoding == "scaled" else None
        values = np.empty(stored.chunk, stored.dtype)
        for (_, row, column), data in _fetch(stored, box):
            row, column = row - box[0].start // CHUNK, column - box[1].start // CHUNK
            absent[row, column] = False
            arrays = {VALUES: stored.decode(data, values)}
            if scale is not None:
                arrays["scale"] = scale[row, column]
            for k, term in users:
                (low, high), total = spans[k][row][column], scores[k, row, column]
                if low == high:
                    bands[k].models.add(term, arrays, total[None], slice(low, high + 1))
                else:
                    shares = np.zeros((high + 1 - low, len(total)), np.float32)
                    bands[k].models.add(term, arrays, shares, slice(low, high + 1))
                    total += shares[chosen[k][row, column] - low, np.arange(len(total))]
        for k, _ in users:
            scores[k, absent] = np.nan

    scores[np.isinf(scores)] = np.nan
    planes = scores.reshape(*scores.shape[:3], CHUNK, CHUNK).swapaxes(2, 3).reshape(len(bands), *grown.shape)
    return planes[:, *tile.within(grown)]
