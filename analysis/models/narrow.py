"""Many logistic regressions on a few numbers and at most one categorical column, by Newton's method.

The rows are sorted by class. Within a class its one-hot feature is only a second intercept, so a row costs
the same however many classes there are, and an exact Hessian costs little more than a gradient.
"""

from typing import NamedTuple

import numpy as np

from embercube.analysis.models import loss
from embercube.analysis.models.matrix import FeatureMatrix

MOST_NUMBERS = 8
MAX_STEPS = 40
LONGEST_CLASS_STEP = 3
"""In log-odds. The loss of a rare class is nearly flat far from its optimum, so a step can overshoot."""


class SortedRows(NamedTuple):
    """Rows in the order of their classes, cut into chunks of one class, and those into segments.

    Parameters
    ----------
    numbers
        (numeric features and a last one that is always 1, rows).
    segments
        The first row of each, and the end. A fit weighs all the rows of a segment alike.
    chunks
        The first segment of each, and the end.
    number_places, class_places
        Where the coefficient of each number, and of each chunk's class, stands. -1 for rows of no class.
    """

    numbers: np.ndarray
    burned: np.ndarray
    segments: np.ndarray
    chunks: np.ndarray
    number_places: np.ndarray
    class_places: np.ndarray


def is_narrow(x: FeatureMatrix) -> bool:
    return len(x.classes) <= 1 and x.values.shape[1] - len(x.classes) <= MOST_NUMBERS


class NarrowDesign:
    """The features in one scaling for all fits. Weights are given for the runs of rows between `edges`."""

    def __init__(self, x: FeatureMatrix, y: np.ndarray, edges: np.ndarray) -> None:
        self._values, self.edges = x.values, edges
        column, codes = next(iter(x.classes.items()), (0, ()))
        self.classes = slice(column, column + len(codes))
        self.columns = np.array([own for own in range(x.values.shape[1]) if own not in x.classes], int)
        self.places = self.columns + (self.columns > column) * max(len(codes) - 1, 0)
        self.centre, self.unit = np.zeros(x.width), np.ones(x.width)

        numbers = np.ones((len(self.columns) + 1, len(y)), np.float32)
        segments, class_starts, order = edges, np.array([0, len(y)]), None
        if codes:
            index = x.class_index(column).astype(np.min_scalar_type(len(codes)))
            order = np.argsort(index, kind="stable")
            class_starts = np.append(0, np.bincount(index, minlength=len(codes) + 1).cumsum())
            y, x = y.take(order), x.take(order) if len(self.columns) else x
            segments = edges[:1]
            if len(edges) > 2:
                run = np.arange(len(edges) - 1, dtype=np.int32).repeat(np.diff(edges)).take(order)
                segments = np.flatnonzero(run[1:] != run[:-1]) + 1
        centre, unit = loss.common_scaling(x.values)
        for row, own in zip(numbers, self.columns, strict=False):
            np.subtract(x.values[:, own], centre[own], out=row)
            row *= np.float32(1 / unit[own])
        self.centre[self.places], self.unit[self.places] = centre[self.columns], unit[self.columns]

        chunk_starts = np.union1d(class_starts, np.arange(0, len(y), loss.CHUNK_ROWS))
        segments = np.union1d(segments, chunk_starts)
        firsts = segments[:-1]
        self._run = edges.searchsorted(firsts if order is None else order[firsts], "right") - 1
        self._present = np.flatnonzero(class_starts[1:] > class_starts[:-1])
        self._class_segments = segments.searchsorted(class_starts[self._present])
        chunks = segments.searchsorted(chunk_starts)
        class_places = np.append(-1, np.arange(column, column + len(codes)))
        self._class_places = class_places
        self._rows = SortedRows(
            numbers,
            y.astype(np.float32),
            segments,
            chunks,
            np.append(self.places, len(self.unit)),
            class_places[class_starts.searchsorted(chunk_starts[:-1], "right") - 1],
        )
        self._sizes = np.diff(segments)
        self._ones = np.add.reduceat(self._rows.burned, firsts)
        self._reach = np.ones(len(self.unit) + 1)
        self._reach[self.places] = np.maximum(numbers[:-1].max(axis=1), -numbers[:-1].min(axis=1))

    def feature(self, place: int) -> np.ndarray:
        """Return a numeric feature's values as they were given."""
        return self._values[:, self.columns[self.places.searchsorted(place)]]

    def _by_class(self, weight: np.ndarray) -> np.ndarray:
        """Sum (fits, segments) values by class, with the rows of no class first."""
        sums = np.zeros((len(weight), len(self._class_places)))
        sums[:, self._present] = np.add.reduceat(weight, self._class_segments, axis=1)
        return sums

    def moments(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each fit's mean and mean square of every feature."""
        weight = weight.take(self._run, axis=1).astype(float)
        numbers, firsts = self._rows.numbers[:-1], self._rows.segments[:-1]
        sums = np.empty((2, len(weight), len(self.unit)))
        counts = self._by_class(weight * self._sizes)
        sums[:, :, self.classes] = counts[:, 1:]
        sums[0][:, self.places] = weight @ np.add.reduceat(numbers, firsts, axis=1).T
        sums[1][:, self.places] = weight @ np.add.reduceat(numbers * numbers, firsts, axis=1).T
        mean, square = sums / counts.sum(axis=1, keepdims=True)
        return mean, square

    def solve(
        self, weight: np.ndarray, penalty: np.ndarray, kinds: np.ndarray, tolerance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the fits' coefficients, and which converged. Fits of one kind start at one point."""
        weight = weight.take(self._run, axis=1).astype(np.float32)
        ones = self._by_class(weight * self._ones.astype(float))
        zeros = self._by_class(weight * self._sizes) - ones
        start = self._class_odds(ones, zeros, penalty)
        if not len(self.columns):
            # Rare classes that never burned have nearly equal optima, and their order can decide an AUC.
            counts = np.stack([zeros, ones], axis=2).reshape(len(weight), -1).astype(np.float32)
            return self._newton(self._one_row_each(), counts, penalty, 1e-8 * tolerance, start)

        sizes = (ones + zeros).sum(axis=1)
        for kind in np.unique(kinds) if sizes.sum() > 50_000 else ():
            own = np.flatnonzero((kinds == kind) & (sizes > 0.3 * sizes.max()))
            if len(own) < 4:
                continue
            shared = [values[own].mean(axis=0, keepdims=True) for values in (weight, penalty, ones, zeros)]
            odds = self._class_odds(shared[2], shared[3], shared[1])
            average, _ = self._newton(self._rows, shared[0], shared[1], np.array([100.0]), odds)
            # Fits at one point share their first pass. Only a class that is far from the average moves.
            shift = start[own] - odds
            start[own] = average + np.where(np.abs(shift) > 0.5, shift, 0)
        return self._newton(self._rows, weight, penalty, tolerance, start)

    def _class_odds(self, ones: np.ndarray, zeros: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        """Return rough coefficients from the classes alone. The penalty acts as some rows at even odds."""
        odds = ones.sum(axis=1, keepdims=True) / zeros.sum(axis=1, keepdims=True)
        prior = 4 * penalty[:, self.classes]
        beta = np.zeros(penalty.shape)
        beta[:, self.classes] = np.log((ones[:, 1:] + prior) / (zeros[:, 1:] * odds + prior))
        beta[:, -1:] = np.log(odds)
        return beta

    def _one_row_each(self) -> SortedRows:
        """Return a control and a burned row of each class, which stand for all when there are no numbers."""
        count = 2 * len(self._class_places)
        ones, segments = np.ones((1, count), np.float32), np.arange(count + 1)
        burned = (segments[:-1] % 2).astype(np.float32)
        return SortedRows(
            ones, burned, segments, segments[::2].copy(), self._rows.number_places, self._class_places
        )

    def _newton(
        self,
        rows: SortedRows,
        weight: np.ndarray,
        penalty: np.ndarray,
        tolerance: np.ndarray,
        start: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        minimum, converged = start.copy(), np.zeros(len(start), dtype=bool)
        live, point = np.arange(len(start)), start
        move, descent = np.zeros_like(start), np.zeros(len(start))
        for _ in range(MAX_STEPS):
            gradient, hessian = loss.derivatives(rows, weight, penalty, point)
            step = np.linalg.solve(hessian, -gradient[:, :, None])[:, :, 0]
            decrement, size = -np.vecdot(gradient, step), np.abs(step)
            # A step that moves no score by more than `change` leaves a share of about `change**2` at worst.
            change = size @ self._reach
            done = np.abs(decrement) * np.minimum(change / 4, 1) ** 2 <= tolerance
            minimum[live], converged[live] = point + step, done
            going = (decrement > 0) & ~done
            if not going.any():
                break
            # Backtracking on the slope: half of a move that overshot is taken back.
            overshot = np.vecdot(gradient, move) > 0.5 * descent
            length = LONGEST_CLASS_STEP / size[:, self.classes].max(axis=1, initial=LONGEST_CLASS_STEP)
            move = np.where(overshot[:, None], move / 2, step * length[:, None])
            descent = np.where(overshot, descent / 2, decrement * length)
            point = np.where(overshot[:, None], point - move, point + move)
            if not going.all():
                state = live, point, move, descent, weight, penalty, tolerance
                live, point, move, descent, weight, penalty, tolerance = (array[going] for array in state)
        return minimum, converged
