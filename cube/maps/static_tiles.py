"""The tiles of static descriptors, stored once for the training, the backtest and every year's map."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numcodecs import blosc

from embercube.cube.grid import Window
from embercube.zarr_store.layer import VALUES, Layer
from embercube.zarr_store.location import Location

CHUNK = 256
"""A file is the ends of its chunks, then the chunks, each compressed alone so that a rim is cheap to read."""
Cell = tuple[int, int]


def covering(windows: Iterable[Window]) -> dict[Cell, Window]:
    """Return, for each lattice tile that some windows reach, the smallest window that holds their parts."""
    tiles: dict[Cell, Window] = {}
    for part in (part for window in windows for part in window.tiles()):
        tiles[part.cell] = part.hull(tiles.get(part.cell, part))
    return tiles


def file_name(tile: Window) -> str:
    return f"{tile.top}_{tile.left}_{tile.bottom}_{tile.right}"


@dataclass(frozen=True, eq=False)
class StaticTiles:
    """One layer on one grid. Beyond its `tiles` it has no values."""

    folder: Location
    layer: Layer
    tiles: Mapping[Cell, Window]

    def around(self, window: Window) -> "StaticTiles":
        """Return the same with only the tiles that reach into a window, to send to a task."""
        cells = (part.cell for part in window.tiles())
        return replace(self, tiles={cell: self.tiles[cell] for cell in cells if cell in self.tiles})

    def missing(self) -> list[Window]:
        stored = self.folder.files()
        return [tile for tile in self.tiles.values() if file_name(tile) not in stored]

    def write(self, tile: Window, values: np.ndarray) -> None:
        parts = (np.ascontiguousarray(values[:, *chunk.within(tile)]) for chunk in tile.tiles(CHUNK))
        chunks = [blosc.compress(part, b"lz4", 5, blosc.SHUFFLE) for part in parts]
        ends = np.cumsum([8 * len(chunks), *map(len, chunks)], dtype="<i8")[1:]
        (self.folder / file_name(tile)).write(b"".join([ends.tobytes(), *chunks]))

    def chunks(self, window: Window) -> Iterator[tuple[Window, np.ndarray]]:
        """Yield the stored chunks that reach into a window, each with its (band, y, x) values."""
        for tile in (self.tiles.get(part.cell) for part in window.tiles()):
            if tile is None or not tile.overlap(window).size:
                continue
            data, chunks = memoryview((self.folder / file_name(tile)).read()), tile.tiles(CHUNK)
            ends = [8 * len(chunks), *np.frombuffer(data, "<i8", len(chunks)).tolist()]
            for chunk, start, end in zip(chunks, ends, ends[1:], strict=False):
                if chunk.overlap(window).size:
                    values = np.empty((len(self.layer.bands), *chunk.shape), self.layer.dtype)
                    blosc.decompress(data[start:end], values)
                    yield chunk, values

    def read(self, window: Window) -> np.ndarray:
        """Return (band, y, x)."""
        values = self.layer.empty(window.shape)[VALUES]
        for chunk, own in self.chunks(window):
            part = chunk.overlap(window)
            values[:, *part.within(window)] = own[:, *part.within(chunk)]
        return values
