"""Intervals for AUCs and their paired differences, from resampling blocks with the models fixed."""

from itertools import combinations

import numpy as np

from embercube.analysis.errors import Unsupported
from embercube.analysis.protocol.case import Case
from embercube.analysis.stats.intervals import Resampling, weighted_aucs

_INTERVALS = ["low", "high", "bootstrap_low", "bootstrap_high"]
TABLES = {
    "bootstrap": ["fire", "descriptor", "scope", "auc", *_INTERVALS, "effective_blocks", "one_class_share"],
    "bootstrap_differences": ["fire", "descriptor", "reference", "scope", "difference", *_INTERVALS],
}
MOST_BLOCKS = 3000


def run(case: Case) -> None:
    blocks = len(case.sample.block_names)
    if blocks > MOST_BLOCKS:
        raise Unsupported(
            f"it has {blocks} blocks, and at most {MOST_BLOCKS} are resampled; use larger blocks"
        )
    if min(len(np.unique(case.block[rows])) for rows in (case.burned, ~case.burned)) < 2:
        raise Unsupported("an interval needs burned pixels in two blocks, and controls in two")
    resampling = Resampling.draw(case.burned, case.block, case.settings.resamples, case.rng("bootstrap"))
    for scope in ("within", "held_out"):
        values = {}
        for descriptor in case.descriptors:
            with case.part(scope.replace("_", " ")):
                if scope == "within":
                    scores, tested = case.within(descriptor).scores, case.folds.test_blocks
                else:
                    scores = case.held_out(descriptor).fit.scores(case.x(descriptor))
                    tested = np.ones((1, blocks), dtype=bool)
                values[descriptor], lacking = weighted_aucs(
                    case.burned, scores, case.block, tested, resampling.counts
                )
                case.add(
                    "bootstrap",
                    fire=case.name,
                    descriptor=descriptor,
                    scope=scope,
                    auc=values[descriptor][0],
                    effective_blocks=resampling.effective_blocks,
                    one_class_share=lacking[blocks + 1 :].mean(),
                    **resampling.intervals(values[descriptor]),
                )
        for reference, descriptor in combinations(values, 2):
            gain = values[descriptor] - values[reference]
            labels = {"fire": case.name, "descriptor": descriptor, "reference": reference, "scope": scope}
            case.add("bootstrap_differences", **labels, difference=gain[0], **resampling.intervals(gain, -1))
