"""Move 10 m UTM tiles onto another grid, one tile at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from embercube.cube.area import project
from embercube.cube.errors import InputError
from embercube.cube.grid import PIXEL_M, Window
from embercube.cube.io.spill import Handle, SpillBuffer
from embercube.cube.resample import Warp, mean_of
from embercube.cube.sources.base import Tile
from embercube.cube.sources.footprints import graticule, ground
from embercube.zarr_store.layer import VALUES, Arrays, Layer

BLOCK = 64
"""Side of the squares of the new grid that are summed. Only those on the edge of a 10 m tile stay open."""
DECODED_VALUES = 1 << 18
"""Decoded at once, which is few enough to stay in the processor's cache."""
WAITING_BYTES = 160 << 20
"""Memory for the finished squares of unfinished windows. More go to a scratch file."""


def utm_tiles(windows: Sequence[Window]) -> list[Window]:
    """Return the 10 m tiles that some windows are made from, zone by zone.

    A UTM grid is made from its own zone. On any other grid, a pixel is made from the zone of its centre.
    """
    grid = windows[0]
    if grid.utm_zone:
        return _tiles_of(ground(windows, grid.epsg), grid.epsg)
    margin = grid.pixel + PIXEL_M
    land = ground(windows, 4326, margin)
    west, south, east, north = land.bounds
    if land.is_empty or east - west > 180 or south < -80 or north > 84:
        raise InputError(
            "it is read in UTM zones, so the area must lie between 80°S and 84°N, and on one side of the "
            "antimeridian. Take the area in parts."
        )
    tiles = []
    for zone in range(int((west + 180) // 6), int((east + 180) // 6) + 1):
        for first, latitude in ((32601, 90), (32701, -90)):
            part = land & shapely.box(zone * 6 - 180, 0, zone * 6 - 174, latitude)
            if part.area:
                tiles += _tiles_of(project(part, first + zone).buffer(margin), first + zone)
    return tiles


def _tiles_of(land: BaseGeometry, epsg: int | str) -> list[Window]:
    """Return the bounding pixels of some land in each 10 m tile."""
    cells = Window.around(epsg, land.bounds).tiles()
    parts = shapely.intersection(land, shapely.box(*np.transpose([cell.bounds for cell in cells])))
    return [Window.around(epsg, part.bounds) for part in parts if part.area]


def _made_from(block: Window, epsg: int | str) -> np.ndarray:
    """Return the pixels of a block that are made from a UTM zone."""
    if block.utm_zone:
        return np.ones(block.shape, bool)
    rows, columns = graticule(block, 6)
    return np.where(rows < 15, 32601, 32701) + columns == epsg


class _Nearest:
    """A block at 10 m, whose pixels keep the stored values under their centres."""

    def __init__(self, layer: Layer, block: Window) -> None:
        self.block, self.arrays = block, layer.empty(block.shape)

    def add(self, tile: Tile) -> None:
        source = tile.window
        warp = Warp(self.block, source.epsg, source.transform, source.shape)
        if box := warp.needs("nearest"):
            reached = warp.nearest(np.ones(tile.arrays[VALUES][0][box].shape, np.uint8)) > 0
            reached &= _made_from(self.block, source.epsg)
            for name, values in tile.arrays.items():
                np.copyto(self.arrays[name], warp.nearest(values[..., *box]), where=reached)

    def result(self) -> Arrays:
        return self.arrays


class _Mean:
    """A coarser block, whose pixels take the area mean of the decoded values, and of the quality arrays."""

    def __init__(self, layer: Layer, block: Window) -> None:
        self.layer, self.block = layer, block
        self.quality = [name for name in layer.extras if name not in layer.value_arrays]
        self.totals = np.zeros((len(layer.bands) + len(self.quality), *block.shape))
        self.shares = np.zeros_like(self.totals, np.float32)

    def _planes(self, arrays: Arrays) -> Iterator[np.ndarray]:
        """Yield the decoded bands a few at a time, then the quality arrays."""
        step = max(1, DECODED_VALUES // arrays[VALUES][0].size)
        for first in range(0, len(self.layer.bands), step):
            yield self.layer.decode(arrays | {VALUES: arrays[VALUES][first : first + step]})
        for name in self.quality:
            yield arrays[name][None].astype(np.float32)

    def add(self, tile: Tile) -> None:
        source = tile.window
        warp = Warp(self.block, source.epsg, source.transform, source.shape)
        if not (box := warp.needs("average")):
            return
        own, first = _made_from(self.block, source.epsg), 0
        for planes in self._planes({name: values[..., *box] for name, values in tile.arrays.items()}):
            totals, shares = warp.sums(planes)
            bands = slice(first, first := first + len(planes))
            if not own.all():
                totals, shares = totals * own, shares * own
            self.totals[bands] += totals
            self.shares[bands] += shares

    def result(self) -> Arrays:
        means, count = mean_of(self.totals.astype(np.float32), self.shares), len(self.layer.bands)
        arrays = self.layer.encode(means[:count])
        for name, mean in zip(self.quality, means[count:], strict=True):
            dtype = np.dtype(self.layer.extras[name])
            arrays[name] = (mean if dtype.kind == "f" else np.rint(np.nan_to_num(mean))).astype(dtype)
        return arrays


def _blocks_reached(source: Window, windows: Sequence[Window]) -> list[tuple[Window, Window]]:
    """List the blocks that a 10 m tile may add to, each with its window."""
    grid = windows[0]
    reach = Window.around(grid.epsg, source.footprint(grid.epsg).bounds, pixel=grid.pixel)
    reach = reach if source.epsg == grid.epsg else reach.grown(1)
    reached = []
    for window in windows:
        if (part := window.overlap(reach)).size:
            top, left = part.top // BLOCK * BLOCK, part.left // BLOCK * BLOCK
            whole = part.at(top, left, -(-part.bottom // BLOCK) * BLOCK, -(-part.right // BLOCK) * BLOCK)
            reached += [(window, block) for block in window.overlap(whole).tiles(BLOCK)]
    return reached


def regrid(
    layer: Layer, windows: Sequence[Window], sources: Sequence[Window], tiles: Iterator[Tile]
) -> Iterator[Tile]:
    """Yield each window as soon as the 10 m `tiles`, one for each of `sources`, have covered it."""
    reached = {source: _blocks_reached(source, windows) for source in sources}
    awaited: dict[Window, dict[Window, int]] = {window: defaultdict(int) for window in windows}
    for pairs in reached.values():
        for window, block in pairs:
            awaited[window][block] += 1
    new_block = _Nearest if windows[0].pixel == PIXEL_M else _Mean
    open_blocks: dict[Window, _Nearest | _Mean] = {}
    waiting: dict[Window, list[tuple[Window, str, Handle]]] = defaultdict(list)
    unfinished = {window: Tile(window, {}) for window in windows}

    def finished(buffer: SpillBuffer) -> Iterator[Tile]:
        for window in [window for window in unfinished if not awaited[window]]:
            made = unfinished.pop(window)
            made.arrays = layer.empty(window.shape)
            for block, name, handle in waiting.pop(window, ()):
                buffer.take(handle, made.arrays[name][..., *block.within(window)])
            yield made

    with closing(SpillBuffer(WAITING_BYTES)) as buffer:
        for tile in tiles:
            pairs = reached[tile.window]
            _pass_on_quality(tile, [unfinished[window] for window in dict(pairs)])
            for window, block in pairs:
                if block not in open_blocks:
                    open_blocks[block] = new_block(layer, block)
                open_blocks[block].add(tile)
                awaited[window][block] -= 1
                if not awaited[window][block]:
                    del awaited[window][block]
                    arrays = open_blocks.pop(block).result()
                    waiting[window] += [(block, name, buffer.put(arrays[name])) for name in arrays]
            del tile
            yield from finished(buffer)
        yield from finished(buffer)


def _pass_on_quality(tile: Tile, made: Sequence[Tile]) -> None:
    """Give a 10 m tile's notes to all the tiles made from it, and its counts to one of them."""
    for other in made:
        other.notes |= tile.notes
        other.skipped |= tile.skipped
    for other in made[:1]:
        for cause, count in tile.counts.items():
            other.counts[cause] = other.counts.get(cause, 0) + count
