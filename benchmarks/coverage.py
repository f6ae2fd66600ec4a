"""How often the 95 % intervals hold the true AUC, on simulated fires with independent blocks.

Blocks differ in their burned share and shift the features of each class at random. The truth is the AUC of
the same fitted models on new blocks.
"""

import numpy as np
from scipy.special import ndtr

from benchmarks.harness import report
from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.intervals import Resampling, weighted_aucs

BLOCKS, ROWS, BLOCK_SPREAD = 60, 50, 0.5
EFFECT = np.array([0.9, 0.6, 0.3, 0.0])


def coverage(burned_blocks: int, trials: int, resamples: int = 1000) -> dict[tuple[str, str], float]:
    """Return the share of intervals that hold the truth, by scope and method."""
    rng = np.random.default_rng(burned_blocks)
    block = np.repeat(np.arange(BLOCKS), ROWS)
    hits: dict[tuple[str, str], list[bool]] = {}
    for _ in range(trials):
        share = rng.uniform(0.1, 1, BLOCKS) * (np.arange(BLOCKS) < burned_blocks)
        y = np.tile(np.arange(ROWS), BLOCKS) < ROWS * share[block]
        shifts = rng.normal(0, BLOCK_SPREAD, (2 * BLOCKS, len(EFFECT)))
        x = np.outer(y, EFFECT) + shifts[2 * block + y] + rng.normal(size=(len(y), len(EFFECT)))
        folds = Folds.draw(block, y, 5, 5, rng)
        fits = fit_logistic(x, y, folds.train)
        resampling = Resampling.draw(y, block, resamples, rng)
        for scope, weights, tested in (
            ("within", fits.weights, folds.test_blocks),
            ("held out", EFFECT[None], np.ones((1, BLOCKS), bool)),
        ):
            spread = np.linalg.norm(weights, axis=1) * np.sqrt(2 * (1 + BLOCK_SPREAD**2))
            truth = ndtr(weights @ EFFECT / spread).mean()
            found = resampling.intervals(weighted_aucs(y, weights @ x.T, block, tested, resampling.counts)[0])
            for method, prefix in (("jackknife", ""), ("bootstrap", "bootstrap_")):
                hits.setdefault((scope, method), []).append(
                    found[f"{prefix}low"] <= truth <= found[f"{prefix}high"]
                )
    return {key: float(np.mean(values)) for key, values in hits.items()}


def main() -> None:
    trials = 400
    for burned_blocks in (5, 9, 20):
        found = coverage(burned_blocks, trials)
        for scope in ("within", "held out"):
            detail = f"the bootstrap's: {100 * found[scope, 'bootstrap']:.0f} %"
            what = f"{scope.capitalize()}, {burned_blocks} burned blocks"
            report(what, 100 * found[scope, "jackknife"], "%", detail=detail)


if __name__ == "__main__":
    main()
