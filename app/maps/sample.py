"""The features at a plan's points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from embercube.analysis.regional import forest
from embercube.cube.grid import Window
from embercube.cube.maps.features import Mask, StaticTerm, TileFeatures, non_burnable_since, scales_for
from embercube.cube.maps.outlines import centres
from embercube.cube.maps.static_tiles import StaticTiles
from embercube.maps import inputs
from embercube.maps.plan import AreaPlan
from embercube.maps.tasks import run_all


@dataclass(frozen=True, eq=False)
class AreaSample:
    """The plan's points, with `usable`, `complete` and `non_burnable_since`, and arrays with a row for each.

    Attributes
    ----------
    static, forest
        The features of `terms`, and those that only the usual forest has.
    yearly
        Each descriptor's values at the windowed points, which come first. NaN where it has none.
    """

    plan: AreaPlan
    points: pd.DataFrame
    terms: Sequence[StaticTerm]
    static: np.ndarray
    forest: np.ndarray
    yearly: Mapping[str, np.ndarray]

    @cached_property
    def xy(self) -> np.ndarray:
        return centres(self.points[["row", "column"]].to_numpy(), self.plan.area.window.pixel)

    def burnable(self, year: int) -> pd.DataFrame:
        """Return the points that a year's model can score, on land that was then known to be burnable."""
        points, has_surroundings = self.points, self.plan.background(year) == "area"
        has_values = points["usable"] & (has_surroundings | points["complete"])
        return points[has_values & (points["non_burnable_since"] > year)]

    def static_columns(self, features: Sequence[str], rows: np.ndarray) -> np.ndarray:
        every = {name: n for n, name in enumerate(name for term in self.terms for name in term.features)}
        return self.static[rows].take([every[name] for name in features], axis=1)

    def forest_columns(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the usual forest's features."""
        own = [name for term in self.terms if term.layer.encoding != "class" for name in term.own]
        return np.hstack([self.static_columns(own, rows.index.to_numpy()), self.forest[rows.index]])

    def has_yearly(self, names: Sequence[str], rows: pd.DataFrame) -> pd.DataFrame:
        """Keep the windowed rows that have some yearly descriptors."""
        rows = rows[rows["windowed"]]
        for name in names:
            rows = rows[np.isfinite(self.yearly[name][rows.index]).all(axis=1)]
        return rows


@dataclass(frozen=True, eq=False)
class _TilePoints:
    stored: Mapping[str, StaticTiles]
    terms: Sequence[StaticTerm]
    masks: Sequence[Mask]
    window: Window
    pixels: np.ndarray
    for_forest: bool


def _features(task: _TilePoints) -> tuple[np.ndarray, ...]:
    window, (rows, columns) = task.window, np.ascontiguousarray(task.pixels.T)
    features = TileFeatures(task.stored, task.terms, window)
    since = non_burnable_since(task.stored, task.masks, window)[rows - window.top, columns - window.left]
    extra = (
        features.forest_features(rows, columns, forest.WINDOW)
        if task.for_forest
        else np.empty((len(rows), 0))
    )
    return *features.at(rows, columns), since, extra


def _terms(plan: AreaPlan) -> list[StaticTerm]:
    terms, area = [], plan.area
    for name, descriptor in plan.descriptors.static.items():
        layer, stored = descriptor.found.layer, plan.static[area.window.epsg][name].stored
        codes = inputs.commonest_classes(plan.runner, area, stored) if layer.encoding == "class" else ()
        scales = scales_for(layer, descriptor.found.pixel_m, area.window.pixel) if plan.rim else ()
        terms.append(StaticTerm(name, layer, codes, scales))
    return terms


def take_sample(plan: AreaPlan) -> AreaSample:
    """Read what is not stored yet, and compute the features."""
    inputs.store(plan.runner, plan.static_inputs, plan.yearly)
    terms, pixels = _terms(plan), plan.points[["row", "column"]].to_numpy()
    tiles, tasks = list(inputs.by_tile(plan.points, plan.area.window)), []
    for window, own in tiles:
        stored = inputs.tiles_near(plan.static[window.epsg], window.grown(plan.rim + 2))
        tasks.append(
            _TilePoints(stored, terms, plan.descriptors.masks, window, pixels[own], bool(plan.tested))
        )
    found = run_all(plan.runner, _features, tasks, "Sampling")
    order = np.argsort(np.concatenate([own for _, own in tiles]))
    static, usable, complete, since, extra = (
        np.concatenate(parts)[order] for parts in zip(*found, strict=True)
    )
    points = plan.points.assign(usable=usable, complete=complete, non_burnable_since=since)

    yearly = {
        name: np.full((points["windowed"].sum(), len(descriptor.found.layer.bands)), np.nan, np.float32)
        for name, descriptor in plan.descriptors.yearly.items()
    }
    for read in plan.yearly:
        yearly[read.descriptor.name][read.points] = read.values()
    return AreaSample(plan, points, terms, static, extra, yearly)
