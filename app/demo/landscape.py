"""A simulated landscape: relief, land cover, fuel, and what each sensor would see of them."""

import datetime
from functools import cached_property

import numpy as np
from scipy import fft, ndimage

from embercube.cube.grid import PIXEL_M, Window, transformer

TREES, SHRUBS, GRASS, CROPS, BUILT, BARE, WATER = 10, 20, 30, 40, 50, 60, 80
GREENNESS = {TREES: 0.7, SHRUBS: 0.52, GRASS: 0.4, CROPS: 0.45, BUILT: 0.15, BARE: 0.1, WATER: 0.0}
TRAITS = 6
COARSE = 4
"""Smooth fields are drawn on a grid this many times coarser, then enlarged."""


class Landscape:
    """Made-up ground over a window. Nothing in it describes the real place.

    `fuel` raises the spread of fire everywhere, and every sensor sees it: the shared signal. Only the
    embeddings see `traits`, and each landscape's fires follow another of them: the regional signal.
    """

    def __init__(self, window: Window, seed: int) -> None:
        self.window, self.seed = window, seed
        self._rng = np.random.default_rng(seed)
        ridges = 1 - np.sqrt(self.field(2500) ** 2 + 0.05)
        height = 0.6 * self.field(5000, roughness=3.8) + 0.55 * ridges
        height = ndimage.gaussian_filter(height, 3)
        height -= np.quantile(height, 0.03)
        self.elevation = 110 * np.maximum(height, 0) + 400
        facing_north = np.gradient(self.elevation, PIXEL_M, axis=0)
        self.moisture = 0.9 * self.field(1200, roughness=3) + 1.2 * facing_north
        self.cover = self._cover(height)
        self.fuel = self.field(600, roughness=2.8)
        self.traits = np.stack([self.field(600, roughness=2.8) for _ in range(TRAITS)])
        self.own_trait = self.traits[seed % TRAITS]

    def field(self, metres: float, roughness: float = 3.2) -> np.ndarray:
        """Draw standardised fractal noise, whose largest patches are about so many metres across."""
        height, width = (side // COARSE + 2 for side in self.window.shape)
        step = COARSE * PIXEL_M
        frequency = np.hypot(fft.fftfreq(height, step)[:, None], fft.rfftfreq(width, step))
        spectrum = fft.rfft2(self._rng.standard_normal((height, width)))
        spectrum *= (frequency**2 + (0.5 / metres) ** 2) ** (-roughness / 4)
        field = fft.irfft2(spectrum, (height, width)).astype(np.float32)
        field = ndimage.uniform_filter(field.repeat(COARSE, 0).repeat(COARSE, 1), COARSE + 1)
        field = field[: self.window.shape[0], : self.window.shape[1]]
        return (field - field.mean()) / field.std()

    def _cover(self, height: np.ndarray) -> np.ndarray:
        cover = np.array([BARE, GRASS, SHRUBS, TREES], np.uint8)[
            np.digitize(self.moisture, [-1.7, -0.7, 0.3])
        ]
        rows, columns = np.indices(cover.shape)
        along, across = (0.9 * rows + 0.44 * columns) // 14, (0.9 * columns - 0.44 * rows) // 22
        parcels = np.unique(along * 1000 + across, return_inverse=True)[1].reshape(cover.shape)
        mean_height = np.bincount(parcels.ravel(), height.ravel()) / np.bincount(parcels.ravel())
        farmed = mean_height + self._rng.normal(0, 0.15, len(mean_height)) < np.quantile(
            height[height > 0], 0.1
        )
        cover[farmed[parcels]] = CROPS
        cover[(self.field(500) > 1.6) & (height < np.median(height))] = BUILT
        cover[height <= 0] = WATER
        self._harvest = np.where(cover == CROPS, self._rng.normal(0, 0.12, len(farmed))[parcels], 0)
        return cover

    @cached_property
    def _greenness(self) -> np.ndarray:
        by_class = np.zeros(101, np.float32)
        by_class[list(GREENNESS)] = list(GREENNESS.values())
        return ndimage.gaussian_filter(by_class[self.cover] + self._harvest, 1.2).astype(np.float32)

    def _cut(self, values: np.ndarray, window: Window) -> np.ndarray:
        """Return the part under a window, repeating the edge beyond the landscape."""
        rows, columns = window.within(self.window)
        part = values.take(np.arange(rows.start, rows.stop), -2, mode="clip")
        return part.take(np.arange(columns.start, columns.stop), -1, mode="clip")

    def at(self, values: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Sample a field at longitudes and latitudes: classes by the nearest pixel, numbers linearly."""
        x, y = transformer(4326, self.window.epsg).transform(lon, lat)
        places = [(self.window.y[0] - y) / PIXEL_M, (x - self.window.x[0]) / PIXEL_M]
        return ndimage.map_coordinates(values, places, order=int(values.dtype.kind == "f"), mode="nearest")

    def near_water(self, window: Window) -> np.ndarray:
        """Return the lakes and their shores."""
        return self._cut(ndimage.binary_dilation(self.cover == WATER, iterations=3), window)

    def embedding(self, window: Window, year: int, bands: int) -> np.ndarray:
        """Return (band, y, x) vectors: the same mixture of properties in every landscape, plus noise."""
        kinds = [ndimage.uniform_filter(3 * (self.cover == code).astype(np.float32), 3) for code in GREENNESS]
        hidden = np.stack([*kinds, self.moisture, self.elevation / 300, self.fuel, *self.traits])
        hidden = self._cut(hidden.astype(np.float32), window).reshape(len(hidden), -1)
        rng = np.random.default_rng([self.seed, year, bands])
        noise = rng.standard_normal(2 * window.size, np.float32)

        def some_noise() -> np.ndarray:
            return noise[(start := rng.integers(window.size)) : start + window.size]

        for row in hidden:
            row += 0.25 * some_noise()
        vectors = (
            np.random.default_rng(bands).normal(0, 0.4, (bands, len(hidden))).astype(np.float32) @ hidden
        )
        for band in vectors:
            band += 0.4 * some_noise()
        return vectors.reshape(bands, *window.shape)

    def reflectance(self, window: Window, day: datetime.date) -> dict[str, np.ndarray]:
        """Return the red, near-infrared and shortwave bands, and the scene classes, with some cloud."""
        rng = np.random.default_rng([self.seed, day.toordinal()])
        green, fuel, cover = (self._cut(field, window) for field in (self._greenness, self.fuel, self.cover))
        spring = np.cos(2 * np.pi * (day.month - 4) / 12).item()
        noise = 0.03 * rng.standard_normal((2, *window.shape), np.float32)
        ndvi = np.clip(green + 0.12 * spring * (0.9 - green) + 0.02 * fuel + noise[0], 0.02, 0.9)
        ndmi = np.clip(0.7 * ndvi - 0.2 - 0.06 * fuel + noise[1], -0.5, 0.6)
        nir = np.where(cover == WATER, np.float32(0.02), 0.2 + 0.14 * ndvi)
        swir = nir * (1 - ndmi) / (1 + ndmi)
        bands = {
            "B04": nir * (1 - ndvi) / (1 + ndvi),
            "B08": nir,
            "B11": swir,
            "B12": swir * (0.9 - 0.5 * ndvi),
        }
        drift = rng.integers(min(self.window.shape), size=2)
        cloud = self._cut(np.roll(self._clouds, drift, (0, 1)), window) > 1.2 - 0.4 * spring
        classes = np.select([cloud, cover == WATER, ndvi < 0.3], [9, 6, 5], 4).astype(np.uint8)
        return {name: np.where(cloud, np.float32(0.6), band) for name, band in bands.items()} | {
            "SCL": classes
        }

    @cached_property
    def _clouds(self) -> np.ndarray:
        return self.field(1500)
