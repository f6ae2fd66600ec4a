"""Sample yearly descriptors in small windows, so that training fetches few of an area's source blocks."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from shapely.geometry.base import BaseGeometry

from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.maps.outlines import draw_pixels, holds
from embercube.cube.sources import any_grid
from embercube.cube.sources.base import Found, Source

PIXELS = 8
"""Drawn in each window."""
WINDOWS = 512
MOST_SHARE = 0.17
"""Of an area's blocks, the share that a year's windows are expected to touch: safely under a fifth."""
LARGE_AREA_BLOCKS = 64
RASTER_BLOCK = 512
"""The pixels across a block of a source that does not say."""


class WindowBudget(NamedTuple):
    """The side of the windows in pixels, and the most that a year may have; None if there is no limit."""

    side: int
    most: int | None


def window_budget(
    sources: Iterable[tuple[Source, Found]], square_metres: float, pixel: float
) -> WindowBudget:
    """Size the windows by the sources' blocks, and ration them if the area is large and a source remote."""
    blocks, sides = [], []
    for source, found in sources:
        native = found.pixel_m or pixel
        sides.append(max(16 * min(native, pixel), source.block_side * PIXEL_M / 16) / pixel)
        if found.facts.get("download_bytes") or any("://" in item.id for item in found.inputs):
            blocks.append(source.block_side * PIXEL_M or RASTER_BLOCK * native)
    side = 2 ** max(0, math.floor(math.log2(max(sides, default=1))))
    limits = [
        int(MOST_SHARE * square_metres / (block + side * pixel) ** 2)
        for block in blocks
        if square_metres >= LARGE_AREA_BLOCKS * block**2
    ]
    return WindowBudget(side, min(limits, default=None))


def draw_clusters(
    shape: BaseGeometry, size: float, windows: int, side: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return pixels of a shape in up to so many lattice windows, and the number of each one's cluster."""
    seeds = draw_pixels(shape, size, windows, rng)[:, None]
    tried = seeds // side * side + rng.integers(side, size=(len(seeds), 4 * PIXELS, 2))
    tried[:, :1] = seeds
    inside = holds(shape, tried, size)
    inside[:, 0] = True
    kept = inside & (inside.cumsum(axis=1) <= PIXELS)
    return tried[kept], np.nonzero(kept)[0]


def windows_of(pixels: np.ndarray, grid: Window, side: int) -> dict[Window, list[int]]:
    """Return the lattice windows that hold some pixels, each with the numbers of its own."""
    members = defaultdict(list)
    for number, (top, left) in enumerate((pixels // side * side).tolist()):
        members[top, left].append(number)
    return {grid.at(top, left, top + side, left + side): own for (top, left), own in sorted(members.items())}


def read_clusters(source: Source, found: Found, pixels: np.ndarray, grid: Window, side: int) -> np.ndarray:
    """Return the decoded values at some pixels, as float32 (pixels, bands)."""
    windows = windows_of(pixels, grid, side)
    skipped: dict[str, str] = {}
    values = np.full((len(pixels), len(found.layer.bands)), np.nan, np.float32)
    batches = defaultdict(list)
    for window in windows:
        batches[tuple(place // source.task_tiles for place in window.cell)].append(window)
    for batch in batches.values():
        for tile in any_grid.read(source, found, batch):
            own = windows[tile.window]
            rows, columns = (pixels[own] % side).T
            values[own] = found.layer.decode({k: v[..., rows, columns] for k, v in tile.arrays.items()}).T
            skipped |= tile.skipped
    source.check(found, skipped)
    return values
