"""Whether a tuned or a non-linear model changes the picture, within fires and held out."""

import numpy as np

from embercube.analysis.protocol.boosting import tune_boosting
from embercube.analysis.protocol.settings import DETAILED, FOLDS, HELD_OUT
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.protocol.tuning import inner_blocks, inner_fires, tune_held_out, tune_logistic
from embercube.analysis.stats.metrics import auc

VERSION = 1
SETTINGS = (*FOLDS, *HELD_OUT, *DETAILED, "slow_allocations", "c_grid", "lightgbm")
TABLES = {
    "models": ["fire", "descriptor", "model", "scope", "allocation", "fold", "auc", "inner_auc", "setting"]
}


def run(fire: TargetFire) -> None:
    fire.require_detailed()
    for descriptor in fire.descriptors:
        with fire.part("within"):
            _within(fire, descriptor)
        with fire.part("held out"):
            _held_out(fire, descriptor)


def _within(fire: TargetFire, descriptor: str) -> None:
    x, burned = fire.x(descriptor), fire.burned
    folds = fire.folds.first(fire.settings.slow_allocations)
    inner = [inner_blocks(fire, split) for split in range(len(folds))]
    logistic = tune_logistic(
        fire.matrix(descriptor), burned, folds.train, inner, fire.settings.c_grid, fire.block
    )
    for split, test in enumerate(folds.test):
        choices = {"logistic": logistic[split].choice(x[test])}
        if fire.settings.lightgbm:
            choices["lightgbm"] = tune_boosting(x, burned, ~test, inner[split], fire.study.seed).choice(
                x[test]
            )
        labels = {"descriptor": descriptor, "scope": "within"}
        labels |= {name: values[split] for name, values in folds.labels.items()}
        for model, (scores, chosen) in choices.items():
            fire.add("models", **labels, model=model, auc=auc(burned[test], scores), **chosen)


def _held_out(fire: TargetFire, descriptor: str) -> None:
    x = fire.x(descriptor)
    choices = {"logistic": tune_held_out(fire, descriptor).choice(x)}
    if fire.settings.lightgbm:
        rows = fire.held_out_rows(descriptor)
        everything = np.ones(len(rows), dtype=bool)
        boosted = tune_boosting(
            rows.x.encoded(), rows.burned, everything, inner_fires(fire, rows), fire.study.seed
        )
        choices["lightgbm"] = boosted.choice(x)
    for model, (scores, chosen) in choices.items():
        labels = {"descriptor": descriptor, "scope": "held_out"}
        fire.add("models", **labels, model=model, auc=auc(fire.burned, scores), **chosen)
