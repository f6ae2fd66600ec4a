"""A simulated landscape with one scar, as a cube and as tables, on which to run the placebo test."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import shapely
from scipy.ndimage import zoom

from embercube.analysis.protocol.sample import Features
from embercube.cube.cube_grid import cube_window, store_grid
from embercube.cube.grid import TILE, Window, transformer
from embercube.cube.sampling import labels
from embercube.cube.sampling.placements import draw_placements
from embercube.cube.sampling.sample import draw_tiles, final_tables
from embercube.cube.sampling.settings import LabelSettings
from embercube.zarr_store.cube import Cube
from embercube.zarr_store.layer import Layer
from embercube.zarr_store.location import Location
from tests.support.samples import evaluate

EPSG = 32634
SETTINGS = LabelSettings(interior_m=10, exclusion_m=50, margin_m=1000, block_m=250, burned=500, controls=1500)
LAYER = Layer(tuple("abcdef"))
COLUMNS = [f"field_{band}" for band in LAYER.bands]
METHODS = ("cube", "sample", "points")
"""The scar moved in its cube; patches in the cube's own sample; patches among evenly scattered points."""


def write_cube(folder, scar, settings, layers, paint, water=None):
    """Store `paint(tile)`, arrays by layer name, with the scar's labels. Returns the cube and its tiles."""
    window = Window.around(EPSG, scar.perimeter.bounds, settings.margin_m)
    grid = window._replace(top=window.top // TILE * TILE, left=window.left // TILE * TILE)
    layers = layers | labels.LAYERS
    cube = Cube(Location.of(folder), store_grid(grid), layers, dict.fromkeys(layers, "simulated"))
    for tile in window.tiles():
        wet = np.zeros(tile.shape, bool) if water is None else water(tile)
        own = {
            "label": {"values": scar.labels(tile, settings, wet), "water": wet.astype(np.uint8)},
            "block": {"values": labels.blocks(tile, grid, settings.block_m)},
        }
        for name, arrays in (paint(tile) | own).items():
            cube.write_tile(name, *tile.within(cube_window(cube)), arrays)
    return cube, window.tiles()


def table_of(placement):
    own = {name: getattr(placement, name) for name in ("x", "y", "block", "burned")}
    return pd.DataFrame(placement.values, columns=placement.names).assign(**own)


def blob(rng, centre, radius):
    """Return a lobed outline."""
    angle = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    reach = radius * (1 + sum(0.15 * np.cos(k * angle + rng.uniform(0, 7)) for k in (2, 3, 5)))
    return shapely.Polygon(centre + (reach * [np.cos(angle), np.sin(angle)]).T)


def smooth(rng, shape, step):
    """Return a field of about unit variance that changes over `step` pixels, with no favoured place."""
    knots = rng.normal(size=np.array(shape) // step + 4)
    top, left = rng.integers(step, 2 * step, 2)
    field = zoom(zoom(knots, 4, order=3), step / 4, order=1, output=np.float32)
    return field[top : top + shape[0], left : left + shape[1]]


@dataclass
class Landscape:
    """Six smooth, noisy features. With a `signal`, the last is fuel: `sharp` stands of it, one of
    which is the scar, or a `smooth` rise towards the scar."""

    folder: object
    seed: int
    signal: str | None = None

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        centre = np.array([506_000, 4_408_000]) + self.rng.uniform(0, 250, 2)
        self.scar = labels.Scar(blob(self.rng, centre, 450))
        self.cube, (self.tile,) = write_cube(self.folder, self.scar, SETTINGS, {"field": LAYER}, self._paint)

    def _paint(self, tile):
        values = np.array([smooth(self.rng, tile.shape, 60) for _ in LAYER.bands])
        if self.signal == "sharp":
            values[-1] = 2.0 * (
                (smooth(self.rng, tile.shape, 20) > 1) | labels.covered((self.scar.perimeter,), tile)
            )
        elif self.signal == "smooth":
            ((x, y),) = self.scar.perimeter.centroid.coords
            values[-1] += 2 * np.exp(-0.5 * (np.hypot(tile.x - x, tile.y[:, None] - y) / 600) ** 2)
        self.values = values + 0.7 * self.rng.standard_normal(values.shape, np.float32)
        return {"field": {"values": self.values}}

    def sample(self):
        draw = draw_tiles(self.cube, [self.tile], SETTINGS, self.seed)
        return final_tables(draw, "fire", EPSG, {"field": LAYER}, SETTINGS)[0]

    def points(self, count=3000):
        """Return evenly scattered points of a square in which the scar may lie anywhere."""
        side, tile = 200, self.tile
        corner = (np.array(tile.shape) - side) // 2 + self.rng.integers(-35, 35, 2)
        rows, columns = corner[:, None] + np.divmod(self.rng.choice(side**2, count, replace=False), side)
        label, x, y = self.scar.labels(tile, SETTINGS)[rows, columns], tile.x[columns], tile.y[rows]
        table = pd.DataFrame(self.values[:, rows, columns].T, columns=COLUMNS)
        table["lon"], table["lat"] = transformer(EPSG, 4326).transform(x, y)
        table = table.assign(x=x, y=y, block=x // 250 * 1e6 + y // 250, burned=label == 1)
        return table[label != labels.Label.EDGE]

    def test(self, method, **settings):
        """Return the result tables of the placebo test."""
        table = self.points() if method == "points" else self.sample()
        moved = partial(draw_placements, self.cube, self.scar, SETTINGS) if method == "cube" else None
        name = f"fire {self.seed}"
        facts = {name: {"placements": moved}}
        return evaluate(
            {name: table}, "placebo", Features({"field": COLUMNS}), facts=facts, allocations=1, **settings
        )


def rejection_rates(folder, seeds, signal=None, **settings):
    """Return, by method, the share of landscapes in which the test rejects at the 5 % level."""
    found = []
    for seed in seeds:
        landscape = Landscape(folder, seed, signal)
        found.append([landscape.test(method, **settings)["placebo"]["p_value"].item() for method in METHODS])
    return dict(zip(METHODS, (np.array(found) <= 0.05).mean(axis=0).tolist(), strict=True))
