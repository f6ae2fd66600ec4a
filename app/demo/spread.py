"""Simulated scars: the ground that a fire reaches first, given how fast it spreads in each place."""

import numpy as np
import shapely
from affine import Affine
from rasterio import features
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from embercube.cube.grid import PIXEL_M
from embercube.demo.landscape import BARE, BUILT, CROPS, WATER, Landscape

CELL = 3
"""Side, in pixels, of the cells that fire spreads between."""
SHARED, REGIONAL, CHANCE = 0.75, 1.3, 0.5
"""How much the fuel, the landscape's own trait and unseen causes weigh in the log of the rate of spread."""
PLANTED_SHARED, PLANTED_REGIONAL = 0.55, 1.0
"""Standard deviations added around a scar. Spread alone leaves a signal too faint for so small a study."""
SLOWED_BY = {CROPS: 1.0, BARE: 0.7, BUILT: 2.5, WATER: 9.0}
MOVES = [(dy, dx) for dy in range(-2, 3) for dx in range(-2, 3) if np.gcd(dy, dx) == 1]


def burn(land: Landscape, start: tuple[float, float], hectares: float, wind: float) -> BaseGeometry:
    """Spread a fire, and return its scar in the landscape's CRS.

    It starts near `start`, in metres east and north of the centre. `wind` is the bearing that it blows to.
    """
    rate = SHARED * land.fuel + REGIONAL * land.own_trait + CHANCE * land.field(600)
    for code, slowing in SLOWED_BY.items():
        rate -= slowing * (land.cover == code)
    rate = rate[CELL // 2 :: CELL, CELL // 2 :: CELL]
    cell_m = CELL * PIXEL_M
    rows, columns = np.indices(rate.shape)
    east, north = (columns - rate.shape[1] / 2) * cell_m, (rate.shape[0] / 2 - rows) * cell_m
    distance = np.hypot(east - start[0], north - start[1])
    origin = np.argmax(np.where(distance < 500, ndimage.uniform_filter(rate, 15), -np.inf))
    pace = np.exp((distance / 1900) ** 6 * (distance < 2600) + 9 * (distance >= 2600) - rate)
    arrival = dijkstra(_travel_times(pace, np.radians(wind)), indices=origin).reshape(rate.shape)
    order = arrival.argsort(axis=None).argsort().reshape(rate.shape)
    burned = ndimage.gaussian_filter((order < hectares * 1e4 / cell_m**2).astype(float), 0.8) > 0.5
    west, _, _, top = land.window.bounds
    patches = features.shapes(
        burned.astype(np.uint8), burned, transform=Affine(cell_m, 0, west, 0, -cell_m, top)
    )
    scar = max((shape(patch) for patch, _ in patches), key=shapely.area)
    return scar.simplify(0.8 * cell_m).buffer(cell_m, quad_segs=3).buffer(-cell_m, quad_segs=3)


def plant(land: Landscape, scar: BaseGeometry) -> None:
    """Raise the fuel and the landscape's own trait in and around a scar, with no sharp edge."""
    inside = features.rasterize([scar], land.window.shape, transform=land.window.transform)
    nearness = ndimage.gaussian_filter(inside.astype(np.float32), 20)
    land.fuel += PLANTED_SHARED * nearness
    land.own_trait += PLANTED_REGIONAL * nearness


def _travel_times(pace: np.ndarray, wind: float) -> sparse.csr_matrix:
    """Link each cell to its 16 neighbours. Moving with the wind is quicker."""
    numbers = np.arange(pace.size).reshape(pace.shape)
    here = numbers[2:-2, 2:-2].ravel()
    sources, targets, times = [], [], []
    for down, right in MOVES:
        there = here + down * pace.shape[1] + right
        length = np.hypot(down, right) - 0.35 * (right * np.sin(wind) - down * np.cos(wind))
        sources.append(here)
        targets.append(there)
        times.append(length * (pace.flat[here] + pace.flat[there]) / 2)
    links = np.concatenate(sources), np.concatenate(targets)
    return sparse.csr_matrix((np.concatenate(times), links), shape=(pace.size, pace.size))
