"""Scores by number of principal components, which are fitted on training rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from embercube.analysis.models.learner import Fits
from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.protocol.settings import DETAILED, FOLDS, HELD_OUT
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.stats.components import Components
from embercube.analysis.stats.metrics import auc

VERSION = 1
SETTINGS = (*FOLDS, *HELD_OUT, *DETAILED, "c", "slow_allocations", "components")
INDEPENDENT = True
TABLES = {
    "rank": ["fire", "descriptor", "scope", "components", "allocation", "fold", "auc", "variance_share"]
}


def run(fire: TargetFire) -> None:
    for descriptor in fire.descriptors:
        x = fire.x(descriptor)
        with fire.part("within"):
            folds = fire.folds.first(fire.settings.slow_allocations)
            for split, test in enumerate(folds.test):
                labels = {name: values[split] for name, values in folds.labels.items()}
                curve = _curve(fire, descriptor, x[~test], fire.burned[~test], x[test], fire.burned[test])
                fire.add("rank", descriptor=descriptor, scope="within", **labels, **curve)
        with fire.part("held out"):
            fire.remote(descriptor)
            fire.require_detailed()
            rows = fire.held_out_rows(descriptor)
            curve = _curve(fire, descriptor, rows.x.encoded(), rows.burned, x, fire.burned)
            fire.add("rank", descriptor=descriptor, scope="held_out", **curve)


def _curve(
    fire: TargetFire,
    descriptor: str,
    x: np.ndarray,
    burned: np.ndarray,
    test_x: np.ndarray,
    test_burned: np.ndarray,
) -> dict[str, list]:
    """Every fold reports the same counts; past the rank of its training rows, more components add nothing."""
    counts = sorted({count for count in fire.settings.components if count <= x.shape[1]})
    components = Components.fit(x, max(counts, default=1))
    learner = fire.study.learner
    fit: Callable[[np.ndarray], Fits]
    if learner.estimator is None and fire.study.features.class_maps([descriptor]):
        # A burned row and a control of each class, weighted by their numbers, stand for all the rows.
        classes = components.transform(np.eye(x.shape[1]))
        labels, weight = np.repeat([True, False], len(classes)), np.append(burned @ x, ~burned @ x)
        train, test = np.vstack([classes, classes]), test_x @ classes
        fit = partial(fit_logistic, y=labels, train=weight.astype(float), c=learner.c, precise=True)
    else:
        train, test = components.transform(x), components.transform(test_x)
        fit = partial(learner.fit, y=burned)
    scores = [fit(train[:, :count]).scores(test[:, :count])[0] for count in counts]
    shares = [components.shares[:count].sum() for count in counts]
    return {"components": counts, "auc": [auc(test_burned, own) for own in scores], "variance_share": shares}
