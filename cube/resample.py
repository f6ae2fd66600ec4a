"""Resample any georeferenced grid onto a window, with a result that does not depend on the window.

Only a coarse mesh of pixel centres goes through PROJ, and positions between its nodes are interpolated.
The mesh is anchored on the zone, so a pixel lands on the same spot however it is asked for.
"""

import math
from typing import Literal

import numba
import numpy as np
from affine import Affine

from embercube.cube.grid import PIXEL_M, Window, transformer

Method = Literal["nearest", "bilinear", "average"]
Box = tuple[slice, slice]
STEP = 32
"""Pixels between mesh nodes. Interpolating over 320 m errs by a few millimetres."""
FAR = -1e9
"""Stands for a position that the source's CRS cannot express."""


@numba.njit(cache=True, nogil=True)
def _line(mesh: np.ndarray, row: int, left: int, out: np.ndarray) -> None:
    """Interpolate one source coordinate along a row of pixels, counted from the mesh's first node."""
    node, down = row // STEP, row % STEP / STEP
    done = 0
    while done < len(out):
        cell, first = divmod(left + done, STEP)
        west = mesh[node, cell] + (mesh[node + 1, cell] - mesh[node, cell]) * down
        east = mesh[node, cell + 1] + (mesh[node + 1, cell + 1] - mesh[node, cell + 1]) * down
        slope = (east - west) / STEP
        if not math.isfinite(slope):
            west, slope = FAR, 0.0
        count = min(STEP - first, len(out) - done)
        for k in range(count):
            out[done + k] = west + slope * (first + k)
        done += count


@numba.njit(cache=True, nogil=True)
def _nearest(
    mesh: np.ndarray, corner: tuple[int, int], data: np.ndarray, origin: tuple[int, int], out: np.ndarray
) -> None:
    height, width = data.shape[1:]
    ys, xs = np.empty(out.shape[2]), np.empty(out.shape[2])
    places = np.empty(out.shape[2], np.int64)
    flat = data.reshape(len(data), height * width)
    for row in range(out.shape[1]):
        _line(mesh[0], corner[0] + row, corner[1], ys)
        _line(mesh[1], corner[0] + row, corner[1], xs)
        for k in range(len(places)):
            y, x = math.floor(ys[k]) - origin[0], math.floor(xs[k]) - origin[1]
            places[k] = y * width + x if 0 <= y < height and 0 <= x < width else -1
        for band in range(len(data)):
            for k in range(len(places)):
                if places[k] >= 0:
                    out[band, row, k] = flat[band, np.uint64(places[k])]


@numba.njit(cache=True, nogil=True, inline="always")
def _value(image: np.ndarray, y: int, x: int, nodata: float) -> float:
    if 0 <= y < image.shape[0] and 0 <= x < image.shape[1]:
        value = np.float64(image[np.uint64(y), np.uint64(x)])
        if value != nodata and math.isfinite(value):
            return value
    return np.nan


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _bilinear(
    mesh: np.ndarray,
    corner: tuple[int, int],
    data: np.ndarray,
    origin: tuple[int, int],
    nodata: float,
    out: np.ndarray,
) -> None:
    ys, xs = np.empty(out.shape[2]), np.empty(out.shape[2])
    for row in range(out.shape[1]):
        _line(mesh[0], corner[0] + row, corner[1], ys)
        _line(mesh[1], corner[0] + row, corner[1], xs)
        for band in range(len(data)):
            image = data[band]
            for k in range(len(ys)):
                y, x = math.floor(ys[k]), math.floor(xs[k])
                dy, dx = ys[k] - y - 0.5, xs[k] - x - 0.5
                y, x = y - origin[0], x - origin[1]
                own = _value(image, y, x, nodata)
                if math.isnan(own):
                    continue
                y2, x2 = y + (1 if dy > 0 else -1), x + (1 if dx > 0 else -1)
                dy, dx = abs(dy), abs(dx)
                weight, change = (1 - dy) * (1 - dx), 0.0
                for other, share in (
                    (_value(image, y, x2, nodata), (1 - dy) * dx),
                    (_value(image, y2, x, nodata), dy * (1 - dx)),
                    (_value(image, y2, x2, nodata), dy * dx),
                ):
                    if not math.isnan(other):
                        weight += share
                        change += share * (other - own)
                out[band, row, k] = own + change / weight


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _average(
    mesh: np.ndarray,
    corner: tuple[int, int],
    data: np.ndarray,
    origin: tuple[int, int],
    nodata: float,
    out: np.ndarray,
) -> None:
    ys, xs = np.empty(out.shape[2]), np.empty(out.shape[2])
    for row in range(out.shape[1]):
        _line(mesh[0], corner[0] + row, corner[1], ys)
        _line(mesh[1], corner[0] + row, corner[1], xs)
        node = (corner[0] + row) // STEP
        for k in range(len(ys)):
            if ys[k] == FAR or xs[k] == FAR:
                continue
            cell = (corner[1] + k) // STEP
            half_y, half_x = _half_side(mesh[0], node, cell), _half_side(mesh[1], node, cell)
            top, bottom, left, right = ys[k] - half_y, ys[k] + half_y, xs[k] - half_x, xs[k] + half_x
            for band in range(len(data)):
                image = data[band]
                total = weight = 0.0
                for y in range(math.floor(top), math.ceil(bottom)):
                    tall = min(y + 1, bottom) - max(y, top)
                    for x in range(math.floor(left), math.ceil(right)):
                        value = _value(image, y - origin[0], x - origin[1], nodata)
                        if not math.isnan(value):
                            share = tall * (min(x + 1, right) - max(x, left))
                            total += share * value
                            weight += share
                if weight >= 2 * half_y * half_x:
                    out[band, row, k] = total / weight


@numba.njit(cache=True, nogil=True)
def _half_side(mesh: np.ndarray, node: int, cell: int) -> float:
    """Half the side of a 10 m pixel along one source axis, in source pixels."""
    here = mesh[node, cell]
    return math.hypot(mesh[node + 1, cell] - here, mesh[node, cell + 1] - here) / (2 * STEP)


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
        self._corner = (int(window.top % STEP), int(window.left % STEP))
        rows = np.arange(window.top - self._corner[0], window.bottom + STEP, STEP)
        columns = np.arange(window.left - self._corner[1], window.right + STEP, STEP)
        x, y = np.meshgrid((columns + 0.5) * PIXEL_M, -(rows + 0.5) * PIXEL_M)
        if crs != window.epsg:
            x, y = transformer(window.epsg, crs).transform(x, y)
        a, b, c, d, e, f = transform[:6]
        with np.errstate(invalid="ignore"):
            x, y = x - c, y - f
            self._mesh = np.stack([a * y - d * x, e * x - b * y]) / (a * e - b * d)
        self._mesh[:, ~np.isfinite(self._mesh).all(axis=0)] = np.nan
        self._extremes = [self._extreme(axis) for axis in self._mesh]

    def _extreme(self, mesh: np.ndarray) -> tuple[float, float]:
        """Return the range of one coordinate, whose ends lie on the rows of nodes or the outer rows."""
        (top, left), (height, width) = self._corner, self.window.shape
        rows = [top, *range(STEP, top + height, STEP), top + height - 1]
        lines = np.empty((len(rows), width))
        for row, line in zip(rows, lines, strict=True):
            _line(mesh, row, left, line)
        known = lines[lines != FAR]
        return (known.min(), known.max()) if known.size else (FAR, FAR)

    @property
    def density(self) -> float:
        """Source pixels along the side of a 10 m pixel, on the finer axis: above 1 for a finer source."""
        down, across = np.diff(self._mesh, axis=1)[:, :, :-1], np.diff(self._mesh, axis=2)[:, :-1]
        return float(np.nan_to_num(np.hypot(down, across)).max()) / STEP

    def needs(self, method: Method = "bilinear") -> Box | None:
        """Return the source rows and columns that a method reads, or None if the source misses the window."""
        reach = self.density / 2 if method == "average" else 0.5 * (method == "bilinear")
        box = []
        for (low, high), size in zip(self._extremes, self.shape, strict=True):
            stop = math.ceil(high + reach) if reach else math.floor(high) + 1
            box.append(slice(max(math.floor(low - reach), 0), min(stop, size)))
        return (box[0], box[1]) if all(part.start < part.stop for part in box) else None

    def _source(
        self, method: Method, data: np.ndarray, origin: tuple[int, int] | None
    ) -> tuple[np.ndarray, tuple[int, int], np.ndarray, tuple[int, int]]:
        if origin is None:
            box = self.needs(method)
            origin = (box[0].start, box[1].start) if box else (0, 0)
        bands = np.ascontiguousarray(data if data.ndim == 3 else data[None])
        return self._mesh, self._corner, bands, (int(origin[0]), int(origin[1]))

    def nearest(self, data: np.ndarray, fill: float = 0, origin: tuple[int, int] | None = None) -> np.ndarray:
        """Return the source pixel under each centre, in the source's type; `fill` beyond the data."""
        out = np.full((*data.shape[:-2], *self.window.shape), fill, data.dtype)
        _nearest(*self._source("nearest", data, origin), out.reshape(-1, *self.window.shape))
        return out

    def bilinear(
        self, data: np.ndarray, nodata: float | None = None, origin: tuple[int, int] | None = None
    ) -> np.ndarray:
        """Interpolate between the valid neighbours, as float32; NaN where the nearest one is missing."""
        return self._blend("bilinear", data, nodata, origin)

    def average(
        self, data: np.ndarray, nodata: float | None = None, origin: tuple[int, int] | None = None
    ) -> np.ndarray:
        """Return each pixel's area-weighted mean, as float32; NaN where most of its area is missing."""
        return self._blend("average", data, nodata, origin)

    def _blend(
        self, method: Method, data: np.ndarray, nodata: float | None, origin: tuple[int, int] | None
    ) -> np.ndarray:
        out = np.full((*data.shape[:-2], *self.window.shape), np.nan, np.float32)
        kernel = _bilinear if method == "bilinear" else _average
        missing = np.nan if nodata is None else float(nodata)
        kernel(*self._source(method, data, origin), missing, out.reshape(-1, *self.window.shape))
        return out
