"""ROC AUC, with ties counting half."""

import numpy as np


def auc(burned: np.ndarray, scores: np.ndarray) -> float:
    """Return the chance that a burned row outscores a control; NaN if a class or score is missing."""
    burned = np.asarray(burned, dtype=bool)
    positive, negative = np.sort(scores[burned]), np.sort(scores[~burned])
    if not len(positive) or not len(negative) or np.isnan(positive[-1]) or np.isnan(negative[-1]):
        return float("nan")
    below = negative.searchsorted(positive)
    tied = negative.take(below, mode="clip") == positive
    ties = negative.searchsorted(positive[tied], "right") - below[tied]
    return float((below.sum() + ties.sum() / 2) / (len(positive) * len(negative)))


def aucs(burned: np.ndarray, scores: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return one AUC per row of the mask `test`, from as many rows of scores, or from one for all."""
    burned = np.asarray(burned, dtype=bool)
    scores = np.broadcast_to(scores, test.shape)
    return np.array([auc(burned[rows], own[rows]) for own, rows in zip(scores, test, strict=True)])
