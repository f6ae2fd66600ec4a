"""How well each descriptor tells burned pixels from controls in unseen blocks of the same fire."""

from itertools import combinations

import numpy as np
import pandas as pd

from embercube.analysis.models.linear import LinearFits, Probes
from embercube.analysis.protocol.settings import FOLDS
from embercube.analysis.protocol.target import TargetFire

VERSION = 1
SETTINGS = (*FOLDS, "c")
TABLES = {
    "within": ["fire", "descriptor", "allocation", "fold", "auc", "burned", "controls", "converged"],
    "within_differences": ["fire", "descriptor", "reference", "difference", "share_positive", "allocations"],
}


def run(fire: TargetFire) -> None:
    folds = fire.folds
    allocations = len(folds.of_block)
    if allocations < fire.settings.allocations:
        fire.skip(f"its blocks gave only {allocations} of {fire.settings.allocations} distinct allocations")
    burned = folds.test.compress(fire.burned, axis=1).sum(axis=1)
    counts = {"burned": burned, "controls": folds.test_blocks @ np.bincount(fire.block) - burned}
    for descriptor in fire.descriptors:
        found = fire.within(descriptor)
        scores = {"auc": found.auc, "converged": found.fits.converged}
        fire.add("within", descriptor=descriptor, **folds.labels, **scores, **counts)
    for reference, descriptor in combinations(fire.descriptors, 2):
        gains = fire.within(descriptor).auc - fire.within(reference).auc
        gain = gains.reshape(allocations, -1).mean(axis=1)
        paired = {"difference": gain.mean(), "share_positive": (gain > 0).mean(), "allocations": allocations}
        fire.add("within_differences", descriptor=descriptor, reference=reference, **paired)
    _keep(fire)


def _keep(fire: TargetFire) -> None:
    """Hand on the first allocation's out-of-fold scores and models."""
    of_block = fire.folds.of_block[0]
    fold = of_block[fire.block]
    table = {name: fire.sample.column(name) for name in ("x", "y", "lon", "lat", "block", "burned")}
    table |= {"fold": fold}
    fold_of_block = dict(zip(fire.sample.block_names.tolist(), of_block.tolist(), strict=True))
    for descriptor in fire.descriptors:
        found = fire.within(descriptor)
        table[f"score_{descriptor}"] = found.scores[fold, np.arange(len(fold))]
        if isinstance(found.fits, LinearFits):
            names = fire.study.features.names(descriptor)
            models = [found.fits.model(k, names) for k in range(fire.folds.count)]
            fire.output.probes[descriptor] = Probes(models, fold_of_block)
    fire.output.scores = pd.DataFrame({"fire": fire.name} | table)
