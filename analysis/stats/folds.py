"""Folds of whole blocks, and buffers around them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from embercube.analysis.errors import Unsupported


@dataclass(frozen=True)
class Folds:
    """Allocations of blocks to folds. A split is one fold of one allocation; the fold varies fastest.

    Parameters
    ----------
    of_block
        The fold of each block, as (allocations, blocks).
    block
        The block of each row, counted from 0.
    """

    of_block: np.ndarray
    block: np.ndarray

    @classmethod
    def draw(
        cls, block: np.ndarray, burned: np.ndarray, folds: int, allocations: int, rng: np.random.Generator
    ) -> "Folds":
        """Draw allocations that differ as partitions, with both classes in every fold.

        Fewer come back when the blocks allow no more. Raises `Unsupported` when they allow none.
        """
        ones = np.bincount(block, np.asarray(burned, dtype=float))
        zeros = np.bincount(block) - ones
        for kind, counts in (("burned", ones), ("control", zeros)):
            if (found := np.count_nonzero(counts)) < folds:
                blocks = "1 block holds" if found == 1 else f"{found} blocks hold"
                raise Unsupported(f"only {blocks} {kind} pixels, and {folds} folds need {folds}")
        distinct: dict[tuple[int, ...], None] = {}
        for _ in range(20 * allocations):
            order = rng.permutation(len(ones))
            dealt = _deal(order, ones, zeros, folds)
            if not np.bincount(dealt, zeros, folds).all():
                mixed_first = np.argsort((ones * zeros == 0)[order], kind="stable")
                dealt = _deal(order[mixed_first], ones, zeros, folds)
            names: dict[int, int] = {}
            distinct[tuple(names.setdefault(fold, len(names)) for fold in dealt)] = None
            if len(distinct) == allocations:
                break
        return cls(np.array(list(distinct)), block)

    def __len__(self) -> int:
        return len(self.of_block) * self.count

    @property
    def count(self) -> int:
        """The number of folds in an allocation."""
        return int(self.of_block.max()) + 1

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """The `allocation` and `fold` of each split, as table columns."""
        allocation, fold = np.divmod(np.arange(len(self)), self.count)
        return {"allocation": allocation, "fold": fold}

    @cached_property
    def test_blocks(self) -> np.ndarray:
        """Mask of (splits, blocks)."""
        return (self.of_block[:, None] == np.arange(self.count)[:, None]).reshape(len(self), -1)

    @cached_property
    def test(self) -> np.ndarray:
        """Mask of (splits, rows)."""
        return self.test_blocks.take(self.block, axis=1)

    @property
    def train(self) -> np.ndarray:
        """Mask of (splits, rows)."""
        return ~self.test

    def first(self, allocations: int) -> "Folds":
        return Folds(self.of_block[:allocations], self.block)

    def buffered(self, xy: np.ndarray, distance: float) -> np.ndarray:
        """Return `train` without the rows that lie within `distance` of a test row."""
        train = self.train
        order = np.argsort(self.block, kind="stable")
        by_x = np.argsort(xy[:, 0])
        east, north = xy[by_x].T.copy()
        for block, rows in enumerate(np.split(order, np.cumsum(np.bincount(self.block))[:-1])):
            low, high = xy[rows].min(axis=0) - distance, xy[rows].max(axis=0) + distance
            strip = slice(east.searchsorted(low[0], "left"), east.searchsorted(high[0], "right"))
            around = by_x[strip][(north[strip] >= low[1]) & (north[strip] <= high[1])]
            around = around[self.block[around] != block]
            gaps, _ = scipy.spatial.KDTree(xy[rows]).query(xy[around], distance_upper_bound=distance * 1.001)
            train[np.ix_(self.test_blocks[:, block], around[gaps <= distance])] = False
        return train


def fewest_blocks(block: np.ndarray, burned: np.ndarray) -> int:
    """Return the number of blocks that hold burned rows, or that hold controls if those are fewer."""
    return min(len(np.unique(block[rows])) for rows in (burned, ~burned))


def _deal(order: np.ndarray, ones: np.ndarray, zeros: np.ndarray, folds: int) -> list[int]:
    """Give each burned block to the fold with the fewest burned rows, then the rest likewise by controls."""
    dealt = [0] * len(order)
    burned, controls = [0.0] * folds, [0.0] * folds
    order = order[np.argsort(ones[order] == 0, kind="stable")]
    for block, one, zero in zip(order.tolist(), ones[order].tolist(), zeros[order].tolist(), strict=True):
        load = burned if one else controls
        dealt[block] = fold = load.index(min(load))
        burned[fold] += one
        controls[fold] += zero
    return dealt
