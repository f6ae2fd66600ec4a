"""Sum a finished area map over polygons."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import pandas as pd
import shapely
from rasterio.windows import Window as Box
from shapely.geometry.base import BaseGeometry

from embercube.cube.grid import Window
from embercube.cube.maps.geotiff import open_cog
from embercube.cube.maps.outlines import cover, pixel_hectares
from embercube.cube.maps.styles import CLASSES
from embercube.zarr_store.location import Location

NEEDED = ("score", "classes", "applicability", "non_burnable", "recently_burned")
SHARES = [f"{name.replace(' ', '_')}_share" for name in CLASSES]
MEANS = [*SHARES, "mean_score", "applicable_share", "recently_burned_share"]


def tally(folder: Location, grid: Window, zones: Sequence[BaseGeometry]) -> pd.DataFrame:
    """Return one row per zone, given in the map's metres. Means and shares are of its burnable land."""
    sums, tree = np.zeros((len(zones), 2 + len(MEANS))), shapely.STRtree(zones)
    with ExitStack() as stack:
        files = [stack.enter_context(open_cog(folder / f"{name}.tif")) for name in NEEDED]
        for tile in grid.tiles():
            if not len(touching := tree.query(shapely.box(*tile.bounds), predicate="intersects")):
                continue
            planes = [file.read(1, window=Box.from_slices(*tile.within(grid))) for file in files]
            area = pixel_hectares(tile)
            for number in touching:
                part = tile.overlap(Window.around(tile.epsg, zones[number].bounds, pixel=tile.pixel))
                if not part.size:
                    continue
                inside = cover([zones[number]], part)
                score, classes, applicable, barren, burned = (p[part.within(tile)][inside] for p in planes)
                land = classes > 0
                counts = [np.count_nonzero(mask) for mask in (barren != 255, barren == 1)]
                counts += np.bincount(classes, minlength=6)[1:].tolist()
                totals = [plane[land].sum(dtype=float) for plane in (score, applicable, burned)]
                sums[number] += np.array(counts + totals) * area
    table = pd.DataFrame(sums, columns=["mapped_ha", "non_burnable_ha", *MEANS])
    table.insert(2, "burnable_ha", table[SHARES].sum(axis=1))
    table[MEANS] = table[MEANS].div(table["burnable_ha"], axis=0)
    return table
