"""Whether a tuned or a non-linear model changes the picture, within fires and held out."""

import numpy as np

from embercube.analysis.protocol.boosting import tune_boosting
from embercube.analysis.protocol.case import Case
from embercube.analysis.protocol.tuning import inner_blocks, inner_fires, tune_held_out, tune_logistic
from embercube.analysis.stats.metrics import auc

TABLES = {
    "models": ["fire", "descriptor", "model", "scope", "allocation", "fold", "auc", "inner_auc", "setting"]
}


def run(case: Case) -> None:
    case.require_detailed()
    for descriptor in case.descriptors:
        with case.part("within"):
            _within(case, descriptor)
        with case.part("held out"):
            _held_out(case, descriptor)


def _within(case: Case, descriptor: str) -> None:
    x, burned = case.x(descriptor), case.burned
    folds = case.folds.first(case.settings.slow_allocations)
    inner = [inner_blocks(case, split) for split in range(len(folds))]
    logistic = tune_logistic(x, burned, folds.train, inner, case.settings.c_grid, case.block)
    for split, test in enumerate(folds.test):
        choices = {"logistic": logistic[split].choice(x[test])}
        if case.settings.lightgbm:
            choices["lightgbm"] = tune_boosting(x, burned, ~test, inner[split], case.study.seed).choice(
                x[test]
            )
        labels = {"fire": case.name, "descriptor": descriptor, "scope": "within"}
        labels |= {name: values[split] for name, values in folds.labels.items()}
        for model, (scores, chosen) in choices.items():
            case.add("models", **labels, model=model, auc=auc(burned[test], scores), **chosen)


def _held_out(case: Case, descriptor: str) -> None:
    x = case.x(descriptor)
    choices = {"logistic": tune_held_out(case, descriptor).choice(x)}
    if case.settings.lightgbm:
        rows = case.held_out_rows(descriptor)
        everything = np.ones(len(rows), dtype=bool)
        boosted = tune_boosting(rows.x, rows.burned, everything, inner_fires(case, rows), case.study.seed)
        choices["lightgbm"] = boosted.choice(x)
    for model, (scores, chosen) in choices.items():
        labels = {"fire": case.name, "descriptor": descriptor, "scope": "held_out"}
        case.add("models", **labels, model=model, auc=auc(case.burned, scores), **chosen)
