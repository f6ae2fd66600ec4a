"""Gaussian means of a layer around each pixel, over valid pixels only.

Each is taken on a coarse grid and interpolated. The coarse cells lie on the grid's own lattice, so a pixel's
value does not depend on the tile that it is computed in.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from embercube.cube.grid import Window
from embercube.cube.jit import kernel
from embercube.cube.maps.static_tiles import StaticTiles

TRUNCATE = 2.5


@kernel()
def _add_counts(
    values: np.ndarray, codes: np.ndarray, nodata: int, top: int, left: int, shift: int, sums: np.ndarray
) -> None:
    """Count each code in each cell, and in the last channel all valid pixels."""
    last, channel = nodata, 0
    for i in range(max(0, -top), min(values.shape[0], (sums.shape[0] << shift) - top)):
        row = sums[(top + i) >> shift]
        for j in range(max(0, -left), min(values.shape[1], (sums.shape[1] << shift) - left)):
            code = values[i, j]
            if code == nodata:
                continue
            if code != last:
                last, channel = code, 0
                while channel < len(codes) and codes[channel] != code:
                    channel += 1
            cell = (left + j) >> shift
            row[cell, channel] += 1
            if channel < len(codes):
                row[cell, len(codes)] += 1


@kernel()
def _add_values(values: np.ndarray, top: int, left: int, shift: int, sums: np.ndarray) -> None:
    """Sum each band in each cell, and count the valid pixels in the last channel."""
    bands = len(values)
    for i in range(max(0, -top), min(values.shape[1], (sums.shape[0] << shift) - top)):
        row = sums[(top + i) >> shift]
        for j in range(max(0, -left), min(values.shape[2], (sums.shape[1] << shift) - left)):
            total = np.float32(0)
            for band in range(bands):
                total += values[band, i, j]
            if np.isfinite(total):
                cell = (left + j) >> shift
                for band in range(bands):
                    row[cell, band] += values[band, i, j]
                row[cell, bands] += 1


@kernel(fastmath={"contract"})
def _interpolate(
    sums: np.ndarray, factor: int, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, first: int
) -> None:
    """Fill columns of `out` from `first` with the ratio of each interpolated channel to the last."""
    width, channels = sums.shape[1], np.uintp(sums.shape[2] - 1)
    flat, target, step = sums.ravel(), out.ravel(), np.float32(1 / factor)
    one, half = np.float32(1), np.float32(0.5)
    for n in range(len(rows)):
        y, x = (np.float32(rows[n]) + half) * step - half, (np.float32(columns[n]) + half) * step - half
        i, j = int(y), int(x)
        down, right = y - np.float32(i), x - np.float32(j)
        a = np.uintp((i * width + j) * sums.shape[2])
        b, c = a + np.uintp(sums.shape[2]), a + np.uintp(width * sums.shape[2])
        d = c + np.uintp(sums.shape[2])
        wa, wb, wc, wd = (
            (one - down) * (one - right),
            (one - down) * right,
            down * (one - right),
            down * right,
        )
        valid = wa * flat[a + channels] + wb * flat[b + channels]
        valid += wc * flat[c + channels] + wd * flat[d + channels]
        scale = one / valid if valid > 0 else np.float32(np.nan)
        at = np.uintp(n * out.shape[1] + first)
        for k in range(channels):
            target[at + k] = scale * (
                wa * flat[a + k] + wb * flat[b + k] + wc * flat[c + k] + wd * flat[d + k]
            )


@dataclass(frozen=True, eq=False)
class CoarseGrid:
    """Sums as (y, x, channel) over a window, in cells of `factor` pixels. The last is the weight."""

    window: Window
    factor: int
    sums: np.ndarray

    @classmethod
    def around(cls, window: Window, factor: int, channels: int, rim: int = 0) -> "CoarseGrid":
        """Return zeros on the cells that a window is interpolated from, and on a `rim` of more cells."""
        grown = window.grown(factor // 2 + 1 + rim * factor)
        top, left = grown.top // factor, grown.left // factor
        bottom, right = -(-grown.bottom // factor), -(-grown.right // factor)
        pixels = window.at(top * factor, left * factor, bottom * factor, right * factor)
        return cls(pixels, factor, np.zeros((bottom - top, right - left, channels + 1), np.float32))

    def cell_centres(self) -> np.ndarray:
        """Return x and y as (cells, 2)."""
        x, y = (along.reshape(-1, self.factor).mean(axis=1) for along in (self.window.x, self.window.y))
        return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)

    def fill(self, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, first: int) -> None:
        """Write the means at some pixels of the grid into the columns of `out` from `first`."""
        _interpolate(self.sums, self.factor, rows - self.window.top, columns - self.window.left, out, first)


def cell_pixels(sigma_m: float, pixel: float) -> int:
    """Return the side of the coarse cells for a scale: a power of two."""
    return 2 ** max(1, math.floor(math.log2(sigma_m / pixel / 1.2)))


def _blur(sigma_m: float, pixel: float) -> tuple[float, int]:
    """Return the sigma and radius, in cells, that remain after the cells and their interpolation."""
    sigma = math.sqrt(max((sigma_m / pixel / cell_pixels(sigma_m, pixel)) ** 2 - 0.25, 0))
    return sigma, round(TRUNCATE * sigma)


def reach(sigma_m: float, pixel: float) -> int:
    """Return how many pixels away a pixel can still count towards a mean."""
    return (_blur(sigma_m, pixel)[1] + 2) * cell_pixels(sigma_m, pixel)


def surroundings(
    stored: StaticTiles, codes: Sequence[int], scales_m: Sequence[float], window: Window
) -> list[CoarseGrid]:
    """Return for each scale the means over a window: the shares of a class layer's `codes`, or the bands."""
    layer, is_class = stored.layer, stored.layer.encoding == "class"
    channels, blurs = len(codes if is_class else layer.bands), [_blur(s, window.pixel) for s in scales_m]
    grids = [
        CoarseGrid.around(window, cell_pixels(scale, window.pixel), channels, radius)
        for scale, (_, radius) in zip(scales_m, blurs, strict=True)
    ]
    known = np.array(codes, np.int64)
    for chunk, values in stored.chunks(window.hull(*(grid.window for grid in grids))) if grids else ():
        for grid in grids:
            place = chunk.top - grid.window.top, chunk.left - grid.window.left, grid.factor.bit_length() - 1
            if is_class:
                _add_counts(values[0], known, layer.nodata, *place, grid.sums)
            else:
                _add_values(values.astype(np.float32, copy=False), *place, grid.sums)
    for grid, (sigma, radius) in zip(grids, blurs, strict=True):
        if radius:
            ndimage.gaussian_filter(grid.sums, sigma, output=grid.sums, radius=radius, axes=(0, 1))
    return grids
