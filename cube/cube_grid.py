"""Convert between a window of the lattice and the grid that a cube stores."""

from collections.abc import Iterable
from typing import Any

from embercube.cube.grid import TILE, Window
from embercube.zarr_store.cube import Cell, Cube
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import Location
from embercube.zarr_store.metadata import Grid


def store_grid(window: Window) -> Grid:
    west, _, _, north = window.bounds
    return Grid(window.epsg, west, north, *window.shape, window.pixel)


def cube_window(cube: Cube) -> Window:
    """Return a cube's extent on the lattice."""
    grid = cube.grid
    top, left = round(-grid.north / grid.pixel), round(grid.west / grid.pixel)
    return Window(grid.epsg, top, left, top + grid.height, left + grid.width, grid.pixel)


def cube_for(
    location: Location, window: Window, layers: dict[str, Layer], keys: dict[str, str], attrs: dict[str, Any]
) -> Cube:
    """Describe a cube whose study area is a window."""
    padding = window.top % TILE, window.left % TILE
    return Cube(location, store_grid(window.padded), layers, keys, attrs, padding=padding)


def by_cell(window: Window, tiles: Iterable[Window]) -> dict[Cell, Window]:
    """Return the tiles of a study area by their place in its cube."""
    row, column = window.cell
    return {(tile.cell[0] - row, tile.cell[1] - column): tile for tile in tiles}
