"""Score one year's fires by the map of that year, by the usual forest and by fire density alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from embercube.analysis.regional.forest import forest_scores
from embercube.analysis.regional.scores import MAP, borrowed, percentiles
from embercube.analysis.stats import map_metrics
from embercube.analysis.stats.seeds import stream
from embercube.cube.errors import InputError
from embercube.maps.points import BURNED, EVER_BURNED, LAND
from embercube.maps.sample import AreaSample
from embercube.maps.training import Training

FOREST, HISTORY, STATIC = "forest", "history", "static"
"""The last is the map without its yearly descriptors."""
OVERALL, OUTSIDE = "overall", "outside training areas"
Rows = dict[str, list[dict[str, Any]]]
"""By table."""
SHARES = np.arange(101) / 100


@dataclass(frozen=True, eq=False)
class _Scores:
    """A model's scores of some points of `land`, and of the burned ones."""

    model: str
    land: pd.DataFrame
    of_land: np.ndarray
    of_burned: np.ndarray


def score_year(sample: AreaSample, year: int, learner: Any) -> Rows:
    """Return a year's rows of the backtest's tables."""
    points = sample.burnable(year)
    windows = points[points["windowed"] & (points["year"] == year) & points["role"].isin([BURNED, LAND])]
    yearly = [name for name in sample.yearly if sample.has_yearly([name], windows)["role"].nunique() == 2]
    try:
        training = Training(sample, year, learner, yearly)
    except InputError:
        return {
            "backtest_skipped": [{"reason": "no earlier fire has values of the descriptors of this year"}]
        }
    windows = sample.has_yearly(training.yearly, windows)
    own = windows if training.yearly else points[~points["windowed"] & (points["year"] == year)]
    burned, donors = own[own["role"] == BURNED], windows[windows["role"] == LAND]
    if burned.empty or training.land.empty or (training.yearly and donors.empty):
        return {"backtest_skipped": [{"reason": "no burned pixel is burnable land with values"}]}

    # A fire's few windowed pixels stand for as much burnable land as all its others do.
    every = points[~points["windowed"] & (points["role"] == BURNED) & (points["year"] == year)]
    sizes = every.groupby("fire")["hectares"].sum().combine_first(burned.groupby("fire")["hectares"].sum())
    burned = burned.assign(hectares=(sizes / burned.groupby("fire").size())[burned["fire"]].to_numpy())
    scores = [
        *_map_scores(training, burned, donors),
        _forest(training, burned, donors),
        _history(training, burned),
    ]
    return _tables(training, burned, scores)


def _map_scores(training: Training, burned: pd.DataFrame, donors: pd.DataFrame) -> Iterator[_Scores]:
    """Yearly values are known only in windows, so other land borrows the yearly score of like land there."""
    static, land = [stage for stage in training.stages if not stage.yearly], training.land
    yearly = training.stages[len(static) :]
    if not static:
        yield _Scores(MAP, donors, training.scores(yearly, donors), training.scores(yearly, burned))
        return
    of_land, of_burned = training.scores(static, land), training.scores(static, burned)
    if yearly:
        rng = stream(training.seed, "map", "borrowed")
        added = borrowed(training.scores(static, donors), training.scores(yearly, donors), of_land, rng)
        yield _Scores(MAP, land, of_land + added, of_burned + training.scores(yearly, burned))
    yield _Scores(STATIC if yearly else MAP, land, of_land, of_burned)


def _forest(training: Training, burned: pd.DataFrame, donors: pd.DataFrame) -> _Scores:
    """Train on the area's ever and never burned land or, if it has none, on the rows that train the map."""
    sample, points, land = training.sample, training.burnable, training.land
    count = sum(fire.first_map <= training.year for fire in sample.plan.fires)
    ever = points[(points["role"] == EVER_BURNED) & (points["fire"] < count)]
    ever = ever[ever["lot"] <= ever["share"].min()]
    never, first = land[land["first_fire"] >= count], training.stages[0]
    if sample.terms and len(ever) and len(never):
        own = [name for term in sample.terms if term.layer.encoding != "class" for name in term.own]
        burned_x, unburned_x, *asked = (
            np.hstack([sample.static_columns(own, rows.index.to_numpy()), sample.forest[rows.index]])
            for rows in (ever, never, land, burned)
        )
    else:
        if not sample.terms and training.yearly:
            first, land = next(stage for stage in training.stages if stage.yearly), donors
        burned_x, unburned_x = first.fit.x[first.fit.burned], first.fit.x[~first.fit.burned]
        asked = [training.design(first.yearly, first.features, rows) for rows in (land, burned)]
    scores = forest_scores(burned_x, unburned_x, np.vstack(asked), training.seed)
    return _Scores(FOREST, land, scores[: len(land)], scores[len(land) :])


def _history(training: Training, burned: pd.DataFrame) -> _Scores:
    """Fires weighted by the root of their area, as the logarithms of their density at 3 and at 10 km."""
    grid, burns, xy = training.density_grid, training.past_burns, training.sample.xy
    weights = (burns["hectares"] / np.sqrt(burns.groupby("fire")["hectares"].transform("sum"))).to_numpy()
    density = grid.density(grid.smooth(xy[burns.index], weights), weights.sum())
    scores = (density.at(xy[rows.index])[:, 1:].sum(axis=1) for rows in (training.land, burned))
    return _Scores(HISTORY, training.land, *scores)


def _is_outside(training: Training, rows: pd.DataFrame) -> np.ndarray:
    """Tell which points lie beyond the margin of every training fire in the area, and the gap."""
    study, xy = training.sample.plan.job.study, training.sample.xy
    reach = study.labels.margin_m + study.evaluate.gap_m
    burns = np.unique(xy[training.past_burns.index] // (reach / 50), axis=0) * (reach / 50) + reach / 100
    return np.isinf(KDTree(burns).query(xy[rows.index], distance_upper_bound=reach)[0])


def _tables(training: Training, burned: pd.DataFrame, scores: list[_Scores]) -> Rows:
    rows: Rows = {"backtest_fires": []}
    for own in scores:
        ranks = percentiles(own.of_land, own.of_burned)
        by_fire = burned.assign(auc=ranks, top20=ranks > 0.8).groupby("fire")
        table = by_fire.agg(burned_ha=("hectares", "sum"), auc=("auc", "mean"), top20=("top20", "mean"))
        table = table.assign(model=own.model, number=table.index)
        rows["backtest_fires"] += table.to_dict("records")

    trained = {int(fire) for stage in training.stages for fire in stage.fit.rows["fire"]} - {-1}
    facts = {"training_fires": len(trained), "background": training.background}
    land_ha = training.land["hectares"].sum()
    far = {id(own): _is_outside(training, own) for own in {id(s.land): s.land for s in scores}.values()}
    far_burned = _is_outside(training, burned)
    for own in (own for own in scores if own.model != STATIC):
        everywhere = np.ones(len(own.land), bool), np.ones(len(burned), bool)
        for scope, (on_land, on_burned) in {
            OVERALL: everywhere,
            OUTSIDE: (far[id(own.land)], far_burned),
        }.items():
            if on_land.any() and on_burned.any():
                found = _measures(
                    own.of_land[on_land],
                    own.of_burned[on_burned],
                    burned[on_burned],
                    land_ha * on_land.mean(),
                    own.model == MAP,
                )
                for name, table in found.items():
                    labels = {"model": own.model, "scope": scope} | (facts if name == "backtest" else {})
                    rows.setdefault(name, []).extend(table.assign(**labels).to_dict("records"))
    return rows


def _measures(
    land: np.ndarray, scores: np.ndarray, burned: pd.DataFrame, land_ha: float, is_log_odds: bool
) -> dict[str, pd.DataFrame]:
    hectares, ranks = burned["hectares"].to_numpy(), percentiles(land, scores)
    curve = map_metrics.prediction_rate(land, scores, hectares, SHARES)
    row = {"fires": burned["fire"].nunique(), "burned_ha": hectares.sum(), "land_ha": land_ha}
    row |= {"fire_auc": pd.Series(ranks).groupby(burned["fire"].to_numpy()).mean().mean()}
    row |= {"auc": np.average(ranks, weights=hectares), "boyce": map_metrics.boyce(land, scores, hectares)}
    tables = {
        "backtest": pd.DataFrame([row | {f"top{top}": curve[top] for top in (10, 20, 50)}]),
        "backtest_curve": pd.DataFrame({"land_share": SHARES, "burned_share": curve}),
    }
    if is_log_odds:
        tables["backtest_reliability"] = map_metrics.reliability(
            land, scores, hectares, hectares.sum() / land_ha
        )
    return tables
