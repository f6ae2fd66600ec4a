"""How much of what a probe learns within a fire is shared with other fires."""

from typing import cast

import numpy as np

from embercube.analysis.models.linear import LinearFits, project
from embercube.analysis.protocol.settings import FOLDS, HELD_OUT
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.stats.metrics import aucs

VERSION = 1
SETTINGS = (*FOLDS, *HELD_OUT, "c", "max_pairs")
PAIRS = True
TABLES = {
    "weights": [
        *("fire", "descriptor", "allocation", "fold", "shared_norm", "remainder_norm"),
        *("shared_auc", "remainder_auc", "auc"),
    ],
    "cosines": ["fire", "other", "descriptor", "cosine"],
}


def run(fire: TargetFire) -> None:
    fire.require_probe()
    for descriptor in fire.descriptors:
        _cosines(fire, descriptor)
        with fire.part("shared and remainder"):
            _split(fire, descriptor)


def _unit(vectors: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(length > 0, length, np.nan)


def _weights(fire: TargetFire, descriptor: str, fits: LinearFits) -> np.ndarray:
    """Return the weights, with the common level of each column's classes set to its exact optimum.

    Only the penalty holds that level, since the intercept undoes it. So a converged fit knows it too roughly
    for comparing directions.
    """
    features, weights, start = fire.study.features, fits.weights.copy(), 0
    if features.classes.keys().isdisjoint(features.columns[descriptor]):
        return weights
    for column in features.columns[descriptor]:
        own = slice(start, start := start + len(features.classes.get(column, [column])))
        if column in features.classes:
            variance = np.where(weights[:, own] != 0, fits.scale[:, own] ** 2, 0)
            level = np.vecdot(variance, weights[:, own]) / np.maximum(variance.sum(axis=1), 1e-30)
            weights[:, own] -= level[:, None] * (variance > 0)
    return weights


def _cosines(fire: TargetFire, descriptor: str) -> None:
    """Compare whole-fire weights, each feature in units of its spread over the pooled rows."""
    others = [int(other) for other in fire.study.partners(fire.index) if fire.study.having(descriptor)[other]]
    if others:
        fits = [
            cast(LinearFits, fire.models.whole_fire[index][descriptor]) for index in (fire.index, *others)
        ]
        weights = np.vstack([_weights(fire, descriptor, fit) for fit in fits])
        directions = _unit(weights * fire.models.pooled_rows.spread(descriptor))
        cosine = directions[1:] @ directions[0]
        fire.add("cosines", other=fire.study.names[others], descriptor=descriptor, cosine=cosine)


def _split(fire: TargetFire, descriptor: str) -> None:
    """Project each fold's weights on the held-out model's, in that model's scaling."""
    within = fire.within(descriptor)
    remote = cast(LinearFits, fire.held_out(descriptor).fit)
    direction = np.nan_to_num(_unit(_weights(fire, descriptor, remote) * remote.scale))
    own = _weights(fire, descriptor, cast(LinearFits, within.fits)) * remote.scale
    shared = (own @ direction.T) * direction
    remainder = own - shared
    length = np.linalg.norm(own, axis=1)
    remainder[np.linalg.norm(remainder, axis=1) <= 1e-12 * length] = 0
    columns = {}
    for name, part in (("shared", shared), ("remainder", remainder)):
        weights = part / remote.scale
        scores = project(fire.x(descriptor), weights, -weights @ remote.mean[0])
        columns[f"{name}_auc"] = aucs(fire.burned, scores, fire.folds.test)
        columns[f"{name}_norm"] = np.linalg.norm(part, axis=1) / np.where(length > 0, length, np.nan)
    fire.add("weights", descriptor=descriptor, **fire.folds.labels, **columns, auc=within.auc)
