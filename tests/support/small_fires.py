"""Simulated studies of neighbouring fires that are too small for folds, on one shared landscape."""

from functools import partial

import numpy as np
import pandas as pd
import shapely
from scipy.spatial.distance import cdist

from embercube.analysis.protocol.sample import Features
from embercube.cube.sampling.placements import REACH, RING, Placement, draw_shifts
from tests.support.samples import evaluate

FIRES, SIDE, RADIUS, EXCLUSION, MARGIN = 12, 10_000, 120, 50, 1000
COLUMNS = [f"field_{band}" for band in range(12)]
SETTINGS = {"placebos": 19, "placebo_rows": 200, "gap_m": 100}


def degrees(xy):
    return xy / [111_320, 110_574]


class Region:
    """Smooth, noisy features, and round scars at random. With a `signal`, the last feature is fuel: `sharp`
    stands of it, among them the scars, or a `smooth` rise towards each scar."""

    def __init__(self, seed, signal=None):
        self.rng, self.signal = np.random.default_rng(seed), signal
        self.centres = self.rng.uniform(0, SIDE, (FIRES, 2))
        self.waves = self.rng.normal(0, 1 / 600, (2, 48)).astype(np.float32)
        self.phases = self.rng.uniform(0, 2 * np.pi, 48).astype(np.float32)
        self.mix = self.rng.normal(0, 24**-0.5, (48, len(COLUMNS))).astype(np.float32)

    def values(self, xy):
        angles = xy.astype(np.float32) @ self.waves
        values = np.cos(angles + self.phases) @ self.mix
        if self.signal == "sharp":
            stands = np.cos(4 * angles + self.phases) @ self.mix[:, 0] > 1
            values[:, -1] = 2.0 * (stands | (cdist(xy, self.centres).min(axis=1) < RADIUS))
        elif self.signal == "smooth":
            values[:, -1] += 2 * np.exp(-0.5 * (cdist(xy, self.centres).min(axis=1) / 600) ** 2)
        return values + 0.7 * self.rng.standard_normal(values.shape, np.float32)

    def rows(self, fire, sizes, reach):
        """Return the places of burned rows, and of controls out to `reach` beyond the scar, with labels."""
        burned = np.arange(sum(sizes)) < sizes[0]
        squares = np.where(burned, [[0], [RADIUS**2]], [[(RADIUS + EXCLUSION) ** 2], [(RADIUS + reach) ** 2]])
        away, angle = np.sqrt(self.rng.uniform(*squares)), self.rng.uniform(0, 2 * np.pi, len(burned))
        return self.centres[fire] + (away * [np.cos(angle), np.sin(angle)]).T, burned

    def table(self, fire):
        xy, burned = self.rows(fire, (150, 850), MARGIN)
        columns = np.hstack([xy, degrees(xy), self.values(xy)])
        table = pd.DataFrame(columns, columns=["x", "y", "lon", "lat", *COLUMNS])
        return table.assign(burned=burned, block=0)

    def placements(self, fire, sizes, count, rng):
        """Move a scar as `draw_placements` does, without a cube."""
        xy, burned = self.rows(fire, sizes, RING * MARGIN)
        for shift in 10.0 * draw_shifts(REACH * MARGIN / 10, count, rng):
            moved = xy + shift
            yield Placement(*shift, *moved.T, np.zeros(len(xy), int), burned, self.values(moved), COLUMNS)

    def facts(self, fire, method):
        scar = shapely.transform(shapely.Point(self.centres[fire]).buffer(RADIUS), degrees)
        moved = partial(self.placements, fire) if method == "cube" else None
        return {"perimeter": scar, "margin_m": MARGIN, "placements": moved}


def results(seed, method, signal=None):
    """Return the result tables of the placebo test, with moved scars (`cube`) or patches (`sample`)."""
    region, names = Region(seed, signal), [f"fire {seed}-{fire}" for fire in range(FIRES)]
    tables = {name: region.table(fire) for fire, name in enumerate(names)}
    facts = {name: region.facts(fire, method) for fire, name in enumerate(names)}
    return evaluate(tables, "placebo", Features({"field": COLUMNS}), facts=facts, **SETTINGS)


def p_values(seed, method, signal=None):
    """Return the p-value of the fires together, and each fire's."""
    found = results(seed, method, signal)
    return found["placebo_combined"]["p_value"].item(), found["placebo"]["p_value"].to_numpy()
