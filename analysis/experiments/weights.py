"""How much of what a probe learns within a fire is shared with other fires."""

from typing import cast

import numpy as np

from embercube.analysis.models.linear import LinearFits, project
from embercube.analysis.protocol.case import Case
from embercube.analysis.stats.metrics import aucs

PAIRS = True
TABLES = {
    "weights": [
        *("fire", "descriptor", "allocation", "fold", "shared_norm", "remainder_norm"),
        *("shared_auc", "remainder_auc", "auc"),
    ],
    "cosines": ["fire", "other", "descriptor", "cosine"],
}


def run(case: Case) -> None:
    case.require_probe()
    for descriptor in case.descriptors:
        _cosines(case, descriptor)
        with case.part("shared and remainder"):
            _split(case, descriptor)


def _unit(vectors: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(length > 0, length, np.nan)


def _weights(case: Case, descriptor: str, fits: LinearFits) -> np.ndarray:
    """Return the weights, with the common level of each column's classes set to its exact optimum.

    Only the penalty holds that level, since the intercept undoes it. So a converged fit knows it too roughly
    for comparing directions.
    """
    features, weights, start = case.study.features, fits.weights.copy(), 0
    if features.classes.keys().isdisjoint(features.columns[descriptor]):
        return weights
    for column in features.columns[descriptor]:
        own = slice(start, start := start + len(features.classes.get(column, [column])))
        if column in features.classes:
            variance = np.where(weights[:, own] != 0, fits.scale[:, own] ** 2, 0)
            level = np.vecdot(variance, weights[:, own]) / np.maximum(variance.sum(axis=1), 1e-30)
            weights[:, own] -= level[:, None] * (variance > 0)
    return weights


def _cosines(case: Case, descriptor: str) -> None:
    """Compare whole-fire weights, each feature in units of its spread over the pool."""
    others = [int(other) for other in case.study.partners(case.index) if case.study.having(descriptor)[other]]
    if others:
        fits = [cast(LinearFits, case.crew.models[fire][descriptor]) for fire in (case.index, *others)]
        weights = np.vstack([_weights(case, descriptor, fit) for fit in fits])
        directions = _unit(weights * case.crew.pool.spread(descriptor))
        cosine = directions[1:] @ directions[0]
        case.add(
            "cosines", fire=case.name, other=case.study.names[others], descriptor=descriptor, cosine=cosine
        )


def _split(case: Case, descriptor: str) -> None:
    """Project each fold's weights on the held-out model's, in that model's scaling."""
    within = case.within(descriptor)
    remote = cast(LinearFits, case.held_out(descriptor).fit)
    direction = np.nan_to_num(_unit(_weights(case, descriptor, remote) * remote.scale))
    own = _weights(case, descriptor, cast(LinearFits, within.fits)) * remote.scale
    shared = (own @ direction.T) * direction
    remainder = own - shared
    length = np.linalg.norm(own, axis=1)
    remainder[np.linalg.norm(remainder, axis=1) <= 1e-12 * length] = 0
    columns = {}
    for name, part in (("shared", shared), ("remainder", remainder)):
        weights = part / remote.scale
        scores = project(case.x(descriptor), weights, -weights @ remote.mean[0])
        columns[f"{name}_auc"] = aucs(case.burned, scores, case.folds.test)
        columns[f"{name}_norm"] = np.linalg.norm(part, axis=1) / np.where(length > 0, length, np.nan)
    case.add("weights", fire=case.name, descriptor=descriptor, **case.folds.labels, **columns, auc=within.auc)
