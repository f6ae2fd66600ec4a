"""All the paper's linear experiments at its size, against the same fits by scikit-learn under joblib.

The data is simulated. Our time is that of a new process with no compiled kernels, from its start to the
tables. The peer's covers fits alone: a random share of them is timed, and scaled up.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import report, timed
from benchmarks.probes import peer_fit
from benchmarks.protocol_run import FOLDER, evaluate
from embercube.analysis.models import learner
from embercube.analysis.models.matrix import FeatureMatrix
from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.protocol import tuning
from embercube.analysis.stats.metrics import auc
from embercube.cluster.runner import InlineRunner

SHARE = 0.01
SOLVERS = ("newton-cholesky", "lbfgs")


def run_seconds(kernels: str) -> float:
    """Time a new process that keeps its compiled kernels in a folder."""
    command = [sys.executable, "-m", "benchmarks.protocol_run"]
    return timed(lambda: subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": kernels}, check=True))[
        0
    ]


def record_fits() -> dict[str, Any]:
    """Run the protocol once in this process, count its fits, and save a random share for the peer."""
    index = FOLDER / "fits.pickle"
    if index.exists():
        return pickle.loads(index.read_bytes())
    record: dict[str, Any] = {"count": 0, "work": 0, "fits": []}
    rng = np.random.default_rng(0)

    def recording(x, y, train=None, *, c=1.0, groups=None):
        fits = fit_logistic(x, y, train, c=c, groups=groups)
        x = FeatureMatrix.of(x).encoded()
        for k, rows in enumerate(np.ones((1, len(y)), bool) if train is None else train):
            work = int(rows.sum()) * (x.shape[1] + 1)
            record["count"] += 1
            record["work"] += work
            if rng.random() < SHARE:
                path = FOLDER / f"fit-{record['count']}.joblib"
                joblib.dump((x[rows], y[rows]), path)
                ours = auc(y[rows], fits.take([k]).scores(x[rows])[0])
                strength = float(np.broadcast_to(c, len(fits))[k])
                record["fits"].append({"path": path, "c": strength, "auc": ours, "work": work})
        return fits

    with patch.object(learner, "fit_logistic", recording), patch.object(tuning, "fit_logistic", recording):
        evaluate(InlineRunner())
    index.write_bytes(pickle.dumps(record))
    return record


def peer(path: Path, c: float) -> tuple[float, float]:
    """Return the time of whichever solver is faster on this fit, and its training AUC."""
    x, y = joblib.load(path)
    results = []
    with threadpool_limits(1):
        for solver in SOLVERS:
            own = x.copy()
            start = time.perf_counter()
            score = peer_fit(own, y, solver, c)
            results.append((time.perf_counter() - start, auc(y, score(x))))
    return min(results)


def main(prepare: bool = False) -> None:
    record = record_fits()
    if prepare:
        return
    cores = os.cpu_count() or 1
    with tempfile.TemporaryDirectory() as kernels:
        first, second = run_seconds(kernels), run_seconds(kernels)
    sample = record["fits"]
    times, aucs = np.transpose(
        joblib.Parallel(cores)(joblib.delayed(peer)(f["path"], f["c"]) for f in sample)
    )
    if (gap := np.quantile(np.abs(aucs - [fit["auc"] for fit in sample]), 0.9)) > 2e-3:
        raise SystemExit(f"The answers differ: a tenth of the AUCs are over {gap:.1e} apart.")
    theirs = times.sum() / cores * record["work"] / sum(fit["work"] for fit in sample)
    detail = (
        f"{first:.0f} s against {theirs:.0f} s on {cores} cores; {record['count']:,} fits, of which the peer "
        f"ran a random {len(sample)}, scaled by rows × features"
    )
    what = "All linear experiments, with start-up and compilation, against scikit-learn's fits"
    report(what, theirs / first, "×", detail=detail)
    report("The same with the kernels compiled", theirs / second, "×", detail=f"{second:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prepare", action="store_true", help="only make the inputs")
    main(parser.parse_args().prepare)
