"""Resample any georeferenced grid onto a window, with a result that does not depend on the window.

Only a coarse mesh of pixel centres goes through PROJ, and positions between its nodes are interpolated.
The mesh is anchored on the origin of the CRS, so a pixel lands on the same spot however it is asked for.
"""

import math
from functools import cached_property
from typing import Literal

import numpy as np
from affine import Affine

from embercube.cube import resample_kernels as kernels
from embercube.cube.grid import Window, transformer
from embercube.cube.resample_kernels import FAR, HALF, Place

Method = Literal["nearest", "bilinear", "average", "commonest"]
Box = tuple[slice, slice]
SAME_M = 0.001
"""A shift between two CRSs that counts as none, such as that between WGS 84 and ETRS89 in one UTM zone."""


def mesh_step(pixel: float) -> int:
    """Return the pixels between mesh nodes: 32 at 10 m, and few enough to err by 0.001 of a pixel."""
    return 2 ** min(max(int(math.log2(30_000 / pixel) / 2), 0), 5)


def is_coarser(pixel: float, source_sides: tuple[float, float]) -> bool:
    """Return whether a pixel takes the mean or commonest of source pixels with these sides, in metres."""
    return pixel > 1.05 * max(source_sides) or pixel > 1.5 * min(source_sides)


class Warp:
    """Where the pixels of a window lie in a source grid. Build it once for all bands and scenes on that grid.

    Parameters
    ----------
    window
        The pixels wanted.
    crs
        The source's EPSG code or WKT.
    transform
        From the source's column and row to its coordinates. It may be bottom-up or rotated.
    shape
        The source's rows and columns.

    Notes
    -----
    Each method takes `data` as (y, x) or (band, y, x), and `origin`, the source row and column of its first
    pixel. By default `data` is taken to be the box that `needs` returns for that method.
    """

    def __init__(self, window: Window, crs: int | str, transform: Affine, shape: tuple[int, int]) -> None:
        self.window, self.shape = window, shape
        self._step = step = mesh_step(window.pixel)
        self._corner = (int(window.top % step), int(window.left % step))
        rows = np.arange(window.top - self._corner[0], window.bottom + step, step)
        columns = np.arange(window.left - self._corner[1], window.right + step, step)
        x, y = np.meshgrid((columns + 0.5) * window.pixel, -(rows + 0.5) * window.pixel)
        if crs != window.epsg:
            east, north = transformer(window.epsg, crs).transform(x, y)
            same = (np.abs(east - x) < SAME_M) & (np.abs(north - y) < SAME_M)
            x, y = np.where(same, x, east), np.where(same, y, north)
        a, b, c, d, e, f = transform[:6]
        with np.errstate(invalid="ignore"):
            x, y = x - c, y - f
            self._mesh = np.stack([a * y - d * x, e * x - b * y]) / (a * e - b * d)
        self._mesh[:, ~np.isfinite(self._mesh).all(axis=0)] = np.nan
        self._extremes = [self._extreme(axis) for axis in self._mesh]

    def _extreme(self, mesh: np.ndarray) -> tuple[float, float]:
        """Return the range of one coordinate, whose ends lie on the nodes or the window's edges."""
        for start, size in zip(self._corner, self.window.shape, strict=True):
            at = np.r_[start, self._step : start + size : self._step, start + size - 1]
            node, beyond = np.divmod(at, self._step)
            mesh = (mesh[node] + (mesh[node + 1] - mesh[node]) * (beyond / self._step)[:, None]).T
        known = mesh[np.isfinite(mesh)]
        return (known.min(), known.max()) if known.size else (FAR, FAR)

    @cached_property
    def density(self) -> float:
        """Source pixels along the side of one pixel, on the finer axis: above 1 for a finer source."""
        down, across = np.diff(self._mesh, axis=1)[:, :, :-1], np.diff(self._mesh, axis=2)[:, :-1]
        return float(np.nan_to_num(np.hypot(down, across)).max()) / self._step

    def needs(self, method: Method = "bilinear") -> Box | None:
        """Return the source rows and columns that a method reads, or None if the source misses the window."""
        reach = 0 if method == "nearest" else 0.5 if method == "bilinear" else self.density / 2
        box = []
        for (low, high), size in zip(self._extremes, self.shape, strict=True):
            stop = math.ceil(high + reach) if reach else math.floor(high) + 1
            box.append(slice(max(math.floor(low - reach), 0), min(stop, size)))
        return (box[0], box[1]) if all(part.start < part.stop for part in box) else None

    def reached(self) -> Window | None:
        """Return a part of the window outside which no pixel touches the source; None if none does."""
        mesh, reach = self._mesh, self.density / 2
        corners = np.stack([mesh[:, :-1, :-1], mesh[:, 1:, :-1], mesh[:, :-1, 1:], mesh[:, 1:, 1:]])
        sizes = np.reshape(self.shape, (2, 1, 1))
        touching = ((corners.max(axis=0) + reach > 0) & (corners.min(axis=0) - reach < sizes)).all(axis=0)
        if not touching.any():
            return None
        cells = np.argwhere(touching)
        first_node = np.subtract((self.window.top, self.window.left), self._corner)
        start, stop = first_node + np.array([cells.min(axis=0), cells.max(axis=0) + 1]) * self._step
        return self.window.overlap(self.window.at(*start.tolist(), *stop.tolist()))

    def _source(
        self, method: Method, data: np.ndarray, origin: tuple[int, int] | None
    ) -> tuple[np.ndarray, Place, np.ndarray]:
        if origin is None:
            box = self.needs(method)
            origin = (box[0].start, box[1].start) if box else (0, 0)
        bands = np.ascontiguousarray(data if data.ndim == 3 else data[None])
        return self._mesh, (*self._corner, self._step, int(origin[0]), int(origin[1])), bands

    @cached_property
    def _shift(self) -> tuple[int, int] | None:
        """The source row and column of the window's first pixel, if the two grids are one."""
        shifts = self._mesh - 0.5 - np.indices(self._mesh.shape[1:]) * self._step
        row, column = first = shifts[:, 0, 0]
        if (first % 1 != 0).any() or (shifts != first[:, None, None]).any():
            return None
        return int(row) + self._corner[0], int(column) + self._corner[1]

    def _copy(self, place: Place, data: np.ndarray, out: np.ndarray) -> bool:
        """Copy the pixels of a source on the window's own grid, and return whether it is one."""
        if self._shift is None:
            return False
        start = np.subtract(self._shift, place[3:])
        low = np.maximum(start, 0)
        high = np.maximum(np.minimum(start + self.window.shape, data.shape[1:]), low)
        out[:, *map(slice, low - start, high - start)] = data[:, *map(slice, low, high)]
        return True

    def nearest(self, data: np.ndarray, fill: float = 0, origin: tuple[int, int] | None = None) -> np.ndarray:
        """Return the source pixel under each centre, in the source's type; `fill` beyond the data."""
        mesh, place, bands = self._source("nearest", data, origin)
        out = np.full((len(bands), *self.window.shape), fill, data.dtype)
        if not self._copy(place, bands, out):
            kernels.nearest(mesh, place, bands, out)
        return out if data.ndim == 3 else out[0]

    def bilinear(
        self, data: np.ndarray, nodata: float | None = None, origin: tuple[int, int] | None = None
    ) -> np.ndarray:
        """Interpolate between the valid neighbours, as float32; NaN where the nearest one is missing."""
        mesh, place, bands = self._source("bilinear", data, origin)
        out = np.empty((len(bands), *self.window.shape), np.float32)
        if nodata is None and self._shift is not None:
            out[...] = np.nan
            self._copy(place, bands, out)
            out[np.isinf(out)] = np.nan
        else:
            kernels.bilinear(mesh, place, bands, _missing(nodata), out)
        return out if data.ndim == 3 else out[0]

    def sums(
        self, data: np.ndarray, nodata: float | None = None, origin: tuple[int, int] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pixel's sum of value × share of its area, and the share of it that has values.

        Both are float32, and add up over parts of the source that do not overlap. `mean_of` finishes them.
        """
        mesh, place, bands = self._source("average", data, origin)
        totals, shares = (np.empty((len(bands), *self.window.shape), np.float32) for _ in range(2))
        kernels.sums(mesh, place, bands, _missing(nodata), totals, shares)
        return (totals, shares) if data.ndim == 3 else (totals[0], shares[0])

    def average(
        self, data: np.ndarray, nodata: float | None = None, origin: tuple[int, int] | None = None
    ) -> np.ndarray:
        """Return each pixel's area-weighted mean, as float32; NaN where most of its area is missing."""
        return mean_of(*self.sums(data, nodata, origin))

    def commonest(
        self, data: np.ndarray, nodata: float = 0, origin: tuple[int, int] | None = None
    ) -> np.ndarray:
        """Return each pixel's commonest class, the lowest on a tie; `nodata` where most is missing."""
        mesh, place, bands = self._source("commonest", data, origin)
        out = np.full((len(bands), *self.window.shape), nodata, data.dtype)
        most = min((math.ceil(self.density) + 2) ** 2, bands[0].size + 1)
        for band, classes in zip(bands, out, strict=True):
            kernels.commonest(mesh, place, band, float(nodata), most, classes)
        return out if data.ndim == 3 else out[0]


def _missing(nodata: float | None) -> float:
    return np.nan if nodata is None else float(nodata)


def mean_of(totals: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the area means for the results of `Warp.sums`; NaN where most of a pixel is missing."""
    return np.divide(totals, shares, out=np.full_like(totals, np.nan), where=shares >= HALF)
