"""ROC AUC, with ties counting half."""

import numpy as np


def auc(burned: np.ndarray, scores: np.ndarray) -> float:
    """Return the chance that a burned row outscores a control; NaN if a class or score is missing."""
    burned = np.asarray(burned, dtype=bool)
    return _auc(scores[burned], scores[~burned])


def aucs(burned: np.ndarray, scores: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return one AUC per row of the mask `test`, from as many rows of scores, or from one for all."""
    burned = np.asarray(burned, dtype=bool)
    positive = np.broadcast_to(scores.compress(burned, axis=-1), (len(test), burned.sum()))
    negative = np.broadcast_to(scores.compress(~burned, axis=-1), (len(test), (~burned).sum()))
    masks = zip(test.compress(burned, axis=1), test.compress(~burned, axis=1), strict=True)
    return np.array([_auc(positive[k][ones], negative[k][zeros]) for k, (ones, zeros) in enumerate(masks)])


def _auc(positive: np.ndarray, negative: np.ndarray) -> float:
    """Both arrays are sorted in place."""
    positive.sort()
    negative.sort()
    if not len(positive) or not len(negative) or np.isnan(positive[-1]) or np.isnan(negative[-1]):
        return float("nan")
    below = negative.searchsorted(positive, "left")
    tied = negative.take(below, mode="clip") == positive
    ties = (negative.searchsorted(positive[tied], "right") - below[tied]).sum()
    return float((below.sum() + ties / 2) / (len(positive) * len(negative)))
