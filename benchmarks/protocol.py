"""All the paper's linear experiments at its size, against the same fits by scikit-learn under joblib.

The data is simulated. Our time covers everything from the cluster's start to the tables. The peer's covers
fits alone: a random share of them is timed, and scaled up.
"""

import argparse
import datetime
import os
import pickle
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.harness import report, scratch, timed
from benchmarks.probes import peer_fit
from embercube.analysis.models import learner
from embercube.analysis.models.solver import fit_logistic
from embercube.analysis.protocol import tuning
from embercube.analysis.protocol.sample import FireData
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.stats.metrics import auc
from embercube.cluster.runner import InlineRunner, Runner
from embercube.evaluation.reports import Evaluation
from embercube.evaluation.run import run_protocol
from embercube.zarr_store.location import Location
from tests.support.simulated_fires import FEATURES, simulated_fire

EXPERIMENTS = "within buffers bootstrap models ablations transfer adaptation weights rank forecast describe"
ONE_RUN = "from benchmarks.protocol import *; assert evaluate(Runner(progress=False)).failures.empty"
SHARE = 0.01
SOLVERS = ("newton-cholesky", "lbfgs")
FOLDER = scratch("protocol")


def fires() -> list[FireData]:
    """Return four fires far apart, and two that are neighbours a year apart."""
    found = []
    for number, lon in enumerate((0, 5, 10, 15, 20, 20.45)):
        path = FOLDER / f"fire-{number}.parquet"
        if not path.exists():
            simulated_fire(number, lon).to_parquet(path, use_dictionary=False)
        date = datetime.date(2023 + (number == 5), 8, 1)
        found.append(
            FireData(path.stem, path.stem, partial(pd.read_parquet, path, use_threads=False), date=date)
        )
    return found


def evaluate(runner: Runner) -> Evaluation:
    out = Location.of(FOLDER / "out")
    with runner:
        settings = Settings.model_validate({"only": EXPERIMENTS})
        return run_protocol(fires(), FEATURES, settings, seed=0, runner=runner, scratch=out, keep=out)


def first_run() -> None:
    """Time a new process whose kernels are not yet compiled."""
    with tempfile.TemporaryDirectory() as cache:
        command, cold = [sys.executable, "-c", ONE_RUN], os.environ | {"NUMBA_CACHE_DIR": cache}
        seconds, _ = timed(lambda: subprocess.run(command, env=cold, check=True))
    report("All linear experiments in a first run, with start-up and compilation", seconds, "s")


def record_fits() -> dict[str, Any]:
    """Run the protocol once in this process, count its fits, and save a random share for the peer."""
    index = FOLDER / "fits.pickle"
    if index.exists():
        return pickle.loads(index.read_bytes())
    record: dict[str, Any] = {"count": 0, "work": 0, "fits": []}
    rng = np.random.default_rng(0)

    def recording(x, y, train=None, *, c=1.0, groups=None):
        fits = fit_logistic(x, y, train, c=c, groups=groups)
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
    ours, result = timed(lambda: evaluate(Runner(workers=cores, progress=False)))
    if len(result.failures):
        raise SystemExit(str(result.failures))
    sample = record["fits"]
    times, aucs = np.transpose(
        joblib.Parallel(cores)(joblib.delayed(peer)(f["path"], f["c"]) for f in sample)
    )
    if (gap := np.quantile(np.abs(aucs - [fit["auc"] for fit in sample]), 0.9)) > 2e-3:
        raise SystemExit(f"The answers differ: a tenth of the AUCs are over {gap:.1e} apart.")
    theirs = times.sum() / cores * record["work"] / sum(fit["work"] for fit in sample)
    detail = (
        f"{ours:.0f} s against {theirs:.0f} s on {cores} cores; {record['count']:,} fits, of which the peer "
        f"ran a random {len(sample)}, scaled by rows × features"
    )
    report(
        "All linear experiments, against scikit-learn's fits", theirs / ours, "×", detail=detail, at_least=15
    )
    first_run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prepare", action="store_true", help="only make the inputs")
    main(parser.parse_args().prepare)
