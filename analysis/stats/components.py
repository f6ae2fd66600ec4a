"""Principal components of standardised features."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

_ROWS_AT_ONCE = 1024


def principal_axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variances, largest first, and the axes as columns whose largest element is positive."""
    variances, axes = np.linalg.eigh(covariance)
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
    return variances[::-1], (axes * signs)[:, ::-1]


def _over_rows(operation: np.ufunc, x: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Reduce each column. NumPy is slow on short rows, so 64 of them are first laid end to end."""
    whole = len(x) // 64 * 64
    if whole:
        folded = operation.reduce(x[:whole].reshape(whole // 64, -1), axis=0, dtype=dtype)
        x = np.vstack([folded.reshape(64, -1), x[whole:]])
    return np.asarray(operation.reduce(x, axis=0, dtype=dtype))


@dataclass(frozen=True, eq=False)
class Components:
    """`axes` is (features, components) on centred raw features; `shares` are of the total variance."""

    mean: np.ndarray
    axes: np.ndarray
    shares: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, count: int) -> "Components":
        """Find up to `count` components. One that has no variance gives zeros."""
        mean = (_over_rows(np.add, x, float) / len(x)).astype(x.dtype)
        span = _over_rows(np.maximum, x, x.dtype) - _over_rows(np.minimum, x, x.dtype)
        unit = np.where(span > 0, span, np.inf)  # In this unit no product overflows, and constants vanish.
        covariance = np.zeros((len(mean), len(mean)))
        for start in range(0, len(x), _ROWS_AT_ONCE):
            centred = (x[start : start + _ROWS_AT_ONCE] - mean) / unit
            covariance += centred.T @ centred
        scale = np.sqrt(np.where(span > 0, covariance.diagonal(), 1))
        variances, axes = principal_axes(covariance / np.outer(scale, scale))
        real = variances[:count] > 8 * np.finfo(x.dtype).eps * variances[0]
        shares = variances[:count] * real / max(variances.sum(), 1)
        spread = unit * scale / np.sqrt(len(x))
        return cls(mean, (axes[:, :count] * real / spread[:, None]).astype(x.dtype), shares)

    def transform(self, x: np.ndarray) -> np.ndarray:
        starts = range(0, len(x), _ROWS_AT_ONCE)
        return np.vstack([(x[start : start + _ROWS_AT_ONCE] - self.mean) @ self.axes for start in starts])


def as_rgb(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Stretch components between their (low, high) `limits` into three bytes. One component gives grey."""
    low, high = limits
    varying = np.flatnonzero(high > low)
    if not len(varying):
        return np.zeros((len(values), 3), np.uint8)
    bands = varying[np.minimum(range(3), len(varying) - 1)]
    shares = np.clip((values[:, bands] - low[bands]) / (high - low)[bands], 0, 1)
    return np.rint(255 * shares).astype(np.uint8)
