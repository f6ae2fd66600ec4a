"""What drives a model: each descriptor's importance, and the score's response to its leading features."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from embercube.analysis.regional.scores import mean_interval
from embercube.maps.training import DENSITY, TrainedStage, Training

ROWS = 600
"""Of the background, over which a response is averaged."""
QUANTILES = np.linspace(0.02, 0.98, 17)
MOST_BANDS = 4
"""Of a wide descriptor, the bands that get a curve."""
CLASS_PATCH_M = 500


def importance(training: Training) -> pd.DataFrame:
    """Return, largest first, the held-out fire AUC that each descriptor's stage loses without it."""
    rows = []
    for stage in training.stages:
        owners, aucs = np.array([feature.descriptor for feature in stage.features]), stage.fit.fire_aucs()
        for name in dict.fromkeys(owners.tolist()) if len(aucs) else ():
            lost = (aucs - stage.fit.fire_aucs(without=owners == name)).to_numpy()
            rows.append((name, *mean_interval(lost, np.ones(len(lost))), aucs.mean(), len(aucs)))
    table = pd.DataFrame(rows, columns=["descriptor", "importance", "low", "high", "fire_auc", "fires"])
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def responses(training: Training) -> pd.DataFrame:
    """Return the mean change in the score if a feature and its surroundings had some value everywhere."""
    rows = [row for stage in training.stages for row in _of_stage(training, stage)]
    return pd.DataFrame(rows, columns=["descriptor", "feature", "value", "class", "land_share", "effect"])


def _of_stage(training: Training, stage: TrainedStage) -> Iterator[tuple[Any, ...]]:
    land = stage.fit.x[~stage.fit.burned]
    x, scorer = land[:: max(1, len(land) // ROWS)], stage.fit.scorer(with_folds=False)
    scores = scorer.scores(x)[0]
    bases, _, scales = np.array([_parts(feature.name) for feature in stage.features]).T
    owners = np.array([feature.descriptor for feature in stage.features])

    def effect(columns: np.ndarray, values: np.ndarray | float) -> float:
        changed = x.copy()
        changed[:, columns] = values
        return float(scorer.scores(changed)[0].mean() - scores.mean())

    descriptors = training.sample.plan.descriptors
    for name in dict.fromkeys(owners.tolist()):
        own = np.flatnonzero((owners == name) & ((scales == "") | (name == DENSITY)))
        if stage.features[own[0]].kind == "share":
            labels = (descriptors.static | descriptors.yearly)[name].found.layer.classes
            patch = (owners == name) & np.array([int(scale or 0) <= CLASS_PATCH_M for scale in scales])
            for column in own[land[:, own].any(axis=0)]:
                feature, _, code = bases[column].rpartition("=")
                change = effect(patch, bases[patch] == bases[column])
                yield name, feature, int(code), labels.get(int(code), code), land[:, column].mean(), change
            continue
        for column in own[1:2] if name == DENSITY else _leading(x, scores, own):
            # Each scale takes its own quantile, as wide means vary less than single pixels do.
            columns = bases == bases[column]
            levels = np.quantile(land[:, columns], QUANTILES, axis=0)
            for value, level in zip(np.quantile(land[:, column], QUANTILES), levels, strict=True):
                yield name, stage.features[column].name, value, None, None, effect(columns, level)


def _parts(feature: str) -> tuple[str, str, str]:
    """Split `slope@500m` into `slope`, `@` and `500`."""
    base, mark, scale = feature.rpartition("@")
    return (base, mark, scale[:-1]) if mark and scale[:-1].isdigit() else (feature, "", "")


def _leading(x: np.ndarray, scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return all of a narrow descriptor's columns, and of a wide one those that follow the score most."""
    if len(columns) <= 2 * MOST_BANDS:
        return columns
    own = x[:, columns] - x[:, columns].mean(axis=0)
    strength = np.abs((scores - scores.mean()) @ own) / np.maximum(own.std(axis=0), 1e-12)
    return columns[np.argsort(-strength, kind="stable")[:MOST_BANDS]]
