"""The pixels under points."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from embercube.cube.query.cubes import Cubes, pixels_at
from embercube.cube.query.rows import Selection, beside

POINTS_PER_BATCH = 200_000


def locate(cubes: Cubes, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return point, cube number, row and column for each point and cube that holds it, ordered by point.

    A point that none holds appears once, with cube number -1. Only cubes near a point are opened.
    """
    grids = defaultdict(list)
    for number, entry in enumerate(cubes.entries):
        grids[entry.window.epsg, entry.window.pixel].append(number)
    wrapped = (lon + 180) % 360 - 180

    def candidates() -> Iterator[tuple[int, np.ndarray]]:
        for numbers in grids.values():
            # Far from the ground that it is meant for, a projection fails.
            boxes = cubes.boxes[numbers]
            (west, south), (east, north) = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
            near = np.flatnonzero((wrapped >= west) & (wrapped <= east) & (lat >= south) & (lat <= north))
            if not len(near):
                continue
            pixels = np.array([near, *pixels_at(cubes.entries[numbers[0]].window, lon[near], lat[near])])
            pixels = pixels[:, np.argsort(pixels[1])]
            for number in numbers:
                window = cubes.entries[number].window
                strip = pixels[:, slice(*np.searchsorted(pixels[1], [window.top, window.bottom]))]
                inside = strip[:, (strip[2] >= window.left) & (strip[2] < window.right)]
                if inside.size:
                    yield number, inside

    def held(candidate: tuple[int, np.ndarray]) -> np.ndarray:
        number, pixels = candidate
        return np.insert(pixels[:, cubes.open(number).holds(*pixels[1:])], 1, number, axis=0)

    found = np.hstack([np.empty((4, 0), np.int64), *cubes.each(held, candidates())])
    alone = np.flatnonzero(np.bincount(found[0], minlength=len(lon)) == 0)
    nowhere = np.full((4, len(alone)), -1)
    nowhere[0] = alone
    found = np.hstack([found, nowhere])
    return found[:, np.lexsort((found[1], found[0]))]


def point_rows(
    selection: Selection, own: pd.DataFrame, lon: np.ndarray, lat: np.ndarray
) -> Iterator[pd.DataFrame]:
    """Yield, in order, a row for each point and cube that holds it, or one that says that none does."""
    found = locate(selection.cubes, lon, lat)
    for start in range(0, max(found.shape[1], 1), POINTS_PER_BATCH):
        points, numbers, rows, columns = found[:, start : start + POINTS_PER_BATCH]
        passed, stored = selection.read(numbers, rows, columns)
        table = selection.table(numbers, rows, columns, stored)
        table = beside(own, points, pd.DataFrame({"covered": numbers >= 0}), table)
        yield table if passed.all() else table[passed]
