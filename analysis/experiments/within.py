"""How well each descriptor tells burned pixels from controls in unseen blocks of the same fire."""

from itertools import combinations

import numpy as np
import pandas as pd

from embercube.analysis.models.linear import LinearFits
from embercube.analysis.protocol.case import Case
from embercube.analysis.protocol.saved import dump_probes, probe_path, scores_path

TABLES = {
    "within": ["fire", "descriptor", "allocation", "fold", "auc", "burned", "controls", "converged"],
    "within_differences": ["fire", "descriptor", "reference", "difference", "share_positive", "allocations"],
}


def run(case: Case) -> None:
    folds = case.folds
    allocations = len(folds.of_block)
    if allocations < case.settings.allocations:
        case.skip(f"its blocks gave only {allocations} of {case.settings.allocations} distinct allocations")
    burned = folds.test.compress(case.burned, axis=1).sum(axis=1)
    counts = {"burned": burned, "controls": folds.test_blocks @ np.bincount(case.block) - burned}
    for descriptor in case.descriptors:
        found = case.within(descriptor)
        scores = {"auc": found.auc, "converged": found.fits.converged}
        case.add("within", fire=case.name, descriptor=descriptor, **folds.labels, **scores, **counts)
    for reference, descriptor in combinations(case.descriptors, 2):
        gain = (
            (case.within(descriptor).auc - case.within(reference).auc).reshape(allocations, -1).mean(axis=1)
        )
        case.add(
            "within_differences",
            fire=case.name,
            descriptor=descriptor,
            reference=reference,
            difference=gain.mean(),
            share_positive=(gain > 0).mean(),
            allocations=allocations,
        )
    if case.study.keep is not None:
        _keep(case)


def _keep(case: Case) -> None:
    """Save the first allocation's out-of-fold scores and models."""
    of_block = case.folds.of_block[0]
    fold = of_block[case.block]
    table = {name: case.sample.column(name) for name in ("x", "y", "lon", "lat", "block", "burned")}
    table |= {"fold": fold}
    models = {}
    for descriptor in case.descriptors:
        found = case.within(descriptor)
        table[f"score_{descriptor}"] = found.scores[fold, np.arange(len(fold))]
        if isinstance(found.fits, LinearFits):
            names = case.study.features.names(descriptor)
            models[descriptor] = {"folds": [found.fits.model(k, names) for k in range(case.folds.count)]}
    scores = pd.DataFrame({"fire": case.name} | table).to_parquet(index=False)
    case.keep(scores_path(case.fire.slug), scores)
    blocks = list(zip(case.sample.block_names.tolist(), of_block.tolist(), strict=True))
    case.keep(probe_path(case.fire.slug, "within"), dump_probes(models, fold_of_block=blocks))
