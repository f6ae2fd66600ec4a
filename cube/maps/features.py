"""The features of static descriptors at any pixels of a tile: their own values and their surroundings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from embercube.cube.grid import Window
from embercube.cube.maps.static_tiles import StaticTiles
from embercube.cube.maps.surroundings import surroundings
from embercube.zarr_store.layer import Layer

SCALES_M = (100, 500, 3000)
MOST_CLASSES = 32
"""The commonest classes of a layer get features; the others count only as valid land."""
NEVER = 9999


def scales_for(layer: Layer, native_m: float | None, pixel: float) -> tuple[int, ...]:
    """Return the scales that say more than a pixel does. The widest also serves to fill gaps."""
    finest = max(native_m or 0, pixel)
    least = 0.75 * finest if layer.encoding == "class" else max(2 * finest, SCALES_M[1])
    return tuple(scale for scale in SCALES_M if scale >= least or scale == SCALES_M[-1])


@dataclass(frozen=True)
class StaticTerm:
    """A descriptor's run of features: its bands or its `codes` one-hot, then their means at each scale."""

    name: str
    layer: Layer
    codes: tuple[int, ...]
    scales_m: tuple[int, ...]

    @property
    def own(self) -> list[str]:
        columns = [f"{self.name}_{band}" for band in self.layer.bands]
        return [f"{columns[0]}={code}" for code in self.codes] if self.layer.encoding == "class" else columns

    @property
    def features(self) -> list[str]:
        return self.own + [f"{name}@{scale}m" for scale in self.scales_m for name in self.own]


@dataclass(frozen=True)
class Mask:
    """Values of a stored layer that cannot burn, known from the year `since`. None means all but zero."""

    name: str
    codes: tuple[int, ...] | None
    since: int = 0


def non_burnable_since(
    stored: Mapping[str, StaticTiles], masks: Sequence[Mask], window: Window
) -> np.ndarray:
    """Return the year from which each pixel counts as non-burnable, or `NEVER`."""
    since = np.full(window.shape, NEVER, np.int16)
    for mask in sorted(masks, key=lambda mask: -mask.since):
        layer, values = stored[mask.name].layer, stored[mask.name].read(window)[0]
        if mask.codes is None:
            since[(values != 0) & (values != layer.nodata)] = mask.since
        else:
            for code in mask.codes:
                np.copyto(since, mask.since, where=values == code)
    return since


class TileFeatures:
    """Computes features at the pixels of one window, which are given by their grid rows and columns."""

    def __init__(
        self, stored: Mapping[str, StaticTiles], terms: Sequence[StaticTerm], window: Window
    ) -> None:
        self.terms, self.window = terms, window.grown(2)
        self.width = sum(len(term.features) for term in terms)
        self.values = {term.name: stored[term.name].read(self.window) for term in terms}
        self.means = {t.name: surroundings(stored[t.name], t.codes, t.scales_m, window) for t in terms}

    def _own(self, term: StaticTerm, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values = self.values[term.name]
        flat = (rows - self.window.top) * self.window.shape[1] + columns - self.window.left
        return values.reshape(len(values), -1).take(flat, axis=1).T

    def at(self, rows: np.ndarray, columns: np.ndarray, spare: int = 0) -> tuple[np.ndarray, ...]:
        """Return float32 (pixels, features + `spare` unset columns), and which are usable and complete.

        A gap in a continuous layer takes the mean of its surroundings, if another descriptor has a value
        there. This keeps the coast, which coarse rasters often miss.
        """
        x, start = np.empty((len(rows), self.width + spare), np.float32), 0
        usable, complete = np.ones((2, len(rows)), bool)
        described = np.full(len(rows), not self.terms)
        for term in self.terms:
            own, width, means = self._own(term, rows, columns), len(term.own), self.means[term.name]
            for number, grid in enumerate(means, 1):
                grid.fill(rows, columns, x, start + number * width)
            if term.layer.encoding == "class":
                x[:, start : start + width] = own == np.array(term.codes, own.dtype)
                valid = own[:, 0] != term.layer.nodata
                usable &= valid
            else:
                x[:, start : start + width] = own
                valid = np.isfinite(own).all(axis=1)
                if len(gaps := np.flatnonzero(~valid)):
                    usable[gaps] &= _fill_gaps(x[:, start : start + len(term.features)], gaps, width)
            complete &= valid
            described |= valid
            start += len(term.features)
        return x, usable & described, complete

    def forest_features(self, rows: np.ndarray, columns: np.ndarray, side: int) -> np.ndarray:
        """Return each class layer's code, and each class's share of a square of `side` pixels, at most 5."""
        found = [np.empty((len(rows), 0), np.float32)]
        for term in (term for term in self.terms if term.layer.encoding == "class"):
            counts = np.zeros((len(rows), len(term.codes)), np.uint8)
            for down, right in np.ndindex(side, side):
                beside = self._own(term, rows + down - side // 2, columns + right - side // 2)
                counts += beside == np.array(term.codes, beside.dtype)
            found += [self._own(term, rows, columns), counts / side**2]
        return np.hstack(found, dtype=np.float32)


def _fill_gaps(features: np.ndarray, gaps: np.ndarray, bands: int) -> np.ndarray:
    """In some rows, give each missing scale the next wider one's values. Return which have any."""
    scales = features[gaps].reshape(len(gaps), -1, bands)
    for number in reversed(range(scales.shape[1] - 1)):
        np.copyto(scales[:, number], scales[:, number + 1], where=~np.isfinite(scales[:, number]))
    features[gaps] = scales.reshape(len(gaps), -1)
    return np.isfinite(scales[:, 0]).all(axis=1)
