"""Statistics of the values in polygons, added up piece by piece."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from embercube.cube.jit import kernel
from embercube.cube.spans import lengths

RECENT_CODES = 64
"""Counters that the kernel keeps for one polygon. A code whose counter is taken empties it first."""


class Stretches(NamedTuple):
    """Where spans lie in values of the shape (block, band, pixel)."""

    polygons: np.ndarray
    """Each polygon that has a span. Its stretches are from `firsts[i]` to `firsts[i + 1]`."""
    firsts: np.ndarray
    blocks: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(cls, spans: np.ndarray, blocks: np.ndarray, starts: np.ndarray) -> "Stretches":
        firsts = np.flatnonzero(np.diff(spans[:, 0], prepend=-1))
        return cls(spans[firsts, 0], np.r_[firsts, len(spans)], blocks, starts, starts + lengths(spans))

    @property
    def pixels(self) -> np.ndarray:
        return np.add.reduceat(self.stops - self.starts, self.firsts[:-1])

    def moments(self, values: np.ndarray) -> np.ndarray:
        """Return the count, mean, sum of squared deviations, least and greatest by polygon and band.

        NaN is left out.
        """
        out = np.empty((5, len(self.polygons), values.shape[1]))
        _moments(np.ascontiguousarray(values, np.float32), *self[1:], out)
        return out

    def classes(self, codes: np.ndarray) -> dict[int, np.ndarray]:
        """Return each polygon's pixels by the code of the first band."""
        flat = _class_counts(np.ascontiguousarray(codes[:, 0], np.int32), *self[1:])
        rows, found, counts = flat.reshape(-1, 3).T
        distinct, columns = np.unique(found, return_inverse=True)
        table = np.zeros((len(distinct), len(self.polygons)), np.int64)
        np.add.at(table, (columns, rows), counts)
        return dict(zip(distinct.tolist(), table, strict=True))


@kernel()
def _moments(
    values: np.ndarray,
    firsts: np.ndarray,
    blocks: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    out: np.ndarray,
) -> None:
    for polygon in range(len(firsts) - 1):
        for band in range(values.shape[1]):
            # Sums are taken from the first value, so that the squares lose no digits to a large mean.
            count, origin, total, squares = 0, 0.0, 0.0, 0.0
            least, greatest = np.float32(np.inf), np.float32(-np.inf)
            for stretch in range(firsts[polygon], firsts[polygon + 1]):
                block = np.uint64(blocks[stretch])
                for x in range(np.uint64(starts[stretch]), np.uint64(stops[stretch])):
                    value = values[block, np.uint64(band), x]
                    if np.isnan(value):
                        continue
                    if not count:
                        origin = np.float64(value)
                    gap = value - origin
                    count, total, squares = count + 1, total + gap, squares + gap * gap
                    least, greatest = min(least, value), max(greatest, value)
            shift = total / max(count, 1)
            out[0, polygon, band], out[1, polygon, band] = count, origin + shift
            out[2, polygon, band] = max(squares - total * shift, 0)
            out[3, polygon, band] = least if count else np.nan
            out[4, polygon, band] = greatest if count else np.nan


@kernel()
def _class_counts(
    codes: np.ndarray, firsts: np.ndarray, blocks: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """Return polygon, code and count, one after another. A pair may come several times."""
    found = [0 for _ in range(0)]
    held, counts = np.zeros(RECENT_CODES, np.int64), np.zeros(RECENT_CODES, np.int64)
    for polygon in range(len(firsts) - 1):
        for stretch in range(firsts[polygon], firsts[polygon + 1]):
            for code in codes[blocks[stretch]][starts[stretch] : stops[stretch]]:
                slot = code & (RECENT_CODES - 1)
                if held[slot] != code:
                    if counts[slot]:
                        found.extend((polygon, held[slot], counts[slot]))
                    held[slot], counts[slot] = code, 0
                counts[slot] += 1
        for slot in range(RECENT_CODES):
            if counts[slot]:
                found.extend((polygon, held[slot], counts[slot]))
                counts[slot] = 0
    return np.array(found)


def no_moments(polygons: int, bands: int) -> np.ndarray:
    return np.tile(np.array([0, 0, 0, np.nan, np.nan])[:, None, None], (1, polygons, bands))


def _merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    count, gap = a[0] + b[0], b[1] - a[1]
    share = b[0] / np.maximum(count, 1)
    squares = a[2] + b[2] + gap**2 * a[0] * share
    return np.array([count, a[1] + gap * share, squares, np.fmin(a[3], b[3]), np.fmax(a[4], b[4])])


@dataclass
class Summaries:
    """What is known so far of some polygons.

    Attributes
    ----------
    sums
        By a name, or by a class layer and code.
    moments
        By layer, as `Stretches.moments` gives them.
    """

    size: int
    sums: dict[str | tuple[str, int], np.ndarray] = field(default_factory=dict)
    moments: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, other: "Summaries", rows: np.ndarray) -> None:
        """Add other pixels of the polygons in some distinct rows."""
        for key, theirs in other.sums.items():
            if key not in self.sums:
                self.sums[key] = np.zeros(self.size, theirs.dtype)
            self.sums[key][rows] += theirs
        for name, theirs in other.moments.items():
            if name not in self.moments:
                self.moments[name] = no_moments(self.size, theirs.shape[2])
            self.moments[name][:, rows] = _merge(self.moments[name][:, rows], theirs)

    def sum_of(self, key: str | tuple[str, int]) -> np.ndarray:
        return self.sums[key] if key in self.sums else np.zeros(self.size, np.int64)
