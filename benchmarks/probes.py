"""105 probes of 20,000 × 128 on one thread, against scikit-learn's solvers. The data is simulated."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.harness import report, timed
from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.protocol.sample import Sample
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.metrics import auc, aucs
from tests.support.simulated_fires import FEATURES, simulated_fire

SOLVERS = ("newton-cholesky", "lbfgs", "newton-cg", "liblinear")


def peer_fit(x: np.ndarray, y: np.ndarray, solver: str, c: float = 1.0, tol: float = 1e-4):
    """Fit scikit-learn in the precision of `x`, which it may overwrite, at its default tolerance."""
    with warnings.catch_warnings(action="ignore"):
        scaler = StandardScaler(copy=False)
        model = LogisticRegression(C=c, solver=solver, tol=tol, max_iter=1000).fit(scaler.fit_transform(x), y)
    return lambda rows: model.decision_function(scaler.transform(rows, copy=True))


def main() -> None:
    sample = Sample(simulated_fire(0), FEATURES)
    x, y = sample.x("tessera"), sample.burned
    folds = Folds.draw(sample.block, y, 5, 21, np.random.default_rng(0))
    train = folds.train

    def peer(solver: str, splits: range) -> list:
        return [peer_fit(x[train[k]], y[train[k]], solver) for k in splits]

    with threadpool_limits(1):
        ours, fits = timed(lambda: fit_logistic(x, y, train, groups=sample.block), repeats=5)
        solver = min(SOLVERS, key=lambda name: timed(lambda: peer(name, range(2)), repeats=2)[0])
        theirs, _ = timed(lambda: peer(solver, range(len(train))))
        found = aucs(y, fits.scores(x), folds.test)
        gaps = []
        for k in range(0, len(train), 11):
            exact = peer_fit(x[train[k]].astype(float), y[train[k]], "newton-cholesky", tol=1e-10)
            gaps.append(abs(found[k] - auc(y[~train[k]], exact(x[~train[k]].astype(float)))))
    if max(gaps) > 1e-4 or not fits.converged.all():
        raise SystemExit(f"The answers differ: AUCs are up to {max(gaps):.1e} apart.")
    detail = f"{ours:.3f} s against {theirs:.1f} s ({solver}, float32); AUCs within {max(gaps):.0e}"
    report("105 probes, 20,000 × 128, against scikit-learn", theirs / ours, "×", detail=detail)


if __name__ == "__main__":
    main()
