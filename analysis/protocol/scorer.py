"""The AUCs on one fire of models that were trained elsewhere."""

from collections.abc import Callable

import numpy as np

from embercube.analysis.models.learner import Fits
from embercube.analysis.models.linear import LinearFits
from embercube.analysis.protocol.sample import Sample
from embercube.analysis.stats.folds import Folds
from embercube.analysis.stats.intervals import block_wins
from embercube.analysis.stats.metrics import auc, aucs

MOST_BLOCKS = 500
"""With more, counting wins by pairs of blocks is slower than scoring each fold apart."""


class Scorer:
    """Gives the whole-fire `auc`, and the mean `fold_auc` over the saved folds if the fire has any.

    `x` gives the features of a descriptor, as `Sample.x` does.
    """

    def __init__(self, sample: Sample, folds: Folds | None, x: Callable[[str], np.ndarray]) -> None:
        self._sample, self._folds, self._x = sample, folds, x
        self._burned, self._block, self._blocks = sample.burned, sample.block, len(sample.block_names)
        # The blocks of the whole fire, then those of each split's test.
        self._tested = np.vstack([np.ones(self._blocks), *([folds.test_blocks] if folds else [])])
        ones = np.bincount(self._block, self._burned)
        self._pairs = (self._tested @ ones) * (self._tested @ (np.bincount(self._block) - ones))

    def judge(self, scores: np.ndarray) -> dict[str, float]:
        """Judge a score for each row."""
        if self._folds is None or np.isnan(scores).any():
            return {"auc": auc(self._burned, scores), "fold_auc": np.nan}
        if self._blocks > MOST_BLOCKS:
            by_fold = aucs(self._burned, scores, self._folds.test)
            return {"auc": auc(self._burned, scores), "fold_auc": float(by_fold.mean())}
        wins = block_wins(self._burned, scores, self._block, self._blocks)
        return self._from_wins(np.vecdot(self._tested @ wins, self._tested))

    def judge_fits(self, fits: Fits, descriptor: str) -> list[dict[str, float]]:
        """Judge each fit. On one column, the order of its classes or the sign of its weight says all."""
        columns = self._sample.features.columns[descriptor]
        if len(columns) == 1 and self._sample.features.is_categorical(descriptor):
            return self._judge_classes(fits, descriptor)
        x = self._x(descriptor)
        if len(columns) == 1 and isinstance(fits, LinearFits):
            signs, of_fit = np.unique(np.sign(fits.weights[:, 0]).astype(x.dtype), return_inverse=True)
            by_sign = [self.judge(sign * x[:, 0]) for sign in signs]
            return [by_sign[place] for place in of_fit]
        return [self.judge(scores) for scores in fits.scores(x)]

    def _judge_classes(self, fits: Fits, descriptor: str) -> list[dict[str, float]]:
        x = self._sample.matrix(descriptor)
        cell = (self._block * x.width + x.class_index(0) - 1) * 2 + self._burned
        counts = np.bincount(cell, minlength=self._blocks * x.width * 2).reshape(self._blocks, x.width, 2)
        zeros, ones = self._tested @ counts[:, :, 0], self._tested @ counts[:, :, 1]
        found = []
        for scores in fits.scores(np.eye(x.width, dtype=x.values.dtype)):
            beats = (1 + np.sign(scores[:, None] - scores)) / 2
            found.append(self._from_wins(np.vecdot(ones @ beats, zeros)))
        return found

    def _from_wins(self, wins: np.ndarray) -> dict[str, float]:
        shares = wins / self._pairs
        return {"auc": float(shares[0]), "fold_auc": float(shares[1:].mean()) if self._folds else np.nan}
