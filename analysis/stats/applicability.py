"""The area of applicability: where a pixel is as near to the training rows as cross-validation has tested.

After Meyer and Pebesma (2021). Features are standardised and weighted by importance, and the threshold is the
largest distance between folds that is no outlier. A map cannot compare every pixel with every row, so it
looks along the leading principal axes only, and only among the rows around the nearest of a few hubs.
"""

from dataclasses import dataclass

import numpy as np

from embercube.analysis.stats.components import principal_axes
from embercube.cube.jit import kernel

AXES = 16
HUBS = 128
AROUND = 256
MOST_ROWS = 10_000
QUERIES = 4000


@kernel(fastmath={"contract"})
def _search(points: np.ndarray, pixels: np.ndarray, table: np.ndarray, best: np.ndarray) -> None:
    """Set `best` to each pixel's least squared distance, with the table's column in its last eight bits.

    Positive floats sort as their bits do, and integer minima vectorise. The table is copied to whole cache
    lines, since reading it is the cost.
    """
    room = np.empty((AXES + 1) * AROUND + 16, np.float32)
    lines, columns = room[-np.intp(room.ctypes.data) % 64 // 4 :], table.shape[1]
    for axis in range(AXES + 1):
        for k in range(columns):
            lines[axis * AROUND + k] = table[axis, k]
    for pixel in pixels:
        least, at = np.int32(2**31 - 1), np.uintp(pixel)
        for k in range(np.int32(columns)):
            gap = lines[AXES * AROUND + k] + points[AXES, at]
            for axis in range(AXES):
                gap += points[axis, at] * lines[axis * AROUND + k]
            least = min(least, _key(gap, k))
        best[at] = least


@kernel(inline="always")
def _key(gap: float, column: int) -> np.int32:
    return np.int32(np.float32(gap).view(np.int32) & 0x7FFFFF00 | column)


def _nearest(points: np.ndarray, hubs: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Return squared distances, or NaN for a pixel without values."""
    best = np.full(points.shape[1], np.nan, np.float32).view(np.int32)
    valid = np.flatnonzero(np.isfinite(points[AXES]))
    _search(points, valid, hubs, best)
    hub = best[valid].astype(np.uint8)
    by_hub, counts = valid[np.argsort(hub, kind="stable")], np.bincount(hub)
    for table, count, end in zip(around, counts.tolist(), counts.cumsum().tolist(), strict=False):
        if count:
            _search(points, by_hub[end - count : end], table, best)
    return (best & -256).view(np.float32)


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    gaps = a @ (-2 * b).T
    gaps += np.vecdot(b, b)
    gaps += np.vecdot(a, a)[:, None]
    return np.maximum(gaps, 0, out=gaps)


def nearest_distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the exact distance from each row of `a` to the nearest of `b`."""
    parts = np.split(a, range(256, len(a), 256))
    return np.sqrt(np.concatenate([squared_distances(part, b).min(axis=1) for part in parts]))


@dataclass(frozen=True, eq=False)
class Applicability:
    """Distances are between the points `stretch * (x - centre)`.

    Parameters
    ----------
    rows, axes
        The training rows as such points, and their leading principal axes.
    hubs, around
        The search tables: -2 times the coordinates along the axes, then the squared length.
    thresholds
        For the exact distance, and for the quick one, which runs longer.
    """

    centre: np.ndarray
    stretch: np.ndarray
    rows: np.ndarray
    axes: np.ndarray
    hubs: np.ndarray
    around: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def fit(
        cls, x: np.ndarray, fold: np.ndarray, importance: np.ndarray, rng: np.random.Generator
    ) -> "Applicability":
        """Fit on at most `MOST_ROWS` rows, given their folds and the standardised features' importance."""
        keep = rng.permutation(len(x))[:MOST_ROWS]
        x, fold = x[keep].astype(float), fold[keep]
        centre, spread = x.mean(axis=0), x.std(axis=0)
        stretch = np.divide(importance, spread, out=np.zeros_like(spread), where=np.ptp(x, axis=0) > 0)
        stretch /= np.linalg.norm(stretch * spread) or 1
        rows = ((x - centre) * stretch).astype(np.float32)
        axes = np.zeros((AXES, x.shape[1]), np.float32)
        axes[: x.shape[1]] = principal_axes(rows.T.astype(float) @ rows)[1].T[:AXES]
        points = np.vstack([axes @ rows.T, np.vecdot(rows, rows)])
        centres, members = _neighbourhoods(np.ascontiguousarray(points[:AXES].T))
        hubs = np.ascontiguousarray(np.vstack([-2 * centres.T, np.vecdot(centres, centres)]))
        around = np.ascontiguousarray(
            np.vstack([-2 * points[:AXES], points[AXES]])[:, members].swapaxes(0, 1)
        )

        exact, quick = [], []
        for own in np.unique(fold[:QUERIES]):
            queries, others = np.flatnonzero(fold[:QUERIES] == own), around.copy()
            others[:, AXES][fold[members] == own] = 1e30
            gaps = np.sqrt(_nearest(np.ascontiguousarray(points[:, queries]), hubs, others))
            exact.append(nearest_distance(rows[queries], rows[fold != own]))
            quick.append(np.where(gaps < 1e10, gaps, exact[-1]))
        return cls(
            centre, stretch, rows, axes, hubs, around, _thresholds(*map(np.concatenate, (exact, quick)))
        )

    def require_shapes(self, features: int) -> None:
        """Refuse arrays, as from a damaged file, that the search would read past the end of."""
        shapes = [array.shape for array in (self.centre, self.stretch, self.axes, self.hubs, self.around)]
        if shapes != [(features,), (features,), (AXES, features), (AXES + 1, HUBS), (HUBS, AXES + 1, AROUND)]:
            raise ValueError("the search tables have the wrong shapes")

    def place(self, x: np.ndarray) -> np.ndarray:
        """Return (rows, features) as points."""
        return ((x - self.centre) * self.stretch).astype(np.float32)

    def exact(self, x: np.ndarray) -> np.ndarray:
        """Return each row's distance over the threshold: at most 1 inside the area of applicability."""
        return nearest_distance(self.place(x), self.rows) / self.thresholds[0]

    def quick(self, points: np.ndarray) -> np.ndarray:
        """Estimate `exact` from float32 (AXES + 1, pixels): coordinates along `axes`, then squared length."""
        return np.sqrt(_nearest(points, self.hubs, self.around)) / np.float32(self.thresholds[1])


def _neighbourhoods(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the k-means centres of shuffled points, and for each its own points, then the nearest others."""
    centres = points[np.arange(HUBS) % len(points)]
    for _ in range(8):
        own = np.eye(HUBS, dtype=np.float32)[squared_distances(points, centres).argmin(axis=1)].T
        counts = own.sum(axis=1, keepdims=True)
        centres = np.where(counts > 0, own @ points / np.maximum(counts, 1), centres)
    gaps = squared_distances(centres, points)
    gaps[gaps.argmin(axis=0), np.arange(len(points))] = -1
    return centres, np.argsort(gaps, axis=1, kind="stable")[:, np.arange(AROUND) % len(points)]


def _thresholds(exact: np.ndarray, quick: np.ndarray) -> np.ndarray:
    """Return the upper whisker of the exact distances, and its equal among the quick ones."""
    low, high = np.quantile(exact, [0.25, 0.75])
    # Equal rows, as of a class layer, are a rounding error apart: about a thousandth of the rows' spread.
    floor = 0.005
    threshold = max(exact[exact <= high + 1.5 * (high - low)].max(), floor)
    tails = [max(np.quantile(gaps, np.linspace(0.8, 0.99, 20)).mean(), floor) for gaps in (exact, quick)]
    return np.array([threshold, threshold * tails[1] / tails[0]], float)
