"""Simulated scenes for the Sentinel-2 tests, and their composite in plain NumPy."""

import datetime as dt
import warnings

import numpy as np
from scipy import ndimage

from embercube.cube.grid import Window
from embercube.cube.sources.base import Request
from embercube.cube.sources.sentinel2.source import Sentinel2

SCENE = Window(32634, -410_726, 50_070, -410_486, 50_330)
"""It spans four tiles, and lies near the middle of its zone."""
INNER = Window(32634, -410_711, 50_081, -410_500, 50_312)
PAIRS = {"ndvi": ("B08", "B04"), "ndmi": ("B08", "B11"), "nbr": ("B08", "B12")}


def day(number, year=2023):
    return dt.date(year, 1, 5) + dt.timedelta(days=number)


def noisy(seed, window=SCENE, offset=1000):
    """Random digital numbers with holes, some below the offset, under patches of every class."""
    random = np.random.default_rng(seed)
    fine, coarse = window.shape, tuple(side // 2 for side in window.shape)
    pixels = {}
    for band, shape in {"B04": fine, "B08": fine, "B11": coarse, "B12": coarse}.items():
        pixels[band] = random.integers(max(offset - 60, 1), offset + 4000, shape) * (
            random.random(shape) > 0.01
        )
    patches = random.choice([*range(12), 4, 4, 5, 5], [side // 7 + 1 for side in coarse])
    return pixels | {"SCL": patches.repeat(7, 0).repeat(7, 1)[: coarse[0], : coarse[1]]}


def flat(red=0.05, nir=0.35, classes=4, window=SCENE):
    values = {"B04": red, "B08": nir, "B11": 0.2, "B12": 0.1, "SCL": classes}
    return {band: np.broadcast_to(value, window.shape) for band, value in values.items()}


def blend(values, rows, columns):
    """Interpolate at fractional pixel positions, without the zeros; NaN where the nearest is zero."""
    at = [rows - 0.5, columns - 0.5]
    total, weight = (
        ndimage.map_coordinates(array.astype(float), at, order=1, mode="grid-constant")
        for array in (values, values > 0)
    )
    return np.where(pick(values, rows, columns) > 0, total / np.maximum(weight, 1e-9), np.nan)


def pick(values, rows, columns):
    return ndimage.map_coordinates(values, [np.floor(rows), np.floor(columns)], order=0, mode="grid-constant")


def observe(pixels, window, scene=SCENE, offset=1000, clear=(4, 5, 6, 7)):
    """Return a scene's reflectances in a window, NaN unless clear."""
    rows, columns = np.indices(window.shape) + 0.5
    rows, columns = rows + window.top - scene.top, columns + window.left - scene.left
    seen = np.isin(pick(pixels["SCL"], rows / 2, columns / 2), clear)
    observed = {}
    for band in pixels.keys() - {"SCL"}:
        step = scene.shape[0] // len(pixels[band])
        values = blend(pixels[band], rows / step, columns / step)
        observed[band] = np.where(seen, np.maximum((values - offset) / 10_000, 0.0001), np.nan)
    return observed


def expected(observations, indices=tuple(PAIRS), bands=()):
    """Return the composite's bands and its clear count."""
    needed = {*bands, *(band for index in indices for band in PAIRS[index])}
    stack = {band: np.stack([observed[band] for observed in observations]) for band in needed}
    valid = np.all([np.isfinite(values) for values in stack.values()], axis=0)
    stack = {band: np.ma.array(values, mask=~valid).filled(np.nan) for band, values in stack.items()}
    count, planes = valid.sum(axis=0), []

    def percentiles(values, wanted):
        result = np.full((len(wanted), *count.shape), np.nan)
        for n in np.unique(count[count > 0]):  # nanpercentile loops over pixels
            result[:, count == n] = np.percentile(np.sort(values[:, count == n], axis=0)[:n], wanted, axis=0)
        return result

    with warnings.catch_warnings(action="ignore"):
        for first, second in (PAIRS[index] for index in indices):
            values = (stack[first] - stack[second]) / (stack[first] + stack[second])
            planes += [
                *percentiles(values, [10, 50, 90]),
                np.nanmean(values, axis=0),
                np.nanstd(values, axis=0),
            ]
    return np.array(planes + [percentiles(stack[band], [50])[0] for band in bands]), count


class Built:
    """A composite read through the source protocol and put together."""

    def __init__(self, catalog, window=INNER, year=2023, side=1024, threads=1, **settings):
        self.source = Sentinel2(catalog=str(catalog), **settings).with_threads(threads)
        self.found = self.source.find(Request(window.tiles(), year))
        arrays = self.found.layer.empty(window.shape)
        self.notes, self.skipped, windows = {}, {}, window.tiles(side)
        for group in [windows] if side == 1024 else [[one] for one in windows]:
            for tile in self.source.read(self.found, group):
                for name, array in tile.arrays.items():
                    arrays[name][..., *tile.window.within(window)] = array
                self.notes |= tile.notes
                self.skipped |= tile.skipped
        self.values, self.count = arrays["values"], arrays["clear_count"]

    def __getitem__(self, band):
        return self.values[self.found.layer.bands.index(band)]

    def matches(self, answer, tolerance=1e-5):
        np.testing.assert_array_equal(self.count, answer[1])
        np.testing.assert_allclose(self.values, answer[0], atol=tolerance, rtol=0)

    def equals(self, other):
        self.matches((other.values, other.count), tolerance=0)
