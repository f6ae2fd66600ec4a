"""How far the pair AUCs of a finished run on Catalonia's fires are from scikit-learn's, solved exactly."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

HARD_PAIR = ("20120220-2012250161", "20120824-2012170120")
"""Classes that never burned in the first fire cover much of the second, so their order decides the AUC."""


def auc_gaps(out: Path, sources: int = 10, targets: int = 10) -> pd.Series:
    """Return the absolute gaps by source, target and descriptor, for a seeded choice of pairs."""
    pairs = pd.read_parquet(out / "results/transfer.parquet").query("kind == 'pair' and dropped_share == 0")
    names = pairs[["source", "target"]].drop_duplicates().sample(frac=1, random_state=0)
    names = names[names["source"].isin(names["source"].unique()[:sources])].groupby("source").head(targets)
    chosen = {HARD_PAIR, *names.itertuples(index=False, name=None)}
    pixels = pd.get_dummies(pd.read_parquet(out / "pixels.parquet"), columns=["cover_class"])
    fires = pixels.groupby("fire")

    def features(fire: str, descriptor: str) -> np.ndarray:
        prefixes = ("cover_", "slope_", "place_") if descriptor == "all" else f"{descriptor}_"
        return fires.get_group(fire).loc[:, pixels.columns.str.startswith(prefixes)].to_numpy(float)

    @cache
    def model(fire: str, descriptor: str):
        exact = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-13))
        return exact.fit(features(fire, descriptor), fires.get_group(fire)["burned"])

    gaps = {}
    with threadpool_limits(1):
        for row in pairs.itertuples():
            if (row.source, row.target) in chosen:
                # Rounding lets classes with equal counts tie, as they do in exact arithmetic.
                scores = model(row.source, row.descriptor).decision_function(
                    features(row.target, row.descriptor)
                )
                expected = roc_auc_score(fires.get_group(row.target)["burned"], scores.round(9))
                gaps[row.source, row.target, row.descriptor] = abs(row.auc - expected)
    return pd.Series(gaps).rename_axis(["source", "target", "descriptor"])
