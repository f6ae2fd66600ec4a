"""Score a stored cube chunk by chunk, each block with a model of its own."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from embercube.cube.cube_grid import cube_window
from embercube.cube.grid import Window
from embercube.cube.maps.design import Term
from embercube.cube.maps.linear import Linear
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES, Arrays
from embercube.zarr_store.metadata import CHUNK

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


class _ChunkRows:
    """A layer's chunks in a box, decoded in runs that are short enough to stay in the cache."""

    def __init__(self, cube: Cube, name: str, box: tuple[slice, slice]) -> None:
        stored = self._stored = cube.array(name)
        self._rows, self._columns = (range(side.start // CHUNK, side.stop // CHUNK) for side in box)
        length = max(1, RUN_BYTES // (math.prod(stored.chunk) * stored.dtype.itemsize))
        self._values = np.empty((length, stored.chunk[0], CHUNK * CHUNK), stored.dtype)
        is_scaled = cube.layers[name].encoding == "scaled"
        self._scale = _by_chunk(cube.array(name, "scale").read(*box)) if is_scaled else None
        remote = [] if stored.location.is_local else stored.chunks_in((slice(0, stored.shape[0]), *box))
        self._fetched = dict(stored.fetch(remote))

    def runs(self, row: int) -> Iterator[tuple[slice, Arrays]]:
        """Yield some chunks' columns in the box, and their (band, chunk, pixel) values."""
        stored = self._stored
        for first in range(0, len(self._columns), len(self._values)):
            run = slice(first, first + len(self._values))
            chunks = [(0, self._rows[row], column) for column in self._columns[run]]
            ahead = ((chunk, self._fetched[chunk]) for chunk in chunks if chunk in self._fetched)
            stored.stack(stored.fetch(chunks) if stored.location.is_local else ahead, chunks, self._values)
            arrays = {VALUES: np.ascontiguousarray(self._values[: len(chunks)].swapaxes(0, 1))}
            yield run, arrays if self._scale is None else arrays | {"scale": self._scale[row, run]}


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
    users: dict[str, list[tuple[int, Term]]] = defaultdict(list)
    for k, band in enumerate(bands):
        for term in band.models.terms:
            users[term.name].append((k, term))
    layers = {name: _ChunkRows(cube, name, box) for name in users}

    planes = np.empty((len(bands), rows, CHUNK, columns, CHUNK), np.float32)
    scores = np.empty((len(bands), columns, CHUNK * CHUNK), np.float32)
    for row in range(rows):
        for k, band in enumerate(bands):
            scores[k] = band.models.offset[chosen[k][row] if k in chosen else -1]
        for name, layer in layers.items():
            for run, arrays in layer.runs(row):
                for k, term in users[name]:
                    own = chosen[k][row, run].ravel() if k in chosen else None
                    _add(bands[k].models, term, arrays, own, scores[k, run].ravel())
        scores[np.isinf(scores)] = np.nan
        planes[:, row] = scores.reshape(len(bands), columns, CHUNK, CHUNK).swapaxes(1, 2)
    return planes.reshape(len(bands), *grown.shape)[:, *tile.within(grown)]
