"""The first pass over a task's scenes: read the classifications, and decide which scene serves each pixel.

Nothing else of a scene is opened unless it has a clear pixel to give.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from embercube.cube.errors import InputError
from embercube.cube.grid import TILE, Window
from embercube.cube.io.cog import BlockReader, CorruptFile, Image, Part, open_image
from embercube.cube.io.image import Block
from embercube.cube.io.spill import Handle, SpillBuffer
from embercube.cube.sources.sentinel2 import offsets
from embercube.cube.sources.sentinel2.bands import RED, SCL
from embercube.cube.sources.sentinel2.placement import WARPED, View, pack
from embercube.cube.sources.sentinel2.scenes import Scene
from embercube.zarr_store.location import Location

OVERPASSES_AT_ONCE = 32
UNUSABLE = (CorruptFile, FileNotFoundError)


class Contribution(NamedTuple):
    """What one scene gives to one cell."""

    id: str
    offset: int
    mask: Handle
    views: list[View]
    blocks: list[set[Block]]


def cut(window: Window, corner: tuple[int, int], height: int = TILE) -> list[Window]:
    """Cut a window along a lattice that has a node at the corner, row by row."""
    tops = range(window.top - (window.top - corner[0]) % height, window.bottom, height)
    lefts = range(window.left - (window.left - corner[1]) % TILE, window.right, TILE)
    return [window.overlap(Window(window.epsg, y, x, y + height, x + TILE)) for y in tops for x in lefts]


def _clear(view: View, cell: Window, codes: np.ndarray, dark_is_clear: bool) -> np.ndarray:
    """Return the cell's clear pixels as a packed mask, from the classes in its box."""
    clear = (codes >= 4) & (codes <= 7)
    if dark_is_clear:
        clear |= codes == 2
    if view.step == WARPED:
        return pack(view.warp(cell).nearest(clear.view(np.uint8)))
    if view.step == 1:
        return pack(clear)
    (height, width), top, left = cell.shape, (cell.top - view.top) % 2, (cell.left - view.left) % 2
    doubled = (clear * np.uint16(0x0101)).view(np.uint8)
    return pack(doubled[:, left : left + width]).repeat(2, axis=0)[top : top + height]


class SceneSelection:
    """Which scenes give pixels to each cell of a task.

    Cells follow the blocks of the scenes' most common grid, not our tiles, so that little of a decoded
    block has to wait for a later cell.

    Parameters
    ----------
    locate
        Turns an asset's address into a location, signed if need be.
    offset
        Replaces every scene's own offset.
    """

    def __init__(
        self,
        overpasses: Sequence[Sequence[Scene]],
        windows: Sequence[Window],
        bands: Sequence[str],
        locate: Callable[[str], Location],
        spill: SpillBuffer,
        offset: int | None,
        threads: int,
    ) -> None:
        self.skipped: dict[str, str] = {}
        self.notes: dict[str, str] = {}
        self._bands, self._locate, self._spill, self._offset = bands, locate, spill, offset
        self._epsg = int(windows[0].epsg)
        self._images: dict[tuple[str, str], Image] = {}
        """By scene and address. No two scenes share one, so that each can be read on its own thread."""
        scenes = [scene for overpass in overpasses for scene in overpass]
        addresses = [address for scene in scenes for address, _ in scene.assets.values()]
        # One remote file among them makes it worth waiting for several at once.
        self._place = Location(next((address for address in addresses if "://" in address), ""))
        classes = self._place.each(self._open_classes, scenes)
        self._classes = {scene.id: view for scene, view in zip(scenes, classes, strict=True)}
        grids = Counter(
            (view.top % TILE, view.left % TILE) for view in self._classes.values() if view and view.step
        )
        # One pixel short of the block's edge: the last pixel blends with the next block's 20 m pixels.
        top, left = max(grids, key=grids.__getitem__, default=(1, 1))
        self.corner = top - 1, left - 1
        self._wanted: dict[Window, np.ndarray] = {}
        for cell in cut(Window.hull(*windows), self.corner):
            if parts := [part for window in windows if (part := window.overlap(cell)).size]:
                cell = Window.hull(*parts)
                wanted = np.zeros(cell.shape, bool)
                for part in parts:
                    wanted[part.within(cell)] = True
                self._wanted[cell] = pack(wanted)
        self.contributions: dict[Window, list[Contribution]] = {cell: [] for cell in self._wanted}
        pool = ThreadPoolExecutor(threads if self._place.is_local else OVERPASSES_AT_ONCE, "embercube-select")
        try:
            for given in pool.map(self._select, overpasses):
                for cell, contribution in given:
                    self.contributions[cell].append(contribution)
        finally:
            pool.shutdown(cancel_futures=True)

    def _view(self, scene: Scene, band: str) -> View:
        if band not in scene.assets:
            raise FileNotFoundError(f"its item lists no {band}")
        address, number = scene.assets[band]
        if (scene.id, address) not in self._images:
            self._images[scene.id, address] = open_image(self._locate(address))
        image = self._images[scene.id, address]
        if image.crs is None:
            raise CorruptFile(f"{image.location} has no CRS")
        if image.dtype.kind not in "iu":
            raise InputError(
                f"{image.location} holds {image.dtype} values, not the integers of an L2A product. "
                'Use the original files, or source = "raster" for a finished composite.'
            )
        if (number is None and image.count > 1) or (number or 0) >= image.count:
            raise InputError(
                f"{image.location} has {image.count} bands, and item {scene.id} does not say which is "
                f"{band}. Name them all, in order, in the asset's `eo:bands`."
            )
        return View.of(image, number or 0, self._epsg)

    def _open_classes(self, scene: Scene) -> View | None:
        try:
            return self._view(scene, SCL)
        except UNUSABLE as error:
            self.skipped[scene.id] = str(error)
            return None

    def damaged(self, scene: str, error: CorruptFile) -> None:
        self.skipped[scene] = f"{error} The scene is left out there."

    def _masks(self, scene: Scene, view: View, free: dict[Window, np.ndarray]) -> dict[Window, np.ndarray]:
        """Return the scene's clear pixels among the free ones, for each cell that has any."""
        cells, parts = [], []
        for cell, mask in free.items():
            if (box := view.box(cell, blend=False)) and (blocks := view.blocks(cell, mask, blend=False)):
                cells.append(cell)
                wanted = blocks.intersection(view.image.blocks(*box, [view.band]))
                parts.append(Part(view.image, *box, [view.band], 0, sorted(wanted)))
        masks = {}
        with closing(BlockReader(parts, lambda _, error: self.damaged(scene.id, error))) as reader:
            for cell in cells:
                mask = _clear(view, cell, reader.read()[0], scene.dark_is_clear) & free[cell]
                if mask.any():
                    masks[cell] = mask
        return masks

    def _true_offset(self, scene: Scene, classes: View) -> int:
        if self._offset is not None:
            return self._offset
        offset, note = scene.offset, ""
        if offsets.can_be_wrong(scene):
            with suppress(*UNUSABLE):
                offset, note = offsets.judge(scene, *offsets.sample(self._view(scene, RED), classes))
        if note:
            self.notes[scene.id] = note
        return offset

    def _select(self, overpass: Sequence[Scene]) -> list[tuple[Window, Contribution]]:
        """Give each pixel to the first scene of the overpass that sees it clear."""
        free, given = dict(self._wanted), []
        views = [(scene, view) for scene in overpass if (view := self._classes[scene.id])]
        for scene, classes in sorted(views, key=lambda pair: pair[1].step == WARPED):
            try:
                masks = self._masks(scene, classes, free)
                if not masks:
                    continue
                bands = self._place.each(partial(self._view, scene), self._bands)
            except UNUSABLE as error:
                self.skipped[scene.id] = str(error)
                continue
            offset = self._true_offset(scene, classes)
            for cell, mask in masks.items():
                free[cell] = free[cell] & ~mask
                by_layout: dict[tuple, set[Block]] = {}
                for view in bands:
                    if view.layout not in by_layout:
                        by_layout[view.layout] = view.blocks(cell, mask)
                blocks = [by_layout[view.layout] for view in bands]
                given.append((cell, Contribution(scene.id, offset, self._spill.put(mask), bands, blocks)))
        return given
