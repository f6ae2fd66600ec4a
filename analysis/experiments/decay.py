"""How one fire's model scores another as they grow apart in distance, landscape and years."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from embercube.analysis.errors import Unsupported
from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.target import TargetFire
from embercube.analysis.stats.geo import kilometres
from embercube.analysis.stats.intervals import LEVEL, resample_counts
from embercube.analysis.stats.seeds import stream

VERSION = 1
SETTINGS = ("resamples",)
NEEDS = ("transfer",)
_PAIR = ["source", "target", "descriptor", "auc"]
AGAINST = ["distance_km", "dissimilarity", "years_apart"]
TABLES = {
    "decay": ["descriptor", "against", "slope", "low", "high", "per", "pairs", "fires"],
    "decay_bins": ["descriptor", "against", "from", "to", "auc", "low", "high", "pairs", "fires"],
    "decay_pairs": [*_PAIR, *AGAINST],
    "_landscapes": ["fire", "descriptor", "mean", "variance"],
}
PER = {"distance_km": "doubling", "dissimilarity": "standard deviation", "years_apart": "year"}
FEWEST_FIRES = 3
FEWEST_FOR_INTERVALS = 5
BIN_COUNT = 4


def run(fire: TargetFire) -> None:
    study = fire.study
    if len(study.fires) < FEWEST_FIRES:
        raise Unsupported(f"it needs at least {FEWEST_FIRES} fires")
    if len(study.fires) < FEWEST_FOR_INTERVALS:
        fire.skip(f"intervals: they need at least {FEWEST_FOR_INTERVALS} fires")
    for descriptor in fire.descriptors:
        controls = fire.x(descriptor).compress(~fire.burned, axis=0).T.astype(float, order="C")
        moments = {"mean": controls.mean(axis=1), "variance": controls.var(axis=1)}
        fire.add("_landscapes", descriptor=descriptor, **moments)


def finish(tables: Mapping[str, pd.DataFrame], study: StudyDesign) -> dict[str, pd.DataFrame]:
    scores = tables["transfer"].query("kind == 'pair'")
    described, slopes, bins = [], [], []
    for descriptor, landscapes in tables["_landscapes"].groupby("descriptor", sort=False):
        pairs = _describe(scores.loc[scores["descriptor"] == descriptor, _PAIR], landscapes, study)
        described.append(pairs)
        for against in AGAINST:
            known = pairs.dropna(subset=["auc", against])
            if known[against].nunique() > 1:
                slope, own = _relate(known, against, study.settings.resamples, stream(study.seed, "decay"))
                labels = {"descriptor": descriptor, "against": against}
                slopes.append(labels | slope)
                bins += [labels | row for row in own]
    if not described:
        return {}
    return {
        "decay": pd.DataFrame(slopes, columns=TABLES["decay"]),
        "decay_bins": pd.DataFrame(bins, columns=TABLES["decay_bins"]),
        "decay_pairs": pd.concat(described, ignore_index=True),
    }


def _describe(pairs: pd.DataFrame, landscapes: pd.DataFrame, study: StudyDesign) -> pd.DataFrame:
    """Add how far apart the fires of each pair are.

    Dissimilarity is the root mean square, over features, of the difference between the two fires' control
    means in units of their pooled standard deviation. Features that vary in neither fire are left out.
    """
    fires = pd.Index(landscapes["fire"].unique())
    pairs = pairs[pairs["source"].isin(fires) & pairs["target"].isin(fires)]
    ends = [pairs["source"], pairs["target"]]
    mean, variance = (
        landscapes[name].to_numpy(float).reshape(len(fires), -1) for name in ("mean", "variance")
    )
    one, other = map(fires.get_indexer, ends)
    pooled = (variance[one] + variance[other]) / 2
    squares = (mean[one] - mean[other]) ** 2 / np.where(pooled > 0, pooled, np.inf)
    source, target = map(pd.Index(study.names).get_indexer, ends)
    return pairs.assign(
        distance_km=kilometres(study.centres[source], study.centres[target]),
        dissimilarity=np.sqrt(squares.sum(axis=1) / np.maximum((pooled > 0).sum(axis=1), 1)),
        years_apart=np.abs(study.years[target] - study.years[source]),
    )


def _relate(
    pairs: pd.DataFrame, against: str, resamples: int, rng: np.random.Generator
) -> tuple[dict[str, object], list[dict[str, object]]]:
    """Return the least-squares slope of AUC, and the mean AUC in bins of about equally many pairs."""
    ends, fires = pd.factorize(pairs[["source", "target"]].to_numpy().ravel(), sort=True)
    ends = ends.reshape(-1, 2)
    value, y = pairs[against].to_numpy(float), pairs["auc"].to_numpy(float)
    x = np.log2(np.maximum(value, 1)) if against == "distance_km" else value
    x = x - x.mean()
    cuts = np.quantile(value, np.arange(1, BIN_COUNT) / BIN_COUNT, method="lower")
    members = pd.get_dummies(np.searchsorted(cuts, value)).to_numpy()

    # A resample holds a pair as often as the product of the times that it holds the two fires.
    terms = np.column_stack([np.ones(len(x)), x, y, x * x, x * y, members, members * y[:, None]]).T
    parts, step = [terms.sum(axis=1, keepdims=True)], max(1, 200_000 // len(x))
    for first in range(0, resamples, step):
        counts = resample_counts(len(fires), min(step, resamples - first), rng).T.copy()
        parts.append(terms @ (counts.take(ends[:, 0], axis=0) * counts.take(ends[:, 1], axis=0)))
    sums = np.hstack(parts)
    total, sum_x, sum_y, sum_xx, sum_xy = sums[:5]
    spread = total * sum_xx - sum_x**2
    slopes = (total * sum_xy - sum_x * sum_y) / np.where(spread > 1e-9 * total * sum_xx, spread, np.nan)
    weights, weighted = np.split(sums[5:], 2)

    def summary(name: str, values: np.ndarray, rows: np.ndarray) -> dict[str, object]:
        involved, defined = len(np.unique(ends[rows])), values[1:][np.isfinite(values[1:])]
        enough = involved >= FEWEST_FOR_INTERVALS and len(defined)
        low, high = np.quantile(defined, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]) if enough else (np.nan, np.nan)
        return {name: values[0], "low": low, "high": high, "pairs": int(rows.sum()), "fires": involved}

    bins = [
        summary("auc", means, rows) | {"from": value[rows].min(), "to": value[rows].max()}
        for means, rows in zip(weighted / np.where(weights > 0, weights, np.nan), members.T, strict=True)
    ]
    return summary("slope", slopes, members.any(axis=1)) | {"per": PER[against]}, bins
