"""Principal components of standardised features."""

from dataclasses import dataclass

import numpy as np

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Components:
    """`axes` is (features, components) on centred raw features; `shares` are of the total variance."""

    mean: np.ndarray
    axes: np.ndarray
    shares: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, count: int) -> "Components":
        """Find up to `count` components. One that has no variance gives zeros."""
        # Rows are centred on the median of a few, so that float32 products lose nothing that matters.
        origin = np.median(x[:: max(1, len(x) // 64)], axis=0).astype(x.dtype)
        total, products = np.zeros(len(origin)), np.zeros((len(origin), len(origin)))
        for start in range(0, len(x), _ROWS_AT_ONCE):
            part = x[start : start + _ROWS_AT_ONCE] - origin
            with np.errstate(over="ignore", invalid="ignore"):
                product = part.T @ part
            if not np.isfinite(product).all():
                part = part.astype(float)
                product = part.T @ part
            total += np.ones(len(part), part.dtype) @ part
            products += product
        shift = total / len(x)
        covariance = products / len(x) - np.outer(shift, shift)
        scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
        variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
        variances, axes = variances[::-1], axes[:, ::-1][:, :count]
        real = variances[:count] > 8 * np.finfo(x.dtype).eps * variances[0]
        signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
        shares = variances[:count] * real / max(variances.sum(), 1)
        return cls(
            (origin + shift).astype(x.dtype), (axes * signs * real / scale[:, None]).astype(x.dtype), shares
        )

    def transform(self, x: np.ndarray) -> np.ndarray:
        values = np.empty((len(x), self.axes.shape[1]), dtype=x.dtype)
        for start in range(0, len(x), _ROWS_AT_ONCE):
            values[start : start + _ROWS_AT_ONCE] = (x[start : start + _ROWS_AT_ONCE] - self.mean) @ self.axes
        return values
