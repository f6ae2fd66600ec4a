"""Resample the files of a mosaic onto windows, in pieces that fit in memory."""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from affine import Affine

from embercube.cube.grid import Window
from embercube.cube.resample import Box, Method, Warp, is_coarser
from embercube.cube.sources.base import Tile
from embercube.cube.sources.raster.file import MOST_VALUES, pixels_in, reading
from embercube.cube.sources.raster.selection import BandSelection
from embercube.zarr_store.layer import VALUES, Layer

if TYPE_CHECKING:
    from embercube.cube.io.image import Image


@dataclass(eq=False)
class Level:
    """A selection on its file's own grid, or on that of an overview."""

    selection: BandSelection
    image: "Image | None"
    """What the block reader reads, if it does."""
    transform: Affine
    shape: tuple[int, int]
    order: list[int] | slice
    """The positions of the layer's bands among the selection's."""

    @classmethod
    def of(cls, selection: BandSelection, overview: int | None, bands: Sequence[str] = ()) -> "Level":
        """`bands` gives the order wanted, if it may differ from the selection's."""
        file, names = selection.file, selection.names
        image = file.image if selection.is_one_image else None
        if image and overview is not None:
            image = image.overviews[overview]
        elif image and not image.by_range:
            image = None
        shape = image.shape if image else file.shape
        transform = selection.transform @ Affine.scale(file.shape[1] / shape[1], file.shape[0] / shape[0])
        order = list(map(names.index, bands)) if len(bands) > 1 and bands != names else slice(None)
        return cls(selection, image, transform, shape, order)

    def offset_of(self, other: "Level") -> tuple[int, int] | None:
        """Return the row and column at which another level starts, if it continues this one's grid."""
        a, b, column, d, e, row = (~self.transform @ other.transform)[:6]
        drift = max(abs(a - 1), abs(b), abs(d), abs(e - 1)) * max(other.shape)
        misfit = max(drift, abs(row - round(row)), abs(column - round(column)))
        same_crs = self.selection.file.crs == other.selection.file.crs
        return (round(row), round(column)) if same_crs and misfit < 0.01 else None


class Read(NamedTuple):
    """A box of a level, and the row and column at which it starts on the grid of the piece that needs it."""

    level: Level
    box: Box
    origin: tuple[int, int]


class TilePart(NamedTuple):
    """What one level gives to a part of a window. The first read is its own, and the rest its neighbours'."""

    warp: Warp
    method: Method
    reads: list[Read]


def _hull(boxes: Sequence[Box]) -> Box:
    rows, columns = (
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*boxes, strict=True)
    )
    return rows, columns


def _shifted(box: Box, row: int, column: int) -> Box:
    return slice(box[0].start + row, box[0].stop + row), slice(box[1].start + column, box[1].stop + column)


def halves(window: Window) -> tuple[Window, Window]:
    """Cut across the rows while that is sensible, since a file in strips is decoded in whole rows."""
    height, width = window.shape
    if height > 1 and 8 * height >= width:
        return window._replace(bottom=window.top + height // 2), window._replace(top=window.top + height // 2)
    return window._replace(right=window.left + width // 2), window._replace(left=window.left + width // 2)


class TileReader:
    """Fills windows from levels, of which the first that has a value wins."""

    def __init__(self, levels: Sequence[Level], layer: Layer, embedding: bool) -> None:
        self.levels, self.layer, self.embedding = levels, layer, embedding
        grids: list[dict[Level, tuple[int, int]]] = []
        for level in levels:
            for grid in grids:
                if offset := next(iter(grid)).offset_of(level):
                    grid[level] = offset
                    break
            else:
                grids.append({level: (0, 0)})
        self._grids = {level: grid for grid in grids for level in grid}

    def tiles(self, wanted: Sequence[tuple[Window, Sequence[Level]]]) -> Iterator[Tile]:
        """Yield a tile for each window, given the levels near it."""
        plans = [[piece for level in near for piece in self._plan(window, level)] for window, near in wanted]
        with closing(_values([read for plan in plans for piece in plan for read in piece.reads])) as values:
            for (window, near), plan in zip(wanted, plans, strict=True):
                tile, filled = Tile(window, {}), np.zeros(window.shape, bool)
                for piece in plan:
                    self._fill(tile, filled, piece, [next(values) for _ in piece.reads])
                tile.arrays = tile.arrays or self.layer.empty(window.shape)
                for level in near:
                    tile.notes |= level.selection.notes
                yield tile

    def _method(self, level: Level, pixel: float) -> Method:
        classes = self.layer.encoding == "class"
        file = level.selection.file
        if not is_coarser(pixel, file.pixel_sides):
            return "nearest" if classes or self.embedding else "bilinear"
        if classes:
            return "commonest"
        # An overview's cells are means already. Where they are nearly as large, a second mean would blur.
        factor = file.shape[1] / level.shape[1]
        return "bilinear" if factor > 1 and pixel < 2 * factor * max(file.pixel_sides) else "average"

    def _plan(self, window: Window, level: Level) -> Iterator[TilePart]:
        crs, method = level.selection.file.crs, self._method(level, window.pixel)
        warp = Warp(window, crs, level.transform, level.shape)
        part = warp.reached()
        if part and part != window:
            warp = Warp(part, crs, level.transform, level.shape)
        box = warp.needs(method)
        if not (part and box):
            return
        size = max(level.selection.depth * pixels_in(box), len(self.layer.bands) * part.size)
        if size > MOST_VALUES and part.size > 1:
            for half in halves(part):
                yield from self._plan(half, level)
            return
        reads = [Read(level, box, (box[0].start, box[1].start))]
        if method != "nearest":
            reads += self._rim(level, box, math.ceil(warp.density) + 1)
        yield TilePart(warp, method, reads)

    def _rim(self, level: Level, box: Box, rim: int) -> Iterator[Read]:
        """Yield what the files that continue a level's grid hold in and around a box, to leave no seam."""
        grid = self._grids[level]
        for other in grid:
            if other is not level:
                row, column = (theirs - ours for theirs, ours in zip(grid[other], grid[level], strict=True))
                rows, columns = (
                    slice(max(side.start - rim, 0), min(side.stop + rim, size))
                    for side, size in zip(_shifted(box, -row, -column), other.shape, strict=True)
                )
                if rows.start < rows.stop and columns.start < columns.stop:
                    yield Read(other, (rows, columns), (rows.start + row, columns.start + column))

    def _fill(self, tile: Tile, filled: np.ndarray, piece: TilePart, arrays: list[np.ndarray]) -> None:
        """Fill the pixels of a piece that are still missing."""
        warp, method, reads = piece
        if self.embedding and method != "nearest":
            arrays = [np.where(data.any(axis=0), data, np.nan) for data in arrays]
        data, origin = _joined(reads, arrays)
        values = getattr(warp, method)(data, np.nan if method in ("nearest", "commonest") else None, origin)
        known = np.isfinite(values).all(axis=0)
        if len(reads) > 1:
            known &= _own_pixels(piece, arrays[0])
        if self.embedding:
            zero = known & ~values.any(axis=0)
            tile.counts["zero_vector"] = tile.counts.get("zero_vector", 0) + int(zero.sum())
            known &= ~zero
        part = warp.window.within(tile.window)
        with np.errstate(invalid="ignore"):
            if not tile.arrays and warp.window == tile.window:
                tile.arrays = {VALUES: values.astype(self.layer.dtype, copy=False)}
                if not known.all():
                    np.copyto(tile.arrays[VALUES], self.layer.fill(), where=~known)
            else:
                tile.arrays = tile.arrays or self.layer.empty(tile.window.shape)
                np.copyto(tile.arrays[VALUES][:, *part], values, "unsafe", where=known & ~filled[part])
        filled[part] |= known


def _joined(reads: Sequence[Read], arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, tuple[int, int]]:
    """Return the reads as one array, in which the first value wins, and its first row and column."""
    if len(reads) == 1:
        return arrays[0], reads[0].origin
    boxes = [_shifted(box, origin[0] - box[0].start, origin[1] - box[1].start) for _, box, origin in reads]
    rows, columns = _hull(boxes)
    shape = len(arrays[0]), rows.stop - rows.start, columns.stop - columns.start
    joined = np.full(shape, np.nan, np.result_type(*{data.dtype for data in arrays}))
    for box, data in zip(boxes, arrays, strict=True):
        part = joined[:, *_shifted(box, -rows.start, -columns.start)]
        np.copyto(part, data, where=np.isnan(part))
    return joined, (rows.start, columns.start)


def _own_pixels(piece: TilePart, data: np.ndarray) -> np.ndarray:
    """Return the pixels that a piece's own file has a value for, as opposed to its neighbours alone."""
    valid = np.isfinite(data).all(axis=0).astype(np.float32)
    if piece.method == "bilinear":
        return piece.warp.nearest(valid, 0, piece.reads[0].origin) > 0
    return piece.warp.sums(valid, None, piece.reads[0].origin)[0] > 1e-6


def _values(reads: Sequence[Read]) -> Generator[np.ndarray, None, None]:
    """Yield each read as (band, y, x) floats. A tiled GeoTIFF's blocks are fetched ahead, and once."""
    hulls = _shared_boxes([read for read in reads if not read.level.image])
    left, kept = Counter(read.level for read in reads), {}
    with ExitStack() as stack:
        if parts := [read for read in reads if read.level.image]:
            from embercube.cube.io.cog import BlockReader, Part

            blocks = BlockReader(
                [Part(level.image, *box, _positions(level)) for level, box, _ in parts if level.image]
            )
            stack.callback(blocks.close)
        for level, box, _ in reads:
            selection = level.selection
            if level.image:
                with reading(level.image.location):
                    values = selection.decode(blocks.read())
            elif hull := hulls.get(level):
                if level not in kept:
                    kept[level] = selection.read(hull)
                values = kept[level][:, *_shifted(box, -hull[0].start, -hull[1].start)]
            else:
                values = selection.read(box)
            left[level] -= 1
            if not left[level]:
                kept.pop(level, None)
            yield values[level.order]


def _positions(level: Level) -> list[int] | None:
    positions = [band.key for band in level.selection.static_bands]
    return None if positions == list(range(len(level.selection.file.bands))) else positions


def _shared_boxes(reads: Sequence[Read]) -> dict[Level, Box]:
    """Return a box that serves all of a level's reads, for as many levels as fit in memory together."""
    boxes: dict[Level, list[Box]] = {}
    for level, box, _ in reads:
        boxes.setdefault(level, []).append(box)
    hulls, room = {}, MOST_VALUES
    for level, own in boxes.items():
        size = level.selection.depth * pixels_in(hull := _hull(own))
        if len(own) > 1 and size <= room:
            hulls[level], room = hull, room - size
    return hulls
