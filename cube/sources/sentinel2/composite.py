"""The second pass: stack the clear blocks strip by strip, reduce them, and hand out finished tiles."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from embercube.cube.grid import TILE, Window
from embercube.cube.io.cog import BlockReader, Part
from embercube.cube.io.spill import Handle, SpillBuffer
from embercube.cube.sources.base import Tile
from embercube.cube.sources.sentinel2.bands import INDICES, CompositeBands
from embercube.cube.sources.sentinel2.clouds import Contribution, SceneSelection, cut
from embercube.cube.sources.sentinel2.kernel import FLOAT32, RUN, summarise
from embercube.cube.sources.sentinel2.placement import WARPED, View
from embercube.zarr_store.layer import VALUES, Arrays

STACK_BYTES = 400 << 20
"""Memory for the scenes of one strip: a whole cell of 73 scenes, or half a cell of 146."""
SLACK = 4 * RUN


class Strip(NamedTuple):
    window: Window
    parts: list[Part]
    """For each scene of the cell and each band."""


def _length(view: View, window: Window) -> int:
    """Return the uint16 elements that a band takes in the stack, rounded up to whole runs."""
    height, width = window.shape
    size = {WARPED: 2 * height * width, 1: height * width, 2: (height // 2 + 2) * (width // 2 + 2)}[view.step]
    return size // RUN * RUN + SLACK


def _stack_length(contributions: Sequence[Contribution], window: Window) -> int:
    return sum(_length(view, window) for scene in contributions for view in scene.views)


def _strips(cell: Window, contributions: Sequence[Contribution], corner: tuple[int, int]) -> Iterator[Strip]:
    """Halve a cell's height until its scenes fit in memory."""
    height = TILE
    while (
        height > 1
        and 2 * _stack_length(contributions, cell._replace(bottom=min(cell.bottom, cell.top + height)))
        > STACK_BYTES
    ):
        height //= 2
    for window in cut(cell, corner, height):
        parts = []
        for scene in contributions:
            for view, needed in zip(scene.views, scene.blocks, strict=True):
                box = view.box(window) or (slice(0, 1), slice(0, 1))
                blocks = [block for block in view.image.blocks(*box, [view.band]) if block in needed]
                parts.append(Part(view.image, *box, [view.band], 0, blocks))
        yield Strip(window, parts)


def _load(
    reader: BlockReader, strip: Strip, contributions: Sequence[Contribution], stack: np.ndarray
) -> np.ndarray:
    """Read a strip's scenes into the stack, and return their layout."""
    window, layout, start = strip.window, [], 0
    for view, part in zip(
        (view for scene in contributions for view in scene.views), strip.parts, strict=True
    ):
        if view.step == WARPED:
            source = reader.read()[0]
            if source.dtype.kind == "i" or view.image.fill:
                source = np.where((source == 0) | (source == view.image.fill), 0, source.clip(1))
            origin = part.rows.start, part.columns.start
            blended = view.warp(window).bilinear(source, 0, origin).ravel() if part.blocks else 0
            stack[start : start + 2 * window.size].view(np.float32)[:] = blended
            layout.append((FLOAT32, start // 2, window.shape[1], 0, 0))
        else:
            _, height, width = part.shape
            reader.read(stack[start : start + height * width].reshape(part.shape))
            phases = (window.top - view.top - 1) % 2, (window.left - view.left - 1) % 2
            layout.append((view.step, start, width, *phases))
        start += _length(view, window)
    return np.reshape(layout, (len(contributions), -1, 5))


def _cells(
    selection: SceneSelection, features: CompositeBands, spill: SpillBuffer
) -> Iterator[tuple[Window, Arrays]]:
    strips = {
        cell: list(_strips(cell, contributions, selection.corner))
        for cell, contributions in selection.contributions.items()
    }
    parts, owners, length = [], [], 0
    for cell, contributions in selection.contributions.items():
        for strip in strips[cell]:
            parts += strip.parts
            owners += [scene.id for scene in contributions for _ in scene.views]
            length = max(length, _stack_length(contributions, strip.window))
    stack = np.zeros(length, np.uint16)
    number = features.bands.index
    pairs = [[number(band) for band in INDICES[index]] for index in features.indices]
    pairs += [[number(band), -1] for band in features.medians]
    with closing(BlockReader(parts, lambda part, error: selection.damaged(owners[part], error))) as reader:
        for cell, contributions in selection.contributions.items():
            arrays = features.layer.empty(cell.shape)
            masks = [spill.take(scene.mask).view(np.uint64) for scene in contributions]
            offsets = np.array([scene.offset for scene in contributions], np.float32)
            for strip in strips[cell] if contributions else ():
                layout, (rows, _) = _load(reader, strip, contributions, stack), strip.window.within(cell)
                served = np.stack([mask[rows] for mask in masks])
                summarise(
                    stack,
                    layout,
                    served,
                    offsets,
                    np.array(pairs),
                    rows.start,
                    arrays[VALUES],
                    arrays["clear_count"],
                )
            yield cell, arrays
            del arrays


def composite(
    selection: SceneSelection, windows: Sequence[Window], features: CompositeBands, spill: SpillBuffer
) -> Iterator[Tile]:
    """Yield each window as soon as the last cell that covers it is reduced."""
    last = {
        window: cell for cell in selection.contributions for window in windows if window.overlap(cell).size
    }
    waiting: dict[Window, list[tuple[Window, str, Handle]]] = defaultdict(list)
    for cell, arrays in _cells(selection, features, spill):
        for window in windows:
            part = window.overlap(cell)
            if not part.size:
                continue
            if last[window] != cell:
                waiting[window] += [
                    (part, name, spill.put(arrays[name][..., *part.within(cell)])) for name in arrays
                ]
                continue
            whole = {
                name: np.empty((*array.shape[:-2], *window.shape), array.dtype)
                for name, array in arrays.items()
            }
            for name in arrays:
                whole[name][..., *part.within(window)] = arrays[name][..., *part.within(cell)]
            for part, name, handle in waiting.pop(window, ()):
                spill.take(handle, whole[name][..., *part.within(window)])
            counts = {"no clear observation": window.size - int(np.count_nonzero(whole["clear_count"]))}
            yield Tile(window, whole, counts, dict(selection.notes), dict(selection.skipped))
            del whole
        del arrays
