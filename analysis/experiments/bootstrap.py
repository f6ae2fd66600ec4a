"""Intervals for AUCs and their paired differences, from resampling blocks with the models fixed."""

from itertools import combinations

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.protocol.settings import FOLDS, HELD_OUT
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.stats.folds import fewest_blocks
from embercube.analysis.stats.intervals import Resampling, weighted_aucs

VERSION = 1
SETTINGS = (*FOLDS, *HELD_OUT, "c", "resamples")
_INTERVALS = ["low", "high", "bootstrap_low", "bootstrap_high"]
TABLES = {
    "bootstrap": ["fire", "descriptor", "scope", "auc", *_INTERVALS, "effective_blocks", "one_class_share"],
    "bootstrap_differences": ["fire", "descriptor", "reference", "scope", "difference", *_INTERVALS],
}
MOST_BLOCKS = 3000


def run(fire: TargetFire) -> None:
    blocks = len(fire.sample.block_names)
    if blocks > MOST_BLOCKS:
        raise Unsupported(
            f"it has {blocks} blocks, and at most {MOST_BLOCKS} are resampled; use larger blocks"
        )
    if fewest_blocks(fire.block, fire.burned) < 2:
        raise Unsupported("an interval needs burned pixels in two blocks, and controls in two")
    resampling = Resampling.draw(fire.burned, fire.block, fire.settings.resamples, fire.rng("bootstrap"))
    for scope in ("within", "held_out"):
        values = {}
        for descriptor in fire.descriptors:
            with fire.part(scope.replace("_", " ")):
                values[descriptor] = _resample(fire, descriptor, scope, resampling)
        for reference, descriptor in combinations(values, 2):
            gain = values[descriptor] - values[reference]
            labels = {"descriptor": descriptor, "reference": reference, "scope": scope}
            fire.add("bootstrap_differences", **labels, difference=gain[0], **resampling.intervals(gain, -1))


def _resample(fire: TargetFire, descriptor: str, scope: str, resampling: Resampling) -> np.ndarray:
    """Record a descriptor's intervals, and return its AUC for each row of the resampling's counts."""
    blocks = len(fire.sample.block_names)
    if scope == "within":
        scores, tested = fire.within(descriptor).scores, fire.folds.test_blocks
    else:
        scores = fire.held_out(descriptor).fit.scores(fire.x(descriptor))
        tested = np.ones((1, blocks), dtype=bool)
    values, lacking = weighted_aucs(fire.burned, scores, fire.block, tested, resampling.counts)
    found = resampling.intervals(values) | {"effective_blocks": resampling.effective_blocks}
    found |= {"auc": values[0], "one_class_share": lacking[blocks + 1 :].mean()}
    fire.add("bootstrap", descriptor=descriptor, scope=scope, **found)
    return values
