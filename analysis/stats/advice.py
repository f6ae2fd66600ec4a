"""Advice for a new region: which blocks to label first, and what labelling them is likely to give."""

import numpy as np
import pandas as pd

from embercube.analysis.stats.applicability import nearest_distance, squared_distances

JUDGES = 1500


def first_blocks(points: np.ndarray, block: np.ndarray, training: np.ndarray, count: int) -> pd.DataFrame:
    """Choose, one by one, the block whose pixels bring the region's pixels nearest to the training rows.

    Parameters
    ----------
    points, block
        An even sample of the region, in the space of `training`, and each point's block, counted from 0.

    Returns
    -------
    pandas.DataFrame
        `rank`, `block`, and `distance_left`: the region's mean distance as a share of that at the start.
    """
    judges = np.random.default_rng(0).permutation(len(points))[: min(JUDGES, len(points) // 2)]
    order = np.setdiff1d(np.arange(len(points)), judges)
    order = order[np.argsort(block[order], kind="stable")]
    names, starts = np.unique(block[order], return_index=True)
    chosen: list[tuple[int, int, float]] = []
    if len(judges):
        parts = np.split(points[judges], range(256, len(judges), 256))
        offered = points[order]
        gaps = np.sqrt(
            np.vstack([np.minimum.reduceat(squared_distances(p, offered), starts, 1) for p in parts])
        )
        left = nearest_distance(points[judges], training)
        start = left.sum()
        for rank in range(1, count + 1):
            gains = np.maximum(left[:, None] - gaps, 0).sum(axis=0)
            if gains.max() <= 0:
                break
            left = np.minimum(left, gaps[:, gains.argmax()])
            chosen.append((rank, int(names[gains.argmax()]), float(left.sum() / start)))
    return pd.DataFrame(chosen, columns=["rank", "block", "distance_left"])


def expected_auc(adaptation: pd.DataFrame, descriptor: str) -> pd.DataFrame:
    """Summarise `adaptation`: the mean AUC over fires, and the 10th and 90th percentile of the draws."""
    own = adaptation[adaptation["descriptor"] == descriptor].dropna(subset="auc")
    rows = []
    for keys, group in own.groupby(["training", "blocks"]):
        means = group.groupby("fire")["auc"].mean()
        rows.append((*keys, means.mean(), *group["auc"].quantile([0.1, 0.9]), len(means)))
    return pd.DataFrame(rows, columns=["training", "blocks", "auc", "low", "high", "fires"])
