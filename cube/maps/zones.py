"""Sum a finished area map over polygons."""

import numpy as np
import pandas as pd

from embercube.cube.geometry import on_threads
from embercube.cube.grid import Window
from embercube.cube.io.cog import Part, open_image, read_parts
from embercube.cube.maps.outlines import pixel_hectares
from embercube.cube.maps.styles import CLASSES
from embercube.cube.maps.tiff_blocks import BLOCK
from embercube.cube.polygons import Polygons
from embercube.cube.spans import Outlines, by_window, cut
from embercube.cube.zonal import Stretches
from embercube.zarr_store.location import Location

NEEDED = ("non_burnable", "classes", "score", "applicability", "recently_burned")
SHARES = [f"{name.replace(' ', '_')}_share" for name in CLASSES]
MEANS = [*SHARES, "mean_score", "applicable_share", "recently_burned_share"]


def _stretches(spans: np.ndarray, window: Window) -> Stretches:
    """Place spans in a window's planes, which are one block."""
    starts = (spans[:, 1] - window.top) * window.shape[1] + spans[:, 2] - window.left
    return Stretches.of(spans, np.zeros(len(spans), np.int64), starts)


def _sums(spans: np.ndarray, window: Window, planes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the zones that have pixels in a window, and their sums over those."""
    everywhere = _stretches(spans, window)
    land = _stretches(cut(spans, window, planes[1][0] > 0), window)
    barren, classes, *averaged = (plane.reshape(1, 1, -1) for plane in planes)
    sums = np.zeros((len(everywhere.polygons), 2 + len(MEANS)))
    codes = everywhere.classes(barren)
    sums[:, 0], sums[:, 1] = everywhere.pixels - codes.get(255, 0), codes.get(1, 0)
    codes = land.classes(classes)
    of_land = [codes.get(code, np.zeros(len(land.polygons))) for code in range(1, len(CLASSES) + 1)]
    counts, means = land.moments(np.concatenate(averaged, axis=1, dtype=np.float32))[:2]
    sums[np.searchsorted(everywhere.polygons, land.polygons), 2:] = np.column_stack(
        [*of_land, counts * means]
    )
    return everywhere.polygons, sums


def tally(folder: Location, grid: Window, zones: Polygons) -> pd.DataFrame:
    """Return one row per zone. Means and shares are of its burnable land."""
    images = [open_image(folder / f"{name}.tif") for name in NEEDED]
    near, shapes = zones.near(grid)

    def read(item: tuple[Window, Outlines]) -> tuple[np.ndarray, np.ndarray]:
        window, outlines = item
        planes = list(read_parts([Part(image, *window.within(grid)) for image in images]))
        found, sums = _sums(outlines.spans(window), window, planes)
        return near[found], sums * pixel_hectares(window)

    total = np.zeros((len(zones), 2 + len(MEANS)))
    for numbers, sums in on_threads(read, list(by_window(shapes, grid.blocks(BLOCK)))):
        total[numbers] += sums
    table = pd.DataFrame(total, columns=["mapped_ha", "non_burnable_ha", *MEANS])
    table.insert(2, "burnable_ha", table[SHARES].sum(axis=1))
    table[MEANS] = table[MEANS].div(table["burnable_ha"], axis=0)
    return table
