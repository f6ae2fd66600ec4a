"""Many logistic regressions on a few numbers and a categorical column, if any, by Newton's method.

The rows are sorted by class. Within a class its one-hot feature is only a second intercept, so a row costs
the same however many classes there are, and an exact Hessian costs little more than a gradient.
"""

from typing import NamedTuple

import numpy as np

from embercube.analysis.models import loss
from embercube.analysis.models.matrix import FeatureMatrix
from embercube.cube.jit import kernel

MOST_NUMBERS, MOST_BESIDE_CLASSES = 8, 48
"""Past these, `batch` is quicker. It needs many more steps where there are rare classes."""
MAX_STEPS = 40
ROUGH_TOLERANCE = 100.0
LONGEST_CLASS_STEP = 3
"""In log-odds. The loss of a rare class is nearly flat far from its optimum, so a step can overshoot."""


class SortedRows(NamedTuple):
    """Rows in the order of their classes, cut into chunks of one class, and those into segments.

    Parameters
    ----------
    numbers
        (numeric features, rows).
    segments
        The first row of each, and the end. A fit weighs all the rows of a segment alike.
    chunks
        The first segment of each, and the end.
    number_places, class_places
        Where the coefficients of the numbers and the intercept stand, and that of each chunk's class; -1
        for rows of no class.
    """

    numbers: np.ndarray
    burned: np.ndarray
    segments: np.ndarray
    chunks: np.ndarray
    number_places: np.ndarray
    class_places: np.ndarray


def is_narrow(x: FeatureMatrix) -> bool:
    """Tell whether this solver suits a matrix, given that all but its largest class column become numbers."""
    if not x.classes:
        return x.width <= MOST_NUMBERS
    return x.width - max(map(len, x.classes.values())) <= MOST_BESIDE_CLASSES


class NarrowDesign:
    """The features in one scaling for all fits. Weights are given for the runs of rows between `edges`."""

    def __init__(self, x: FeatureMatrix, y: np.ndarray, edges: np.ndarray) -> None:
        x = x.with_one_class_column()
        self._values, self.edges = x.values, edges
        column, codes = next(iter(x.classes.items()), (0, ()))
        self.classes = slice(column, column + len(codes))
        self._columns = np.array([own for own in range(x.values.shape[1]) if own not in x.classes], int)
        self._places = self._columns + (self._columns > column) * max(len(codes) - 1, 0)
        self.centre, self.unit, self._reach = np.zeros(x.width), np.ones(x.width), np.ones(x.width + 1)
        number_places = np.append(self._places, x.width)
        class_places = np.append(-1, np.arange(self.classes.start, self.classes.stop))

        index = x.class_index(column) if codes else np.zeros(len(y), np.int32)
        counts = np.zeros((len(edges) - 1, len(class_places), 2), np.int64)
        _count(index, y, edges, counts)
        self._counts = counts.reshape(len(counts), -1).astype(float)
        self._sums = np.zeros((2, len(edges) - 1, len(self._columns)))
        if not len(self._columns):
            # One control and one burned row then stand for all those of a class.
            segments = np.arange(2 * len(class_places) + 1)
            burned = (segments[:-1] % 2).astype(np.float32)
            numbers, chunks = np.empty((0, len(burned)), np.float32), segments[::2].copy()
            self._rows = SortedRows(numbers, burned, segments, chunks, number_places, class_places)
            return

        centre, unit = (values[self._columns] for values in loss.common_scaling(x.values))
        self.centre[self._places], self.unit[self._places] = centre, unit
        # The rows of one class and run stay together, as a cell.
        sizes = (counts[:, :, 0] + counts[:, :, 1]).T
        cell_starts = np.append(0, sizes.cumsum())
        numbers, burned = np.empty((len(centre), len(y)), np.float32), np.empty(len(y), np.float32)
        free = cell_starts[:-1].reshape(sizes.shape).copy()
        scaling = self._columns, centre, (1 / unit).astype(np.float32)
        _sort_rows(x.values, y, index, edges, *scaling, free, numbers, burned, *self._sums)
        self._reach[self._places] = np.maximum(numbers.max(axis=1), -numbers.min(axis=1))

        class_starts = cell_starts[:: len(edges) - 1]
        chunk_starts = _merged(class_starts, np.arange(0, len(y), loss.CHUNK_ROWS))
        segments = _merged(cell_starts, chunk_starts)
        self._run = (cell_starts.searchsorted(segments[:-1], "right") - 1) % (len(edges) - 1)
        chunk_places = class_places[class_starts.searchsorted(chunk_starts[:-1], "right") - 1]
        chunks = segments.searchsorted(chunk_starts)
        self._rows = SortedRows(numbers, burned, segments, chunks, number_places, chunk_places)

    def feature(self, place: int) -> np.ndarray:
        """Return a numeric feature's values as they were given."""
        return self._values[:, self._columns[self._places.searchsorted(place)]]

    def moments(self, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each fit's mean and mean square of every feature."""
        weight, sums = weight.astype(float), np.empty((2, len(weight), len(self.unit)))
        counts = weight @ (self._counts[:, 0::2] + self._counts[:, 1::2])
        sums[:, :, self.classes], sums[:, :, self._places] = counts[:, 1:], weight @ self._sums
        mean, square = sums / counts.sum(axis=1, keepdims=True)
        return mean, square

    def solve(
        self, weight: np.ndarray, penalty: np.ndarray, kinds: np.ndarray, tolerance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the fits' coefficients, and which converged. Fits of one kind start at one point."""
        counts = weight @ self._counts
        start = self._class_odds(counts, penalty)
        if not len(self._columns):
            # Rare classes that never burned have nearly equal optima, and their order can decide an AUC.
            return self._newton(counts.astype(np.float32), penalty, 1e-8 * tolerance, start)

        weight = weight.take(self._run, axis=1).astype(np.float32)
        sizes = counts.sum(axis=1)
        is_long_work = len(sizes) >= 4 and sizes.sum() > 50_000
        for kind in np.unique(kinds) if is_long_work else ():
            own = np.flatnonzero((kinds == kind) & (sizes > 0.3 * sizes.max()))
            if len(own) < 4:
                continue
            mean_weight, mean_penalty, mean_counts = (
                values[own].mean(axis=0, keepdims=True) for values in (weight, penalty, counts)
            )
            odds = self._class_odds(mean_counts, mean_penalty)
            average, _ = self._newton(mean_weight, mean_penalty, np.array([ROUGH_TOLERANCE]), odds)
            # Fits at one point share their first pass. Only a class that is far from the average moves.
            shift = start[own] - odds
            start[own] = average + np.where(np.abs(shift) > 0.5, shift, 0)
        return self._newton(weight, penalty, tolerance, start)

    def _class_odds(self, counts: np.ndarray, penalty: np.ndarray) -> np.ndarray:
        """Return rough coefficients from the classes alone. The penalty acts as some average rows."""
        zeros, ones = counts[:, 0::2], counts[:, 1::2]
        odds = ones.sum(axis=1, keepdims=True) / zeros.sum(axis=1, keepdims=True)
        prior = 4 * penalty[:, self.classes]
        beta = np.zeros(penalty.shape)
        beta[:, self.classes] = np.log((ones[:, 1:] + prior) / (zeros[:, 1:] * odds + prior))
        beta[:, -1:] = np.log(odds)
        return beta

    def _newton(
        self, weight: np.ndarray, penalty: np.ndarray, tolerance: np.ndarray, start: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        minimum, converged = start.copy(), np.zeros(len(start), dtype=bool)
        live, point = np.arange(len(start)), start
        move, descent = np.zeros_like(start), np.zeros(len(start))
        for _ in range(MAX_STEPS):
            gradient, hessian = loss.derivatives(self._rows, weight, penalty, point)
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


def _merged(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the distinct values of two sorted arrays of rows, several times as fast as `np.union1d`."""
    both = np.concatenate([one, other, [-1]])
    both.sort(kind="stable")
    return both[1:][both[1:] > both[:-1]]


@kernel()
def _count(index: np.ndarray, y: np.ndarray, edges: np.ndarray, counts: np.ndarray) -> None:
    """Count the rows by run, class and label."""
    for run in range(len(edges) - 1):
        for i in range(np.uintp(edges[run]), np.uintp(edges[run + 1])):
            counts[run, np.uintp(index[i]), np.uintp(y[i])] += 1


@kernel()
def _sort_rows(
    values: np.ndarray,
    y: np.ndarray,
    index: np.ndarray,
    edges: np.ndarray,
    columns: np.ndarray,
    centre: np.ndarray,
    factor: np.ndarray,
    free: np.ndarray,
    numbers: np.ndarray,
    burned: np.ndarray,
    totals: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Scale each row into the next `free` place of its class and run, and sum each run's numbers.

    Each row's class `index` becomes its place.
    """
    u = np.uintp
    for run in range(len(edges) - 1):
        first, end = u(edges[run]), u(edges[run + 1])
        for i in range(first, end):
            own = u(index[i])
            index[i] = free[own, run]
            free[own, run] += 1
            burned[u(index[i])] = y[i]
        for j in range(len(columns)):
            column, middle, times = u(columns[j]), centre[j], factor[j]
            total = square = 0.0
            for i in range(first, end):
                number = np.float32(values[i, column] - middle) * times
                numbers[j, u(index[i])] = number
                total += number
                square += number * number
            totals[run, j], squares[run, j] = total, square
