"""Burned and control pixels, and the spatial blocks."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.sampling.settings import LabelSettings
from embercube.zarr_store.layer import Layer


class Label(IntEnum):
    """The codes of a cube's `label`. Negative ones are never sampled."""

    BURNED = 1
    CONTROL = 0
    OUTSIDE = -1
    """Beyond the margin."""
    EDGE = -2
    """Too near the perimeter, on either side."""
    WATER = -3
    """Would be burned or a control, but lies on the water mask."""
    OTHER_FIRE = -4
    """Would be a control, but another fire burned it."""
    REBURN = -5
    """Would be burned, but another fire burned it before this one began."""


LAYERS = {
    "label": Layer(
        (), "int8", "class", -1, {"water": "uint8"}, {code.value: code.name.lower() for code in Label}
    ),
    "block": Layer((), "int32", "class", -1),
}


@dataclass(frozen=True)
class Scar:
    """A fire's perimeter and the other burns around it, all in the fire's zone.

    `earlier` burned between the start of the descriptor year and ignition; `later` from then to the end of
    the fire's year, or of its season.
    """

    perimeter: BaseGeometry
    earlier: tuple[BaseGeometry, ...] = ()
    later: tuple[BaseGeometry, ...] = ()

    @cached_property
    def _outline(self) -> np.ndarray:
        from embercube.cube.sampling.distance import edges

        return edges(self.perimeter)

    def labels(self, window: Window, settings: LabelSettings, water: np.ndarray | None = None) -> np.ndarray:
        """Label each pixel of a window by the position of its centre."""
        from embercube.cube.sampling.distance import beyond, inside

        limits = settings.interior_m, settings.exclusion_m, settings.margin_m
        far, within = beyond(self._outline, window, limits), inside(self._outline, window)
        # Indexed by the bits: beyond the interior distance, the exclusion, the margin; inside the perimeter.
        codes = np.full(16, Label.EDGE, np.int8)
        codes[[2, 3]], codes[4:8], codes[9::2] = Label.CONTROL, Label.OUTSIDE, Label.BURNED
        labels = codes.take(far | (within.view(np.uint8) << 3))
        if self.earlier or self.later:
            earlier = covered(self.earlier, window)
            labels[(labels == Label.BURNED) & earlier] = Label.REBURN
            labels[(labels == Label.CONTROL) & (earlier | covered(self.later, window))] = Label.OTHER_FIRE
        if water is not None:
            labels[(labels >= Label.CONTROL) & water] = Label.WATER
        return labels


def covered(polygons: tuple[BaseGeometry, ...], window: Window) -> np.ndarray:
    """Return the pixels whose centres lie inside any of the polygons."""
    from embercube.cube.sampling.distance import edges, inside

    mask = np.zeros(window.shape, bool)
    for polygon in polygons:
        part = window.overlap(Window.around(window.epsg, polygon.bounds))
        if part.size:
            mask[part.within(window)] |= inside(edges(polygon), part)
    return mask


def too_thin(perimeter: BaseGeometry, interior_m: float) -> bool:
    """Tell whether no point at all lies more than `interior_m` inside a projected perimeter."""
    rings = len(shapely.get_rings(shapely.get_parts(perimeter)))
    rim = interior_m * perimeter.length + rings * math.pi * interior_m**2
    return perimeter.area <= rim and perimeter.buffer(-interior_m).is_empty


def blocks(window: Window, grid: Window, block_m: float) -> np.ndarray:
    """Number the squares, whose edges lie on multiples of `block_m`, row by row from a cube's north-west."""
    west, _, east, north = grid.bounds
    half = PIXEL_M / 2
    first_column, first_row = (west + half) // block_m, (north - half) // block_m
    per_row = (east - half) // block_m - first_column + 1
    rows, columns = first_row - window.y // block_m, window.x // block_m - first_column
    return (rows * per_row).astype(np.int32)[:, None] + columns.astype(np.int32)
