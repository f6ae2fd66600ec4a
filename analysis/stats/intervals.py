"""Block bootstrap and jackknife of AUCs.

Wins are counted once per pair of blocks. The AUC of any resample is then a quadratic form in the number of
times that it holds each block, exactly as if its rows had been repeated.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from embercube.cube.jit import kernel

LEVEL = 0.95


def block_wins(burned: np.ndarray, scores: np.ndarray, block: np.ndarray, blocks: int) -> np.ndarray:
    """Return how often a burned row of block i outscores a control of block j; a tie counts half."""
    order = _ascending(scores)
    wins = np.zeros((blocks, blocks))
    _sweep(np.asarray(burned, dtype=bool)[order], scores[order], block[order], wins, np.zeros(blocks))
    return wins


def _ascending(scores: np.ndarray) -> np.ndarray:
    """Return `np.argsort(scores)`. It is twice as quick to sort float32 bits with the index behind them."""
    if scores.dtype != np.float32:
        return np.argsort(scores)
    bits = scores.view(np.int32)
    keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64) << 32 | np.arange(len(scores))
    keys.sort()
    return keys & 0xFFFFFFFF


@kernel()
def _sweep(
    burned: np.ndarray, scores: np.ndarray, block: np.ndarray, wins: np.ndarray, passed: np.ndarray
) -> None:
    """Pass up the sorted scores, a run of equal ones at a time, counting each block's controls so far."""
    start = 0
    while start < len(scores):
        end = start + 1
        while end < len(scores) and scores[end] == scores[start]:
            end += 1
        for i in range(start, end):
            passed[block[i]] += 0.5 * (not burned[i])
        for i in range(start, end):
            if burned[i]:
                own = block[i]
                for rival in range(len(passed)):
                    wins[own, rival] += passed[rival]
        for i in range(start, end):
            passed[block[i]] += 0.5 * (not burned[i])
        start = end


def resample_counts(blocks: int, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """Return (resamples, blocks): how often each bootstrap resample holds each block."""
    drawn = rng.integers(blocks, size=(resamples, blocks)) + blocks * np.arange(resamples)[:, None]
    return np.bincount(drawn.ravel(), minlength=resamples * blocks).reshape(resamples, blocks).astype(float)


def weighted_aucs(
    burned: np.ndarray, scores: np.ndarray, block: np.ndarray, test_blocks: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean test AUC over splits for each row of block `counts`, and the share of splits it lacks.

    `scores` is (splits, rows) and `test_blocks` (splits, blocks). A split in which a resample leaves one
    class has no AUC there.
    """
    ones = np.bincount(block, burned, counts.shape[1])
    zeros = np.bincount(block, minlength=counts.shape[1]) - ones
    total, defined = np.zeros((2, len(counts)))
    by_block = np.ascontiguousarray(counts.T)
    for split, tested in zip(scores, test_blocks, strict=True):
        rows, place = np.flatnonzero(tested[block]), np.cumsum(tested) - 1
        wins = block_wins(burned[rows], split[rows], place[block[rows]], int(tested.sum()))
        own, scoring = by_block[tested], ones[tested] > 0
        pairs = (ones[tested] @ own) * (zeros[tested] @ own)
        total += np.einsum("br,br->r", wins[scoring] @ own, own[scoring]) / np.maximum(pairs, 1)
        defined += pairs > 0
    return total / np.where(defined, defined, np.nan), 1 - defined / len(scores)


@dataclass(frozen=True, eq=False)
class Resampling:
    """Block counts: of the sample itself, then without each block in turn, then of each resample."""

    counts: np.ndarray
    effective_blocks: float

    @classmethod
    def draw(
        cls, burned: np.ndarray, block: np.ndarray, resamples: int, rng: np.random.Generator
    ) -> "Resampling":
        ones = np.bincount(block, burned)
        counts = [np.ones((1, len(ones))), 1 - np.eye(len(ones)), resample_counts(len(ones), resamples, rng)]
        return cls(np.vstack(counts), float(ones.sum() ** 2 / (ones @ ones)))

    def intervals(self, values: np.ndarray, lowest: float = 0.0) -> dict[str, float]:
        """Return the jackknife-t and percentile intervals, given a statistic for each row of `counts`."""
        blocks = self.counts.shape[1]
        estimate, deleted, resampled = values[0], values[1 : blocks + 1], values[blocks + 1 :]
        error = np.sqrt((blocks - 1) * deleted.var())
        reach = error * scipy.special.stdtrit(max(1.0, self.effective_blocks - 1), (1 + LEVEL) / 2)
        low, high = np.clip([estimate - reach, estimate + reach], lowest, 1)
        tails = np.quantile(resampled[np.isfinite(resampled)], [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return {"low": low, "high": high, "bootstrap_low": tails[0], "bootstrap_high": tails[1]}
