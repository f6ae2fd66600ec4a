"""2,000 block-bootstrap AUCs of 20,000 rows, against a `roc_auc_score` loop. The data is simulated."""

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.harness import report, timed
from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.protocol.sample import Sample
from embercube.analysis.stats.intervals import resample_counts, weighted_aucs
from tests.support.simulated_fires import FEATURES, simulated_fire


def main() -> None:
    sample = Sample(simulated_fire(0), FEATURES)
    y, block, blocks = sample.burned, sample.block, len(sample.block_names)
    scores = fit_logistic(sample.x("s2"), y).scores(sample.x("s2"))

    def counts() -> np.ndarray:
        return resample_counts(blocks, 2000, np.random.default_rng(0))

    def loop() -> list[float]:
        drawn = (np.repeat(np.arange(len(y)), count[block]) for count in counts().astype(int))
        return [roc_auc_score(y[rows], scores[0, rows]) for rows in drawn]

    with threadpool_limits(1):
        ours, (found, _) = timed(
            lambda: weighted_aucs(y, scores, block, np.ones((1, blocks), bool), counts()), 5
        )
        theirs, expected = timed(loop)
    np.testing.assert_allclose(found, expected, atol=1e-12)
    detail = f"{ours * 1000:.1f} ms against {theirs:.1f} s; equal AUCs"
    report("2,000 block-bootstrap AUCs, against roc_auc_score", theirs / ours, "×", detail=detail)


if __name__ == "__main__":
    main()
