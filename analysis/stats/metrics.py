"""ROC AUC, with ties counting half."""

import numpy as np

from embercube.cube.jit import kernel


def auc(burned: np.ndarray, scores: np.ndarray) -> float:
    """Return the chance that a burned row outscores a control; NaN if a class or score is missing."""
    burned = np.asarray(burned, dtype=bool)
    return _auc(np.asarray(scores), burned, ~burned)


def aucs(burned: np.ndarray, scores: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return one AUC per row of the mask `test`, from as many rows of scores, or from one for all."""
    burned = np.asarray(burned, dtype=bool)
    splits = zip(np.broadcast_to(scores, test.shape), test & burned, test & ~burned, strict=True)
    return np.array([_auc(*split) for split in splits])


def _auc(scores: np.ndarray, burned: np.ndarray, controls: np.ndarray) -> float:
    if len(scores) != len(burned):
        raise ValueError(f"There are {len(scores)} scores for {len(burned)} rows.")
    scores = scores if scores.dtype == np.float32 else scores.astype(float, copy=False)
    positive, negative = scores.compress(burned), scores.compress(controls)
    positive.sort()
    negative.sort()
    if not len(positive) or not len(negative) or np.isnan(positive[-1]) or np.isnan(negative[-1]):
        return float("nan")
    return float(_half_wins(positive, negative) / (2 * len(positive) * len(negative)))


@kernel()
def _half_wins(positive: np.ndarray, negative: np.ndarray) -> int:
    """Count, in two sorted arrays, two for each pair whose `positive` is larger and one for each tie."""
    total = below = reached = 0
    for score in positive:
        # Counting among the next eight spares the processor a branch that it cannot predict.
        if below + 8 <= len(negative):
            first = below
            for ahead in range(8):
                below += negative[np.uintp(first + ahead)] < score
        while below < len(negative) and negative[below] < score:
            below += 1
        reached = below if below > reached else reached
        while reached < len(negative) and negative[reached] == score:
            reached += 1
        total += below + reached
    return total
