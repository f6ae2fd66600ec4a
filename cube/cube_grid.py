"""Convert between a window of the lattice and the grid that a cube stores."""

from embercube.cube.grid import Window
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.metadata import Grid


def store_grid(window: Window) -> Grid:
    west, _, _, north = window.bounds
    return Grid(window.epsg, west, north, *window.shape, window.pixel)


def cube_window(cube: Cube) -> Window:
    """Return a cube's extent on the lattice."""
    grid = cube.grid
    top, left = round(-grid.north / grid.pixel), round(grid.west / grid.pixel)
    return Window(grid.epsg, top, left, top + grid.height, left + grid.width, grid.pixel)
