"""Turn the scores of one year's land and fires into its rows of the backtest's tables."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from embercube.analysis.regional.scores import MAP, percentiles
from embercube.analysis.stats import map_metrics
from embercube.maps.training import Training

FOREST, HISTORY, STATIC = "forest", "history", "static"
"""The last is the map without its yearly descriptors."""
OVERALL, OUTSIDE = "overall", "outside training areas"
SHARES = np.arange(101) / 100
Rows = dict[str, list[dict[str, Any]]]
"""By table."""


@dataclass(frozen=True, eq=False)
class ModelScores:
    """A model's scores of some points of `land`, and of the year's burned points."""

    model: str
    land: pd.DataFrame
    of_land: np.ndarray
    of_burned: np.ndarray


def skipped(reason: str) -> Rows:
    return {"backtest_skipped": [{"reason": reason}]}


def year_rows(training: Training, burned: pd.DataFrame, scores: list[ModelScores]) -> Rows:
    rows: Rows = defaultdict(list)
    for own in scores:
        rows["backtest_fires"] += _by_fire(own, burned).to_dict("records")
    facts = {"training_fires": len(training.fire_numbers), "background": training.background}
    is_outside, land_ha = _outside_training_areas(training), training.land["hectares"].sum()
    for scope, in_scope in ((OVERALL, np.ones_like(is_outside)), (OUTSIDE, is_outside)):
        for own in (own for own in scores if own.model != STATIC):
            on_land, on_burned = in_scope[own.land.index], in_scope[burned.index]
            if not (on_land.any() and on_burned.any()):
                continue
            part = ModelScores(own.model, own.land[on_land], own.of_land[on_land], own.of_burned[on_burned])
            labels = {"model": own.model, "scope": scope}
            for name, table in _measures(part, burned[on_burned], land_ha * on_land.mean(), facts).items():
                rows[name] += table.assign(**labels).to_dict("records")
    return dict(rows)


def _by_fire(scores: ModelScores, burned: pd.DataFrame) -> pd.DataFrame:
    ranks = percentiles(scores.of_land, scores.of_burned)
    fires = burned.assign(auc=ranks, top20=ranks > 0.8).groupby("fire")
    table = fires.agg(burned_ha=("hectares", "sum"), auc=("auc", "mean"), top20=("top20", "mean"))
    return table.assign(model=scores.model, number=table.index)


def _outside_training_areas(training: Training) -> np.ndarray:
    """Tell which of the sample's points lie beyond the margin and gap of every training fire in the area."""
    study, xy = training.sample.plan.job.study, training.sample.xy
    reach = study.labels.margin_m + study.evaluate.gap_m
    burns = (np.unique(xy[training.past_burns.index] // (reach / 50), axis=0) + 0.5) * (reach / 50)
    return np.isinf(KDTree(burns).query(xy, distance_upper_bound=reach)[0])


def _measures(
    scores: ModelScores, burned: pd.DataFrame, land_ha: float, facts: dict[str, Any]
) -> dict[str, pd.DataFrame]:
    hectares, fires = burned["hectares"].to_numpy(), _by_fire(scores, burned)
    given = scores.of_land, scores.of_burned, hectares
    curve = map_metrics.prediction_rate(*given, SHARES)
    row = facts | {"fires": len(fires), "burned_ha": hectares.sum(), "land_ha": land_ha}
    row |= {"fire_auc": fires["auc"].mean(), "auc": np.average(fires["auc"], weights=fires["burned_ha"])}
    row |= {f"top{top}": curve[top] for top in (10, 20, 50)} | {"boyce": map_metrics.boyce(*given)}
    tables = {
        "backtest": pd.DataFrame([row]),
        "backtest_curve": pd.DataFrame({"land_share": SHARES, "burned_share": curve}),
    }
    if scores.model == MAP:  # The baselines' scores are no log-odds.
        tables["backtest_reliability"] = map_metrics.reliability(*given, hectares.sum() / land_ha)
    return tables
