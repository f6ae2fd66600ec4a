"""Read tiles from sources, or compute their labels, and store them in cubes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from embercube.cube.batches import merge_overlaps
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.label_settings import LabelSettings
from embercube.cube.labels import Scar, blocks
from embercube.cube.sources.base import Found, Source
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import VALUES
from embercube.zarr_store.metadata import Grid


def store_grid(window: Window) -> Grid:
    west, _, _, north = window.bounds
    return Grid(window.epsg, west, north, *window.shape, PIXEL_M)


def cube_window(cube: Cube) -> Window:
    """Return a cube's extent on its zone's lattice."""
    grid = cube.grid
    top, left = round(-grid.north / PIXEL_M), round(grid.west / PIXEL_M)
    return Window(grid.epsg, top, left, top + grid.height, left + grid.width)


@dataclass(frozen=True)
class Order:
    """The tiles that one cube wants of a descriptor."""

    cube: Cube
    found: Found
    tiles: Sequence[Window]


def fill_descriptor(name: str, source: Source, orders: Sequence[Order]) -> None:
    """Store a descriptor's tiles in cubes of one zone and year, reading shared ground once."""
    wanted = [(order, tile) for order in orders for tile in order.tiles]
    merged = merge_overlaps([tile for _, tile in wanted])
    inputs = {item.id: item for order in orders for item in order.found.inputs}
    for read in source.read(replace(orders[0].found, inputs=tuple(inputs.values())), list(merged)):
        for order, tile in (wanted[number] for number in merged.pop(read.window)):
            foreign = inputs.keys() - {item.id for item in order.found.inputs}
            quality = {
                "counts": {cause: int(count) for cause, count in read.counts.items()},
                "notes": {key: text for key, text in read.notes.items() if key not in foreign},
                "skipped": {key: text for key, text in read.skipped.items() if key not in foreign},
            }
            part = {array: values[..., *tile.within(read.window)] for array, values in read.arrays.items()}
            order.cube.write_tile(name, *tile.within(cube_window(order.cube)), part, quality)
        del read, part
    if merged:
        raise RuntimeError(f"the source {source.source!r} yielded no tile for {next(iter(merged))}")


def fill_each(name: str, source: Source, orders: Sequence[Order]) -> list[Exception | None] | None:
    """Fill the orders together or, if that fails, one by one, so that one fire's bad input spares the rest.

    Returns None, or each order's own error.
    """
    try:
        fill_descriptor(name, source, orders)
        return None
    except Exception:
        if len(orders) == 1:
            raise
    errors: list[Exception | None] = []
    for order in orders:
        try:
            fill_descriptor(name, source, [order])
            errors.append(None)
        except Exception as error:
            errors.append(error)
    return errors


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
