"""Scored tiles that wait in the output until a map is put together, so that a run can resume."""

from dataclasses import dataclass

import numpy as np
from numcodecs import blosc

from embercube.cube.grid import Window
from embercube.zarr_store.location import Location


@dataclass(frozen=True)
class Parts:
    """A folder with one file per tile and array."""

    folder: Location

    def file(self, tile: Window, array: str) -> Location:
        return self.folder / f"{tile.top}_{tile.left}.{array}"

    def write(self, tile: Window, array: str, values: np.ndarray) -> None:
        self.file(tile, array).write(blosc.compress(np.ascontiguousarray(values), b"lz4", 1, blosc.SHUFFLE))

    def read(self, tile: Window, array: str, dtype: str) -> np.ndarray:
        """Return (band, y, x)."""
        data = blosc.decompress(self.file(tile, array).read())
        return np.frombuffer(data, dtype).reshape(-1, *tile.shape)

    def missing(self, tiles: list[Window], last: str) -> list[Window]:
        """Return the tiles that lack `last`, the array that is written after all others."""
        stored = self.folder.files()
        return [tile for tile in tiles if f"{tile.top}_{tile.left}.{last}" not in stored]
