"""Draw the pixels that train and test a map. No draw depends on a later year's fires.

A table of points has `role`, `fire` (its number among the fires, or -1), `year`, `epsg`, `row`, `column`,
`hectares` (the land that the row stands for), `cluster`, `sector`, and `windowed`: whether yearly descriptors
are read there.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from shapely.geometry.base import BaseGeometry

from embercube.analysis.regional import forest
from embercube.analysis.regional.rows import FOLDS
from embercube.analysis.stats.seeds import stream
from embercube.cube.area import Area
from embercube.cube.grid import Window
from embercube.cube.maps.clusters import WINDOWS, WindowBudget, draw_clusters
from embercube.cube.maps.outlines import centres, draw_pixels
from embercube.maps.fires import PastFire, burns_in, polygons_of
from embercube.runs.job import Job

BURNED, LAND, SCAR, CONTROL, EVER_BURNED, RANKED = range(6)
"""Roles: a fire's pixels in the area, and the area's; a whole fire's, and those around it;
the forest's burned pixels; and the land that a backtest ranks, which is drawn apart from the training's
because trees remember theirs."""
ROLES = {"area": (BURNED, LAND), "surroundings": (SCAR, CONTROL)}
LAND_PIXELS = 30_000
PIXELS_A_YEAR, LEAST_PIXELS, MOST_PIXELS = 4000, 8, 2000
"""A year's fires share the first by the roots of their areas, each within the two limits."""
FOREST_PIXELS = 1.3 * forest.PIXELS
"""Some are lost to the mask."""


class _Draw(NamedTuple):
    role: int
    fire: int
    year: int
    shape: BaseGeometry
    pixels: np.ndarray
    clusters: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class PointSampler:
    """Draws points for an area and its fires, which are in the order of their dates."""

    job: Job
    area: Area
    fires: Sequence[PastFire]

    @property
    def pixel(self) -> float:
        return self.area.window.pixel

    def _rng(self, *purpose: object) -> np.random.Generator:
        return stream(self.job.study.seed, "map", *purpose)

    def _shapes(self, background: str, year: int) -> dict[int, BaseGeometry]:
        """Return the burned land of each fire of a year."""
        own = ((n, self.fires[n]) for n in self._by_year.get(year, ()))
        shapes = {n: fire.inside if background == "area" else fire.shape for n, fire in own}
        return {n: shape for n, shape in shapes.items() if shape is not None}

    @cached_property
    def _by_year(self) -> dict[int, list[int]]:
        numbers = range(len(self.fires))
        return {year: list(own) for year, own in groupby(numbers, lambda n: self.fires[n].date.year)}

    @cache  # noqa: B019 (one sampler serves a whole run)
    def _controls(self, number: int) -> BaseGeometry:
        """Return the land around a fire, less what burned in its year or the one before."""
        fire, labels = self.fires[number], self.job.study.labels
        outline = fire.shape.simplify(self.pixel / 2)
        around = outline.buffer(max(labels.margin_m, labels.exclusion_m + 2 * self.pixel), quad_segs=8)
        window = Window.around(fire.epsg, around.bounds)
        burns = shapely.make_valid(burns_in(self.job, window, fire.date.year - 1, fire.date.year))
        burned = shapely.union_all([outline.buffer(labels.exclusion_m, quad_segs=4), *burns])
        return polygons_of(around.difference(burned))

    def _table(self, draws: Sequence[_Draw]) -> pd.DataFrame:
        sizes = np.array([len(draw.pixels) for draw in draws], int)
        pixels = np.concatenate([np.empty((0, 2), int), *(draw.pixels for draw in draws)])
        fires = [self.fires[draw.fire] if draw.fire >= 0 else None for draw in draws]
        columns = {
            name: np.array([getattr(d, name) for d in draws], int) for name in ("role", "fire", "year")
        }
        columns["epsg"] = np.array([fire.epsg if fire else self.area.window.epsg for fire in fires], object)
        columns["hectares"] = np.array([max(draw.shape.area, self.pixel**2) for draw in draws]) / 1e4 / sizes
        table = pd.DataFrame({name: values.repeat(sizes) for name, values in columns.items()})
        middles = shapely.get_coordinates(
            shapely.centroid([f.shape if f else self.area.outline for f in fires])
        )
        east, north = (centres(pixels, self.pixel) - middles.repeat(sizes, axis=0)).T
        clusters = [np.arange(len(d.pixels)) if d.clusters is None else d.clusters for d in draws]
        return table.assign(
            row=pixels[:, 0],
            column=pixels[:, 1],
            cluster=np.concatenate([np.empty(0, int), *clusters]),
            sector=(np.arctan2(north, east) % math.tau * FOLDS // math.tau).astype(int),
            windowed=np.array([draw.clusters is not None for draw in draws], bool).repeat(sizes),
        )

    def land(self, role: int = LAND) -> pd.DataFrame:
        pixels = draw_pixels(self.area.outline, self.pixel, LAND_PIXELS, self._rng("land", role))
        return self._table([_Draw(role, -1, 0, self.area.outline, pixels)])

    def of_fires(self, background: str, years: Sequence[int]) -> pd.DataFrame:
        """Draw burned pixels of some years' fires and, for their surroundings, twice as many controls."""
        draws = []
        for year in years:
            shapes = self._shapes(background, year)
            roots = np.sqrt(shapely.area(np.array(list(shapes.values()), object)))
            counts = np.clip(PIXELS_A_YEAR * roots / max(roots.sum(), 1e-9), LEAST_PIXELS, MOST_PIXELS)
            for (number, shape), count in zip(shapes.items(), counts.astype(int), strict=True):
                rng = self._rng(background, self.fires[number].digest)
                burned = draw_pixels(shape, self.pixel, count, rng)
                draws.append(_Draw(ROLES[background][0], number, year, shape, burned))
                if background == "surroundings" and not (land := self._controls(number)).is_empty:
                    controls = draw_pixels(land, self.pixel, max(2 * count, 64), rng)
                    draws.append(_Draw(CONTROL, number, year, land, controls))
        return self._table(draws)

    def in_windows(self, background: str, year: int, budget: WindowBudget, share: float) -> pd.DataFrame:
        """Draw a year's pixels in a `share` of its windows: half for its fires, half for their background.

        If there are more fires than windows, they are a random choice of the fires.
        """
        shapes, rng = self._shapes(background, year), self._rng("windows", background, year)
        windows = max(WINDOWS, 4 * len(shapes))
        half = max(1, int(share * min(windows, budget.most or windows) / 2))
        numbers = sorted(rng.permutation(list(shapes))[:half].tolist())
        draws = []

        def draw(role: int, number: int, shape: BaseGeometry, count: int) -> None:
            if not shape.is_empty:
                found = draw_clusters(shape, self.pixel, count, budget.side, rng)
                draws.append(_Draw(role, number, year, shape, *found))

        for number in numbers:
            draw(ROLES[background][0], number, shapes[number], half // len(numbers))
            if background == "surroundings":
                draw(CONTROL, number, self._controls(number), half // len(numbers))
        if background == "area" and numbers:
            draw(LAND, -1, self.area.outline, half)
        return self._table(draws)

    def _forest_shares(self) -> Iterator[tuple[int, BaseGeometry, float]]:
        """Yield each fire in the area, with the share of all burned pixels that the forest takes by then."""
        burned = 0.0
        for number, fire in enumerate(self.fires):
            if fire.inside is not None:
                burned += max(fire.inside.area / self.pixel**2, 1)
                yield number, fire.inside, min(1, FOREST_PIXELS / burned)

    def ever_burned(self) -> pd.DataFrame:
        """Draw the forest's burned pixels. Those with `lot` under a year's least `share` are even."""
        draws, shares = [], []
        for number, shape, share in self._forest_shares():
            rng = self._rng("forest", self.fires[number].digest)
            if count := int(share * max(shape.area / self.pixel**2, 1) + rng.random()):
                pixels = draw_pixels(shape, self.pixel, count, rng)
                draws.append(_Draw(EVER_BURNED, number, self.fires[number].date.year, shape, pixels))
                shares.append(share * np.stack([np.ones(len(pixels)), rng.random(len(pixels))]))
        share, lot = np.hstack([np.empty((2, 0)), *shares])
        table = self._table(draws).assign(share=share, lot=lot)
        return table[self.first_fire(table) >= table["fire"]]

    def first_fire(self, points: pd.DataFrame) -> np.ndarray:
        """Return the first fire that burned each point of the area; the number of fires if none did."""
        tree = shapely.STRtree(shapely.points(centres(points[["row", "column"]].to_numpy(), self.pixel)))
        fire, point = tree.query(np.array([fire.inside for fire in self.fires], object), "contains")
        first = np.full(len(points), len(self.fires))
        np.minimum.at(first, point, fire)
        return first
