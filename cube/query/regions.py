"""The pixels whose centres lie in polygons, in pieces of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from embercube.cube.grid import ROUND_TRIP_M, Window, reproject
from embercube.cube.polygons import STEP_DEGREES
from embercube.cube.query.cubes import DECIMALS, Cubes, Reader
from embercube.cube.query.filters import Condition, passing
from embercube.cube.query.rows import Selection, beside

SIDE = 256
"""Pixels along a piece. A piece of 128 float bands takes 34 MB."""


@dataclass(frozen=True)
class Outline:
    """A polygon in a cube's CRS."""

    number: int
    window: Window
    edges: np.ndarray


@dataclass(frozen=True)
class RegionWindow:
    """A window of one cube, and the polygons that reach it. Without `outlines`, all of it counts."""

    number: int
    reader: Reader
    window: Window
    outlines: Sequence[Outline] | None = None

    def _masks(self) -> Iterator[tuple[int, Window, np.ndarray]]:
        if self.outlines is None:
            yield 0, self.window, np.ones(self.window.shape, bool)
            return
        from embercube.cube.sampling.distance import inside

        for outline in self.outlines:
            if (part := self.window.overlap(outline.window)).size:
                yield outline.number, part, inside(outline.edges, part)

    def pixels(self, conditions: Sequence[Condition]) -> np.ndarray:
        """Return the polygon, row and column of each pixel that passes, polygon by polygon."""
        found = [np.empty((3, 0), np.int64)]
        for number, part, mask in self._masks():
            rows, columns = np.nonzero(mask)
            found.append(np.array([np.full(len(rows), number), rows + part.top, columns + part.left]))
        pixels = np.hstack(found)
        return pixels[:, passing(self.reader, conditions, *pixels[1:])] if conditions else pixels

    def mask(self, conditions: Sequence[Condition]) -> np.ndarray:
        """Return the window's pixels that lie in any polygon and pass."""
        mask, within = np.zeros(self.window.shape, bool), np.zeros(self.window.shape, bool)
        for _, part, inside in self._masks():
            within[part.within(self.window)] |= inside
        for tile in self.reader.tiles:
            if (part := tile.overlap(self.window)).size:
                mask[part.within(self.window)] = within[part.within(self.window)]
        if conditions:
            rows, columns = np.nonzero(mask)
            kept = passing(self.reader, conditions, rows + self.window.top, columns + self.window.left)
            mask[:] = False
            mask[rows[kept], columns[kept]] = True
        return mask


def reach(
    cubes: Cubes, polygons: np.ndarray | None
) -> Iterator[tuple[int, Reader, dict[int, shapely.Geometry] | None]]:
    """Yield each cube that longitude, latitude polygons reach, with those polygons by number in its CRS."""
    if polygons is None:
        yield from cubes.each(lambda number: (number, cubes.open(number), None), range(len(cubes.entries)))
        return
    boxes, tree = shapely.box(*cubes.boxes.T), shapely.STRtree(polygons)

    def candidates() -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for number, box in enumerate(boxes):
            near = np.sort(tree.query(box, predicate="intersects"))
            shapes, window = polygons[near], cubes.entries[number].window
            # Far parts of a polygon have no place in this CRS.
            large = ~shapely.contains(box, shapes)
            shapes[large] = shapely.segmentize(shapely.intersection(shapes[large], box), STEP_DEGREES)
            shapes = shapely.transform(reproject(shapes, 4326, window.epsg), lambda xy: xy.round(DECIMALS))
            if shapely.intersects(shapely.box(*window.bounds), shapes).any():
                yield number, near, shapes

    def opened(item: tuple[int, np.ndarray, np.ndarray]) -> tuple[int, Reader, dict[int, shapely.Geometry]]:
        number, near, shapes = item
        reader = cubes.open(number)
        ground = shapely.union_all([shapely.box(*tile.bounds) for tile in reader.tiles]).buffer(-1e-3)
        hit = shapely.intersects(ground, shapes)
        return number, reader, dict(zip(near[hit].tolist(), shapes[hit], strict=True))

    yield from (found for found in cubes.each(opened, candidates()) if found[2])


def outlines_by_window(shapes: dict[int, shapely.Geometry], windows: Sequence[Window]) -> list[list[Outline]]:
    """Return, for each window, the polygons that reach it."""
    from embercube.cube.sampling.distance import edges

    epsg, pixel = windows[0].epsg, windows[0].pixel
    outlines = [
        Outline(n, Window.around(epsg, s.bounds, -ROUND_TRIP_M, pixel), edges(s)) for n, s in shapes.items()
    ]
    tree = shapely.STRtree(shapely.box(*np.transpose([window.bounds for window in windows])))
    found: list[list[Outline]] = [[] for _ in windows]
    for shape, window in tree.query(list(shapes.values()), predicate="intersects").T.tolist():
        found[window].append(outlines[shape])
    return found


def pieces(cubes: Cubes, polygons: np.ndarray | None, *, split: bool = True) -> Iterator[RegionWindow]:
    """Cut the polygons, or else the whole cubes, into pieces.

    With `split`, polygons that overlap heavily go in several pieces of the same window.
    """
    for number, reader, shapes in reach(cubes, polygons):
        windows = [window for tile in reader.tiles for window in tile.tiles(SIDE)]
        if shapes is None:
            yield from (RegionWindow(number, reader, window) for window in windows)
            continue
        for window, outlines in zip(windows, outlines_by_window(shapes, windows), strict=True):
            batch: list[Outline] = []
            size = 0
            for outline in outlines:
                batch.append(outline)
                size += window.overlap(outline.window).size
                if split and size >= 2 * SIDE**2:
                    yield RegionWindow(number, reader, window, batch)
                    batch, size = [], 0
            if batch:
                yield RegionWindow(number, reader, window, batch)


def region_rows(
    selection: Selection, own: pd.DataFrame, polygons: np.ndarray | None
) -> Iterator[pd.DataFrame]:
    """Yield a row for each polygon, cube and pixel that passes. The first table is empty and typed."""

    def read(piece: RegionWindow) -> pd.DataFrame | None:
        picks, rows, columns = piece.pixels(selection.conditions)
        if not len(rows):
            return None
        stored = piece.reader.gather(selection.names, rows, columns)
        return beside(own, picks, selection.table(np.full(len(rows), piece.number), rows, columns, stored))

    none = np.empty(0, np.int64)
    yield beside(own, none, selection.table(none, none, none, selection.empty(0)))
    tables = selection.cubes.each(read, pieces(selection.cubes, polygons))
    yield from (table for table in tables if table is not None)
