"""The density of past fires: fires per burnable land, relative to the area's mean, as a logarithm."""

from dataclasses import dataclass

import numpy as np
import scipy

SIGMAS_M = (1000, 3000, 10_000)
FEATURES = [f"fire_density@{sigma}m" for sigma in SIGMAS_M]
CELL_M, MOST_CELLS_ACROSS = 1000, 1500
PRIOR = 0.05
"""Land of mean density that is added to every cell. Far from the area, it is all there is."""
FLOOR = 0.15


@dataclass(frozen=True, eq=False)
class FireDensity:
    """Values as (scale, x, y), on cells of `cell` metres from the south-west `corner`."""

    corner: np.ndarray
    cell: float
    values: np.ndarray

    def at(self, xy: np.ndarray) -> np.ndarray:
        """Return (points, scales). Beyond the grid, the density is the area's mean."""
        places = np.nan_to_num((xy - self.corner) / self.cell - 0.5, posinf=-1, neginf=-1).T
        planes = [
            scipy.ndimage.map_coordinates(plane, places, order=1, mode="nearest") for plane in self.values
        ]
        return np.column_stack(planes)


class DensityGrid:
    """Smooths fires over an area, given an even sample of its burnable land and the sample's spacing."""

    def __init__(self, land: np.ndarray, spacing_m: float) -> None:
        margin = 3.5 * max(*SIGMAS_M, spacing_m)
        self.corner = land.min(axis=0) - margin
        extent = land.max(axis=0) + margin - self.corner
        self.cell = float(max(CELL_M, extent.max() / MOST_CELLS_ACROSS))
        self.shape = tuple(np.ceil(extent / self.cell).astype(int))
        self.land_cells = len(land) * (spacing_m / self.cell) ** 2
        shares = np.full(len(land), self.land_cells / len(land))
        self.land = self.smooth(land, shares, least_m=spacing_m) + PRIOR

    def smooth(self, xy: np.ndarray, weights: np.ndarray, least_m: float = 0) -> np.ndarray:
        """Return the weight per cell of some points, at each scale."""
        cells = np.ravel_multi_index(((xy - self.corner) // self.cell).astype(int).T, self.shape, mode="clip")
        grid = np.bincount(cells, weights, np.prod(self.shape)).reshape(self.shape).astype(np.float32)
        sigmas = [max(sigma, least_m) / self.cell for sigma in SIGMAS_M]
        return np.stack([scipy.ndimage.gaussian_filter(grid, s, mode="constant", truncate=3) for s in sigmas])

    def density(self, smoothed: np.ndarray, total: float) -> FireDensity:
        """Finish the result of `smooth`, whose weights add up to `total`."""
        relative = np.maximum(smoothed, 0) * (self.land_cells / total) if total > 1e-9 else self.land - PRIOR
        values = np.log((relative + PRIOR) / self.land + FLOOR)
        return FireDensity(self.corner, self.cell, values.astype(np.float32))

    def by_year(
        self,
        xy: np.ndarray,
        weights: np.ndarray,
        years: np.ndarray,
        asked: np.ndarray,
        asked_years: np.ndarray,
    ) -> tuple[FireDensity, np.ndarray]:
        """Return the density of all fires, and at each asked point that of the fires of the other years.

        A training fire that counted towards its own density would seem to have been foreseen.
        """
        smoothed, values = self.smooth(xy, weights), np.empty((len(asked), len(SIGMAS_M)), np.float32)
        for year in np.unique(asked_years):
            own, rows = years == year, asked_years == year
            others = self.density(smoothed - self.smooth(xy[own], weights[own]), weights[~own].sum())
            values[rows] = others.at(asked[rows])
        return self.density(smoothed, weights.sum()), values
