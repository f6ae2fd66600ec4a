"""Apply a model to the pixels of a tile."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from embercube.analysis.regional import density
from embercube.analysis.regional.additive import Additive
from embercube.analysis.stats.applicability import AXES
from embercube.cube.grid import Window, transformer
from embercube.cube.maps.design import Pixels, matrix, take
from embercube.cube.maps.features import TileFeatures
from embercube.cube.maps.linear import Linear
from embercube.cube.maps.static_tiles import StaticTiles
from embercube.cube.maps.surroundings import CoarseGrid, cell_pixels
from embercube.maps.models import Model

STRIP, RUN = 32, 2048
"""Rows of a tile that are scored at once, and pixels of those whose features stay in the cache."""
DENSITY_CELL_M = 500


@dataclass(frozen=True, eq=False)
class ScoredTile:
    """Planes that are NaN where there is no score, and how many scores rest on a filled gap."""

    score: np.ndarray
    spread: np.ndarray
    dissimilarity: np.ndarray
    filled: int


class TileScorer:
    """A model, the stored static layers around a tile, and the tile's `pixels` of the yearly ones."""

    def __init__(self, model: Model, stored: Mapping[str, StaticTiles], tile: Window, pixels: Pixels) -> None:
        self.model, self.tile, self.pixels = model, tile, pixels
        self.static = TileFeatures(stored, model.static, tile)
        self.density = self._density() if model.density else None
        ends = np.cumsum([0, *(len(stage.features) for stage in model.stages)])
        self.columns = [slice(start, end) for start, end in pairwise(ends)]
        self.linear = [self._linear(number) for number in range(len(model.stages))]

    def _density(self) -> CoarseGrid:
        model, tile = self.model, self.tile
        grid = CoarseGrid.around(tile, cell_pixels(DENSITY_CELL_M, tile.pixel), len(density.FEATURES))
        xy = grid.cell_centres()
        if model.facts["epsg"] != tile.epsg:
            xy = np.column_stack(transformer(tile.epsg, model.facts["epsg"]).transform(*xy.T))
        grid.sums[..., :-1] = model.density.at(xy).reshape(*grid.sums.shape[:2], -1)  # type: ignore[union-attr]
        grid.sums[..., -1] = 1
        return grid

    def _linear(self, number: int) -> Linear | None:
        """Return a linear yearly stage's fits and applicability axes as functions of the stored codes."""
        scorer, terms = self.model.stages[number].scorer, self.model.yearly_terms[number]
        if not terms or not isinstance(scorer, Additive):
            return None
        area, own = self.model.applicability, self.columns[number]
        axes = area.axes[:, own] * area.stretch[own]
        offset = np.append(
            scorer.intercept - scorer.weights @ scorer.centre.astype(float), -axes @ area.centre[own]
        )
        return Linear.of(
            terms, np.vstack([scorer.weights, axes]), offset, area.centre[own], area.stretch[own]
        )

    def _static_features(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        rows, columns = rows + self.tile.top, columns + self.tile.left
        x, usable, complete = self.static.at(rows, columns, len(density.FEATURES) if self.density else 0)
        if self.density:
            self.density.fill(rows, columns, x, self.static.width)
        return x, usable, complete

    def features(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return all the model's features at some pixels, by their place in the tile."""
        own = take(self.pixels, rows, columns)
        yearly = [matrix(terms, own) for terms in self.model.yearly_terms if terms]
        return np.hstack([self._static_features(rows, columns)[0], *yearly])

    def _add_stage(
        self, number: int, x: np.ndarray, strip: Pixels, chosen: np.ndarray | slice, places: np.ndarray
    ) -> np.ndarray:
        """Return a stage's (fits, pixels) scores, and add its part of the pixels' `places` for the search."""
        if (linear := self.linear[number]) is not None:
            found = linear(strip)[:, chosen]
            places += found[-AXES - 1 :]
            return found[: -AXES - 1]
        area, own, terms = self.model.applicability, self.columns[number], self.model.yearly_terms[number]
        centre, stretch = area.centre[own].astype(np.float32), area.stretch[own].astype(np.float32)
        x, axes, scores = matrix(terms, strip)[chosen] if terms else x, area.axes[:, own] * stretch, []
        scorer = self.model.stages[number].scorer
        step = RUN if isinstance(scorer, Additive) else len(x)
        for run in (slice(start, start + step) for start in range(0, len(x), step)):
            scores.append(scorer.scores(np.nan_to_num(x[run]) if terms else x[run]))
            points = x[run] - centre
            places[:AXES, run] += axes @ points.T
            places[AXES, run] += np.square(points, out=points) @ stretch**2
        return np.hstack(scores)

    def score(self, wanted: np.ndarray) -> ScoredTile:
        """Score the `wanted` pixels with the fits on all rows. The spread is that of the folds' fits."""
        planes, filled = np.full((3, *self.tile.shape), np.nan, np.float32), 0
        for top in range(0, self.tile.shape[0], STRIP):
            if not len(used := np.flatnonzero(wanted[top : top + STRIP].any(axis=0))):
                continue
            box = slice(top, top + STRIP), slice(used[0], used[-1] + 1)
            chosen = wanted[box].copy()
            rows, columns = np.nonzero(chosen)
            x, usable, complete = self._static_features(rows + top, columns + used[0])
            if not usable.all():
                x, chosen[rows[~usable], columns[~usable]] = x[usable], False
            if len(x):
                filled += int((usable & ~complete).sum())
                for plane, values in zip(planes, self._values(x, box, chosen), strict=True):
                    plane[box][chosen] = values
        return ScoredTile(planes[0], planes[1], planes[2], filled)

    def _values(self, x: np.ndarray, box: tuple[slice, slice], chosen: np.ndarray) -> np.ndarray:
        """Return the score, spread and dissimilarity of the `chosen` pixels in a box."""
        values, places = np.zeros((3, len(x)), np.float32), np.zeros((AXES + 1, len(x)), np.float32)
        some = slice(None) if chosen.all() else np.flatnonzero(chosen)
        for number in range(len(self.model.stages)):
            scores = self._add_stage(number, x, take(self.pixels, *box), some, places)
            values[0] += scores[-1]
            if len(scores) > 2:
                values[1] += np.ascontiguousarray(scores[:-1]).var(axis=0, ddof=1)
        values[1], values[2] = np.sqrt(values[1]), self.model.applicability.quick(places)
        values[:2, np.isnan(values[2])] = np.nan
        return values
