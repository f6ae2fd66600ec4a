"""Score one year's fires by the map of that year, by the usual forest and by fire density alone."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from embercube.analysis.regional.forest import forest_scores
from embercube.analysis.regional.scores import MAP, borrowed
from embercube.analysis.stats.seeds import stream
from embercube.cube.errors import InputError
from embercube.maps.points import BURNED, EVER_BURNED, LAND, RANKED
from embercube.maps.sample import AreaSample
from embercube.maps.training import Training, standing_for
from embercube.maps.year_tables import FOREST, HISTORY, STATIC, ModelScores, Rows, skipped, year_rows


class _Scored(NamedTuple):
    """The year's burned points, the area's land, and the land in that year's windows."""

    burned: pd.DataFrame
    land: pd.DataFrame
    windowed_land: pd.DataFrame


def score_year(sample: AreaSample, year: int, learner: Any) -> Rows:
    """Return a year's rows of the backtest's tables."""
    points = sample.burnable(year)
    of_year = points[(points["year"] == year) & points["role"].isin([BURNED, LAND])]
    yearly = [name for name in sample.yearly if sample.has_yearly([name], of_year)["role"].nunique() == 2]
    try:
        training = Training(sample, year, learner, yearly)
    except InputError:
        return skipped("no earlier fire has burnable pixels with values of this year's descriptors")
    burned, windows = of_year[~of_year["windowed"]], sample.has_yearly(training.yearly, of_year)
    if training.yearly:
        burned = standing_for(windows[windows["role"] == BURNED], burned)
    scored = _Scored(burned, points[points["role"] == RANKED], windows[windows["role"] == LAND])
    if (
        burned.empty
        or scored.land.empty
        or training.land.empty
        or (training.yearly and scored.windowed_land.empty)
    ):
        return skipped("no burned pixel is burnable land with values")
    return year_rows(
        training, burned, [*_map(training, scored), _forest(training, scored), _history(training, scored)]
    )


def _map(training: Training, scored: _Scored) -> Iterator[ModelScores]:
    """Yearly values are known only in windows, so other land borrows the yearly score of like land there."""
    burned, land, donors = scored
    static = [stage for stage in training.stages if not stage.yearly]
    yearly = training.stages[len(static) :]
    if not static:
        yield ModelScores(MAP, donors, training.scores(yearly, donors), training.scores(yearly, burned))
        return
    of_land, of_burned = training.scores(static, land), training.scores(static, burned)
    if yearly:
        rng = stream(training.seed, "map", "borrowed")
        added = borrowed(training.scores(static, donors), training.scores(yearly, donors), of_land, rng)
        yield ModelScores(MAP, land, of_land + added, of_burned + training.scores(yearly, burned))
    yield ModelScores(STATIC if yearly else MAP, land, of_land, of_burned)


def _forest(training: Training, scored: _Scored) -> ModelScores:
    """Train on the area's ever and never burned land or, if it lacks either, on the map's own rows."""
    sample, points, land = training.sample, training.burnable, scored.land
    count = sum(fire.first_map <= training.year for fire in sample.plan.fires)
    ever = points[(points["role"] == EVER_BURNED) & (points["fire"] < count)]
    ever, never = ever[ever["lot"] <= ever["share"].min()], training.land.query(f"first_fire >= {count}")
    if sample.terms and len(ever) and len(never):
        burned_x, unburned_x, *asked = map(sample.forest_columns, (ever, never, land, scored.burned))
    else:
        # Without static descriptors, the forest takes the yearly ones.
        stage = next((own for own in training.stages if own.yearly and not sample.terms), training.stages[0])
        land = scored.windowed_land if stage.yearly else land
        burned_x, unburned_x = stage.fit.x[stage.fit.burned], stage.fit.x[~stage.fit.burned]
        asked = [training.design(stage.yearly, stage.features, rows) for rows in (land, scored.burned)]
    scores = forest_scores(burned_x, unburned_x, np.vstack(asked), training.seed)
    return ModelScores(FOREST, land, scores[: len(land)], scores[len(land) :])


def _history(training: Training, scored: _Scored) -> ModelScores:
    """Weigh fires by the root of their area, and add the logarithms of their density at 3 and at 10 km."""
    grid, burns, xy = training.density_grid, training.past_burns, training.sample.xy
    weights = (burns["hectares"] / np.sqrt(burns.groupby("fire")["hectares"].transform("sum"))).to_numpy()
    density = grid.density(grid.smooth(xy[burns.index], weights), weights.sum())
    scores = (density.at(xy[rows.index])[:, 1:].sum(axis=1) for rows in (scored.land, scored.burned))
    return ModelScores(HISTORY, scored.land, *scores)
