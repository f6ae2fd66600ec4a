"""Read tiles from sources and store them in cubes."""

import math
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from embercube.cube.batches import merge_overlaps
from embercube.cube.cube_grid import cube_window
from embercube.cube.grid import TILE, Window
from embercube.cube.sources import any_grid
from embercube.cube.sources.base import Found, Source, Tile
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Arrays, Layer
from embercube.zarr_store.metadata import CHUNK
from embercube.zarr_store.shards import Compressed
from embercube.zarr_store.tile_writer import TileWriter

LARGEST_TILE_BYTES = 256 << 20
"""A larger tile, as one of over 64 float bands is, is read and written in parts."""
PART_BYTES = 128 << 20


@dataclass(frozen=True)
class TileRequest:
    """The tiles that one cube wants of a descriptor."""

    cube: Cube
    found: Found
    tiles: Sequence[Window]


def fill_descriptor(name: str, source: Source, orders: Sequence[TileRequest]) -> None:
    """Store a descriptor's tiles in cubes of one grid, reading shared ground once."""
    wanted = [(order, tile) for order in orders for tile in order.tiles]
    merged = merge_overlaps([tile for _, tile in wanted])
    inputs = {item.id: item for order in orders for item in order.found.inputs}
    found = replace(orders[0].found, inputs=tuple(inputs.values()))
    parts = {part: window for window in merged for part in _parts(window, found.layer)}
    left = Counter(parts.values())
    writers: dict[int, TileWriter] = {}
    reports: dict[Window, Tile] = {}
    with ExitStack() as stack:
        for read in any_grid.read(source, found, list(parts)):
            window = parts.pop(read.window)
            left[window] -= 1
            report = reports.setdefault(window, Tile(window, {}))
            for cause, count in read.counts.items():
                report.counts[cause] = report.counts.get(cause, 0) + int(count)
            report.notes |= read.notes
            report.skipped |= read.skipped
            # Cubes that overlap have the same chunks there.
            known = {array: Compressed() for array in found.layer.dtypes} if merged[window][1:] else None
            for number in merged[window]:
                order, tile = wanted[number]
                quality = _quality(report, inputs.keys() - {item.id for item in order.found.inputs})
                if read.window == window:
                    order.cube.write_tile(name, *_cut(read, tile, order.cube), quality, known)
                    continue
                if (shared := tile.overlap(read.window)).size:
                    if number not in writers:
                        writers[number] = stack.enter_context(closing(TileWriter(order.cube, name)))
                    writers[number].add(*_cut(read, shared, order.cube))
                if not left[window]:
                    with closing(writers.pop(number)) as writer:
                        writer.finish(quality)
            del read, known
    if parts:
        raise RuntimeError(f"the source {source.source!r} yielded no tile for {next(iter(parts))}")


def _parts(window: Window, layer: Layer) -> list[Window]:
    """Cut a window of very many bands into rows of whole chunks, and those again if they must be."""
    pixel_bytes = len(layer.bands) * np.dtype(layer.dtype).itemsize
    if window.size * pixel_bytes <= LARGEST_TILE_BYTES:
        return [window]
    chunks = 2 ** max(math.floor(math.log2(PART_BYTES / (pixel_bytes * CHUNK**2))), 0)
    width = min(chunks * CHUNK, TILE)
    height = chunks * CHUNK**2 // width
    return [
        window.overlap(window.at(top, left, top + height, left + width))
        for top in range(window.top // height * height, window.bottom, height)
        for left in range(window.left // width * width, window.right, width)
    ]


def _cut(read: Tile, part: Window, cube: Cube) -> tuple[slice, slice, Arrays]:
    """Return a part's rows and columns in a cube, and its arrays."""
    arrays = {array: values[..., *part.within(read.window)] for array, values in read.arrays.items()}
    return *part.within(cube_window(cube)), arrays


def _quality(report: Tile, foreign: Set[str]) -> dict[str, Any]:
    """Return what a cube records of a read, without the inputs that only other cubes have."""
    return {
        "counts": report.counts,
        "notes": {key: text for key, text in report.notes.items() if key not in foreign},
        "skipped": {key: text for key, text in report.skipped.items() if key not in foreign},
    }


def fill_each(name: str, source: Source, orders: Sequence[TileRequest]) -> list[Exception | None] | None:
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
