"""Scores by number of principal components, which are fitted on training rows."""

import numpy as np

from embercube.analysis.protocol.case import Case
from embercube.analysis.stats.components import Components
from embercube.analysis.stats.metrics import auc

APART = True
TABLES = {
    "rank": ["fire", "descriptor", "scope", "components", "allocation", "fold", "auc", "variance_share"]
}


def run(case: Case) -> None:
    for descriptor in case.descriptors:
        x = case.x(descriptor)
        with case.part("within"):
            folds = case.folds.first(case.settings.slow_allocations)
            for split, test in enumerate(folds.test):
                labels = {name: values[split] for name, values in folds.labels.items()}
                curve = _curve(case, x[~test], case.burned[~test], x[test], case.burned[test])
                case.add("rank", fire=case.name, descriptor=descriptor, scope="within", **labels, **curve)
        with case.part("held out"):
            case.remote(descriptor)
            case.require_detailed()
            rows = case.held_out_rows(descriptor)
            curve = _curve(case, rows.x, rows.burned, x, case.burned)
            case.add("rank", fire=case.name, descriptor=descriptor, scope="held_out", **curve)


def _curve(
    case: Case, x: np.ndarray, burned: np.ndarray, test_x: np.ndarray, test_burned: np.ndarray
) -> dict[str, list]:
    """Every fold reports the same counts; past the rank of its training rows, more components add nothing."""
    counts = sorted({count for count in case.settings.components if count <= x.shape[1]})
    components = Components.fit(x, max(counts, default=1))
    train, test = components.transform(x), components.transform(test_x)
    found = [
        auc(test_burned, case.fit(train[:, :count], burned).scores(test[:, :count])[0]) for count in counts
    ]
    return {
        "components": counts,
        "auc": found,
        "variance_share": [components.shares[:n].sum() for n in counts],
    }
