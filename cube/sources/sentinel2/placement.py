"""Where a scene's file lies on our grid, and which of its blocks a set of pixels needs."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from embercube.cube.grid import FALSE_NORTHING, PIXEL_M, Window
from embercube.cube.io.cog import Image
from embercube.cube.io.image import Block
from embercube.cube.resample import Warp

Box = tuple[slice, slice]
WARPED, AT_10M = 0, 1
RUN = 64
"""Pixels in one word of a packed mask."""
WARPED_PATCH = 256
"""Side of the squares by which the blocks of a file on another grid are chosen."""

_warp = lru_cache(maxsize=4096)(Warp)


def pack(pixels: np.ndarray) -> np.ndarray:
    """Return a mask as bits, with each row padded to whole 64-bit words."""
    bits = np.zeros((len(pixels), -(-pixels.shape[1] // 64) * 8), np.uint8)
    bits[:, : -(-pixels.shape[1] // 8)] = np.packbits(pixels, axis=1, bitorder="little")
    return bits


def any_set(mask: np.ndarray, window: Window, part: Window) -> bool:
    """Whether the packed mask of a window has a pixel inside another window."""
    part = part.overlap(window)
    if not part.size:
        return False
    rows, columns = part.within(window)
    row = np.bitwise_or.reduce(mask[rows].view(np.uint64), axis=0)
    return bool(int.from_bytes(row.tobytes(), "little") & ((1 << columns.stop) - (1 << columns.start)))


class View(NamedTuple):
    """One band of a file, seen from a zone's 10 m grid."""

    image: Image
    band: int
    step: int = WARPED
    """1 or 2 if the file's pixels are exactly one or two by two of ours, so that no warp is needed."""
    top: int = 0
    left: int = 0

    @classmethod
    def of(cls, image: Image, band: int, epsg: int) -> "View":
        across, skew, west, tilt, down, north = image.transform[:6]
        other_half = epsg + 100 if epsg < 32700 else epsg - 100
        if image.crs == f"EPSG:{other_half}":
            north += FALSE_NORTHING if epsg > other_half else -FALSE_NORTHING
        elif image.crs != f"EPSG:{epsg}":
            return cls(image, band)
        on_grid = across == -down in (PIXEL_M, 2 * PIXEL_M) and not (
            skew or tilt or west % PIXEL_M or north % PIXEL_M
        )
        if not on_grid or image.dtype not in (np.uint8, np.uint16) or image.fill:
            return cls(image, band)
        return cls(image, band, int(across) // PIXEL_M, -int(north) // PIXEL_M, int(west) // PIXEL_M)

    @property
    def layout(self) -> tuple:
        """Equal for views whose blocks lie in the same places."""
        image = self.image
        plane = self.band // image.bands_per_block
        return (
            self.step,
            plane,
            image.crs,
            image.transform[:6],
            image.shape,
            image.block_shape,
            image.bottom_up,
        )

    def warp(self, window: Window) -> Warp:
        return _warp(window, self.image.crs, self.image.transform, self.image.shape)

    def box(self, window: Window, blend: bool = True) -> Box | None:
        """Return the file's pixels that a window needs, with their neighbours if they are to be blended."""
        if self.step == WARPED:
            return self.warp(window).needs("bilinear" if blend else "nearest")
        halo = int(blend and self.step == 2)
        rows, columns = (
            slice((start - origin - halo) // self.step, (stop - 1 - origin + halo) // self.step + 1)
            for start, stop, origin in (
                (window.top, window.bottom, self.top),
                (window.left, window.right, self.left),
            )
        )
        return rows, columns

    def blocks(self, window: Window, mask: np.ndarray, blend: bool = True) -> set[Block]:
        """Return the blocks that the pixels of a packed mask need."""
        if self.step == WARPED:
            patches = [patch for patch in window.tiles(WARPED_PATCH) if any_set(mask, window, patch)]
            boxes = filter(None, (self.box(patch, blend) for patch in patches))
            return {block for box in boxes for block in self.image.blocks(*box, [self.band])}
        halo, needed = int(blend and self.step == 2), set()
        box = self.box(window, blend)
        for block in self.image.blocks(*box, [self.band]) if box else ():
            _, rows, columns = self.image.box(block)
            reach = Window(
                window.epsg,
                self.top + rows.start * self.step - halo,
                self.left + columns.start * self.step - halo,
                self.top + rows.stop * self.step + halo,
                self.left + columns.stop * self.step + halo,
            )
            if any_set(mask, window, reach):
                needed.add(block)
        return needed
