"""The second pass: stack the clear blocks strip by strip, reduce them, and hand out finished tiles."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from embercube.cube.grid import TILE, Window
from embercube.cube.io.cog import BlockReader, Part
from embercube.cube.io.spill import Handle, SpillBuffer
from embercube.cube.sources.base import Tile
from embercube.cube.sources.sentinel2.bands import INDICES, CompositeBands
from embercube.cube.sources.sentinel2.clouds import Contribution, SceneSelection, cut
from embercube.cube.sources.sentinel2.kernel import load_kernel, summarise
from embercube.cube.sources.sentinel2.placement import RUN, WARPED, View
from embercube.zarr_store.layer import VALUES, Arrays

STACK_BYTES = 400 << 20
"""Memory for the scenes of one strip: a whole cell of 73 scenes, or half a cell of 146."""
SLACK = 4 * RUN


class Strip(NamedTuple):
    """Some rows of a cell."""

    window: Window
    scenes: Sequence[Contribution]
    parts: list[Part]
    """For each scene and band."""
    first_part: int
    """How many parts the earlier strips have."""
    starts: list[int]


def _length(view: View, window: Window) -> int:
    """Return the uint16 elements that a band takes in the stack, rounded up to whole runs."""
    height, width = window.shape
    size = {WARPED: 2 * height * width, 1: height * width, 2: (height // 2 + 2) * (width // 2 + 2)}[view.step]
    return size // RUN * RUN + SLACK


def _starts(scenes: Sequence[Contribution], window: Window) -> list[int]:
    """Return where each band of each scene starts in the stack, and then where the last ends."""
    return [0, *accumulate(_length(view, window) for scene in scenes for view in scene.views)]


def _strip_height(cell: Window, scenes: Sequence[Contribution]) -> int:
    """Halve a cell's height until its scenes fit in memory."""
    height = TILE
    while height > 1:
        window = cell._replace(bottom=min(cell.bottom, cell.top + height))
        if 2 * _starts(scenes, window)[-1] <= STACK_BYTES:
            break
        height //= 2
    return height


def _strips(selection: SceneSelection) -> list[Strip]:
    """Cut the cells that have any scene into strips."""
    strips, first_part = [], 0
    for cell, scenes in selection.contributions.items():
        for window in cut(cell, selection.corner, _strip_height(cell, scenes)) if scenes else ():
            parts = []
            for scene in scenes:
                for view, needed in zip(scene.views, scene.blocks, strict=True):
                    box = view.box(window) or (slice(0, 1), slice(0, 1))
                    blocks = [block for block in view.image.blocks(*box, [view.band]) if block in needed]
                    parts.append(Part(view.image, *box, [view.band], 0, blocks))
            strips.append(Strip(window, scenes, parts, first_part, _starts(scenes, window)))
            first_part += len(parts)
    return strips


def _load_scene(reader: BlockReader, strip: Strip, number: int, stack: np.ndarray) -> list[tuple[int, ...]]:
    """Read one of a strip's scenes into the stack, and return the layout of its bands."""
    window, views = strip.window, strip.scenes[number].views
    layout: list[tuple[int, ...]] = []
    for index, view in enumerate(views, number * len(views)):
        part, start = strip.parts[index], strip.starts[index]
        if view.step == WARPED:
            source = reader.read_part(strip.first_part + index)[0]
            if source.dtype.kind == "i" or view.image.fill:
                source = np.where((source == 0) | (source == view.image.fill), 0, source.clip(1))
            origin = part.rows.start, part.columns.start
            blended = view.warp(window).bilinear(source, 0, origin).ravel() if part.blocks else 0
            stack[start : start + 2 * window.size].view(np.float32)[:] = blended
            layout.append((WARPED, start // 2, window.shape[1], 0, 0))
        else:
            _, height, width = part.shape
            reader.read_part(
                strip.first_part + index, stack[start : start + height * width].reshape(part.shape)
            )
            phases = (window.top - view.top - 1) % 2, (window.left - view.left - 1) % 2
            layout.append((view.step, start, width, *phases))
    return layout


def _cells(
    selection: SceneSelection, features: CompositeBands, spill: SpillBuffer, threads: int
) -> Iterator[tuple[Window, Arrays]]:
    """Yield each cell's arrays. While the caller stores them, the next strip is read."""
    strips = _strips(selection)
    parts = [part for strip in strips for part in strip.parts]
    owners = [scene.id for strip in strips for scene in strip.scenes for _ in scene.views]
    stack = np.zeros(max((strip.starts[-1] for strip in strips), default=0), np.uint16)
    number = features.bands.index
    pairs = [[number(band) for band in INDICES[index]] for index in features.indices]
    pairs += [[number(band), -1] for band in features.medians]
    with ExitStack() as cleanup:
        reader = BlockReader(parts, lambda part, error: selection.damaged(owners[part], error))
        cleanup.callback(reader.close)
        pool = ThreadPoolExecutor(threads, thread_name_prefix="embercube-composite")
        cleanup.callback(pool.shutdown, cancel_futures=True)
        loads = (
            [pool.submit(_load_scene, reader, strip, number, stack) for number in range(len(strip.scenes))]
            for strip in strips
        )
        loading, waiting = next(loads, []), deque(strips)
        load_kernel()
        for cell, scenes in selection.contributions.items():
            arrays = features.layer.empty(cell.shape)
            masks = [spill.take(scene.mask).view(np.uint64) for scene in scenes]
            offsets = np.array([scene.offset for scene in scenes], np.float32)
            while waiting and waiting[0].scenes is scenes:
                rows, _ = waiting.popleft().window.within(cell)
                served = np.stack([mask[rows] for mask in masks])
                layout = np.array([future.result() for future in loading])
                inputs = stack, layout, served, offsets, np.array(pairs), rows.start
                reduce = partial(summarise, *inputs, arrays[VALUES], arrays["clear_count"], threads)
                list(pool.map(reduce, range(threads)))
                loading = next(loads, [])
            yield cell, arrays
            del arrays


def composite(
    selection: SceneSelection,
    windows: Sequence[Window],
    features: CompositeBands,
    spill: SpillBuffer,
    threads: int,
) -> Iterator[Tile]:
    """Yield each window as soon as the last cell that covers it is reduced."""
    last = {
        window: cell for cell in selection.contributions for window in windows if window.overlap(cell).size
    }
    waiting: dict[Window, list[tuple[Window, str, Handle]]] = defaultdict(list)
    for cell, arrays in _cells(selection, features, spill, threads):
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
