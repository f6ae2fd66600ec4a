"""Compute a fire's labels and blocks, and store them in its cube."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from embercube.cube.cube_grid import cube_window
from embercube.cube.grid import Window
from embercube.cube.sampling.labels import Scar, blocks
from embercube.cube.sampling.settings import LabelSettings
from embercube.cube.sources.base import Found, Source
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES


@dataclass(frozen=True)
class Labelling:
    """All that a fire's labels and blocks depend on."""

    scar: Scar
    settings: LabelSettings
    water: tuple[Source, Found] | None = None

    def fill(self, cube: Cube, tiles: Sequence[Window]) -> None:
        """Store `label` and `block` for some tiles."""
        if self.water is None:
            for tile in tiles:
                self._fill_tile(cube, tile, np.zeros(tile.shape, bool))
            return
        source, found = self.water
        for read in source.read(found, tiles):
            values = np.nan_to_num(found.layer.decode(read.arrays)[0])
            self._fill_tile(cube, read.window, source.is_water(values))

    def _fill_tile(self, cube: Cube, tile: Window, water: np.ndarray) -> None:
        grid = cube_window(cube)
        labels = self.scar.labels(tile, self.settings, water)
        cube.write_tile("label", *tile.within(grid), {VALUES: labels, "water": water.view(np.uint8)})
        cube.write_tile("block", *tile.within(grid), {VALUES: blocks(tile, grid, self.settings.block_m)})
