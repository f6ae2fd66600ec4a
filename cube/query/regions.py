"""The pixels whose centres lie in polygons, in pieces of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import shapely

from embercube.cube.grid import Window
from embercube.cube.polygons import Polygons
from embercube.cube.query.cubes import Cubes, Reader
from embercube.cube.query.filters import Condition, passing
from embercube.cube.query.rows import Selection, beside

if TYPE_CHECKING:  # Numba loads slowly, and points do without it.
    from embercube.cube.spans import Outlines

SIDE = 256
"""Pixels along a piece. A piece of 128 float bands takes 34 MB."""
FEW_BANDS = 32


def side_for(bands: int) -> int:
    """Return the side of pieces that take at most as much memory as those of 128 bands."""
    return 2 * SIDE if bands <= FEW_BANDS else SIDE


@dataclass(frozen=True)
class RegionWindow:
    """A window of one cube, and the polygons that reach it. Without `outlines`, all of it counts."""

    number: int
    reader: Reader
    window: Window
    outlines: "Outlines | None" = None

    def pixels(self, conditions: Sequence[Condition]) -> np.ndarray:
        """Return the outline, row and column of each pixel that passes, outline by outline."""
        if self.outlines is None:
            top, left, bottom, right = self.window[1:5]
            pixels = np.mgrid[:1, top:bottom, left:right].reshape(3, -1)
        else:
            from embercube.cube.spans import as_pixels

            pixels = as_pixels(self.outlines.spans(self.window))
        return pixels[:, passing(self.reader, conditions, *pixels[1:])] if conditions else pixels

    def mask(self, conditions: Sequence[Condition]) -> np.ndarray:
        """Return the window's pixels that lie in any polygon and pass."""
        mask = self.reader.ground(self.window)
        if self.outlines is not None:
            mask &= self.outlines.mask(self.window)
        if conditions:
            rows, columns = np.nonzero(mask)
            kept = passing(self.reader, conditions, rows + self.window.top, columns + self.window.left)
            mask[:] = False
            mask[rows[kept], columns[kept]] = True
        return mask


class Reached(NamedTuple):
    """A cube, and the polygons that reach it: their numbers, and their shapes in its CRS."""

    number: int
    reader: Reader
    polygons: np.ndarray
    shapes: np.ndarray | None
    """None for the whole cube."""


def reach(cubes: Cubes, polygons: Polygons | None) -> Iterator[Reached]:
    """Yield each cube that polygons reach, or else every cube."""
    if polygons is None:
        first, numbers = np.zeros(1, np.int64), range(len(cubes.entries))
        yield from cubes.each(lambda number: Reached(number, cubes.open(number), first, None), numbers)
        return

    def candidates() -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for number, entry in enumerate(cubes.entries):
            near, shapes = polygons.near(entry.window)
            if shapely.intersects(shapely.box(*entry.window.bounds), shapes).any():
                yield number, near, shapes

    def opened(item: tuple[int, np.ndarray, np.ndarray]) -> Reached:
        number, near, shapes = item
        reader = cubes.open(number)
        ground = shapely.union_all([shapely.box(*tile.bounds) for tile in reader.tiles]).buffer(-1e-3)
        shapely.prepare(ground)
        hit = shapely.intersects(ground, shapes)
        return Reached(number, reader, near[hit], shapes[hit])

    yield from (found for found in cubes.each(opened, candidates()) if len(found.polygons))


def pieces(reached: Reached, side: int = SIDE) -> Iterator[RegionWindow]:
    """Cut the polygons of a cube, or else all of it, into pieces.

    Polygons that overlap heavily go in several pieces of the same window.
    """
    number, reader, _, shapes = reached
    windows = [window for tile in reader.tiles for window in tile.tiles(side)]
    if shapes is None:
        yield from (RegionWindow(number, reader, window) for window in windows)
        return
    from embercube.cube.spans import by_window

    for window, outlines in by_window(shapes, windows):
        yield RegionWindow(number, reader, window, outlines)


def region_rows(selection: Selection, own: pd.DataFrame, polygons: Polygons | None) -> Iterator[pd.DataFrame]:
    """Yield a row for each polygon, cube and pixel that passes. The first table is empty and typed."""

    def read(item: tuple[Reached, RegionWindow]) -> pd.DataFrame | None:
        reached, piece = item
        picks, rows, columns = piece.pixels(selection.conditions)
        if not len(rows):
            return None
        stored = piece.reader.gather(selection.names, rows, columns)
        table = selection.table(np.full(len(rows), piece.number), rows, columns, stored)
        return beside(own, reached.polygons[picks], table)

    none = np.empty(0, np.int64)
    yield beside(own, none, selection.table(none, none, none, selection.empty(0)))
    items = ((reached, piece) for reached in reach(selection.cubes, polygons) for piece in pieces(reached))
    yield from (table for table in selection.cubes.each(read, items) if table is not None)
