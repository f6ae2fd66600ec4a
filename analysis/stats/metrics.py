"""ROC AUC, with ties counting half."""

import numpy as np

from embercube.cube.jit import kernel


def auc(burned: np.ndarray, scores: np.ndarray) -> float:
    """Return the chance that a burned row outscores a control; NaN if a class or score is missing."""
    burned = np.asarray(burned, dtype=bool)
    return _auc(scores[burned], scores[~burned])


def aucs(burned: np.ndarray, scores: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return one AUC per row of the mask `test`, from as many rows of scores, or from one for all."""
    burned = np.asarray(burned, dtype=bool)
    scores = np.broadcast_to(scores, test.shape)
    return np.array([auc(burned[rows], own[rows]) for own, rows in zip(scores, test, strict=True)])


def _auc(positive: np.ndarray, negative: np.ndarray) -> float:
    """Both arrays are sorted in place."""
    positive.sort()
    negative.sort()
    if not len(positive) or not len(negative) or np.isnan(positive[-1]) or np.isnan(negative[-1]):
        return float("nan")
    return float(_wins(positive, negative) / (len(positive) * len(negative)))


@kernel()
def _wins(positive: np.ndarray, negative: np.ndarray) -> float:
    """Count the pairs that the first of two sorted arrays wins."""
    below = reached = twice = 0
    for score in positive:
        while reached < len(negative) and negative[reached] <= score:
            reached += 1
        if reached and negative[reached - 1] == score:
            while negative[below] < score:
                below += 1
        else:
            below = reached
        twice += below + reached
    return twice / 2
