"""Compute a fire's labels and blocks, and store them in its cube."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from embercube.cube.cube_grid import cube_window
from embercube.cube.grid import Window
from embercube.cube.sampling.labels import Scar, blocks
from embercube.cube.sampling.settings import LabelSettings
from embercube.cube.sources.base import Found, Source
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES
from embercube.zarr_store.location import Location


@dataclass(frozen=True)
class Labelling:
    """All that a fire's labels and blocks depend on."""

    scar: Scar
    settings: LabelSettings
    water: tuple[Source, Found] | None = None
    stored_water: Location | None = None
    """A finished cube that holds the same mask, which then need not be read from its source again."""

    def fill(self, cube: Cube, tiles: Sequence[Window]) -> None:
        """Store `label` and `block` for some tiles."""
        for tile, water in self.masks(tiles):
            self._fill_tile(cube, tile, water)

    def masks(self, tiles: Sequence[Window]) -> Iterator[tuple[Window, np.ndarray]]:
        """Yield each tile with its water mask."""
        if self.water is None:
            yield from ((tile, np.zeros(tile.shape, bool)) for tile in tiles)
        elif self.stored_water is not None:
            cube = Cube.open(self.stored_water)
            water, grid = cube.array("label", "water"), cube_window(cube)
            yield from ((tile, water.read(*tile.within(grid)) != 0) for tile in tiles)
        else:
            source, found = self.water
            for read in source.read(found, tiles):
                yield read.window, source.is_water(np.nan_to_num(found.layer.decode(read.arrays)[0]))

    def _fill_tile(self, cube: Cube, tile: Window, water: np.ndarray) -> None:
        grid = cube_window(cube)
        labels = self.scar.labels(tile, self.settings, water)
        arrays = {VALUES: labels, "water": water.view(np.uint8)}
        cube.write_tile("label", *tile.within(grid), arrays, known={array: {} for array in arrays})
        cube.write_tile("block", *tile.within(grid), {VALUES: blocks(tile, grid, self.settings.block_m)})
