"""Linear functions of stored pixels, computed without building their decoded values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from embercube.cube.jit import kernel
from embercube.cube.maps.design import Pixels, Term, terms_of
from embercube.zarr_store.layer import VALUES, Arrays, Layer

_RUN = 1024
_NONE = np.empty(0, np.float32)


@kernel(fastmath={"contract"})
def _decode(codes: np.ndarray, scale: np.ndarray, square: bool, centre: float, out: np.ndarray) -> None:
    if square:
        for i in range(len(codes)):
            q = np.float32(codes[i])
            out[i] = np.float32(np.nan) if q == -128 else q * abs(q) * np.float32(127.5**-2) - centre
    elif len(scale):
        for i in range(len(codes)):
            out[i] = np.float32(codes[i]) * scale[i] - centre
    else:
        for i in range(len(codes)):
            out[i] = np.float32(codes[i]) - centre


@kernel(fastmath={"contract"})
def _accumulate(
    values: np.ndarray,
    scale: np.ndarray,
    square: bool,
    centre: np.ndarray,
    weights: np.ndarray,
    stretch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` four bands at a time, over runs of pixels short enough to stay in the first cache."""
    bands, count = values.shape
    decoded, w = np.zeros((4, _RUN), np.float32), np.zeros(4, np.float32)
    a, b, c, d = decoded[0], decoded[1], decoded[2], decoded[3]
    for start in range(0, count, _RUN):
        stop = min(start + _RUN, count)
        for first in range(0, bands, 4):
            width = min(4, bands - first)
            for j in range(width):
                _decode(
                    values[first + j, start:stop], scale[start:stop], square, centre[first + j], decoded[j]
                )
            decoded[width:] = 0
            for row in range(len(out)):
                for j in range(width):
                    w[j] = weights[row, first + j] if row < len(weights) else stretch[first + j] ** 2
                w0, w1, w2, w3, total = w[0], w[1], w[2], w[3], out[row, start:stop]
                if row < len(weights):
                    for i in range(len(total)):
                        total[i] += w0 * a[i] + w1 * b[i] + w2 * c[i] + w3 * d[i]
                else:
                    for i in range(len(total)):
                        total[i] += w0 * a[i] * a[i] + w1 * b[i] * b[i] + w2 * c[i] * c[i] + w3 * d[i] * d[i]


@kernel()
def _look_up(values: np.ndarray, codes: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    """Add to `out` the column of `table` that belongs to each value. The last is for any other code."""
    shares = np.empty(_RUN, np.float32)
    for start in range(0, len(values), _RUN):
        run = values[start : start + _RUN]
        for row in range(len(out)):
            total = out[row, start : start + _RUN]
            shares[:] = table[row, -1]
            # A pass for each code compiles to vector instructions, and beats a search for each value.
            for column in range(len(codes)):
                code, share = codes[column], table[row, column]
                for i in range(len(run)):
                    shares[i] = share if run[i] == code else shares[i]
            for i in range(len(run)):
                total[i] += shares[i]


@dataclass(frozen=True, eq=False)
class Linear:
    """The functions `weights @ (x - centre) + offset` of a pixel's features x, NaN where x is missing.

    With `stretch`, one more function follows them: the squared length of `stretch * (x - centre)`.
    """

    terms: Sequence[Term]
    weights: np.ndarray
    offset: np.ndarray
    centre: np.ndarray
    stretch: np.ndarray

    @classmethod
    def of(
        cls,
        terms: Sequence[Term],
        weights: np.ndarray,
        offset: np.ndarray,
        centre: np.ndarray,
        stretch: np.ndarray = _NONE,
    ) -> "Linear":
        """Return `weights @ x + offset`. A `centre` among the data keeps the float32 sums accurate."""
        centre = centre.astype(np.float32)
        offset = np.pad(offset + weights @ centre.astype(float), (0, min(len(stretch), 1)))
        return cls(terms, weights.astype("f4"), offset.astype("f4"), centre, stretch.astype("f4"))

    @cached_property
    def _tables(self) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
        """For each band of a class layer: its codes, nodata first, and each one's share of every function."""
        tables: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {term.name: [] for term in self.terms}
        for term in self.terms:
            start = term.columns.start
            for codes in term.codes:
                own = slice(start, start := start + len(codes))
                centred = np.eye(len(codes), len(codes) + 1) - self.centre[own, None]
                shares = [self.weights[:, own] @ centred]
                if len(self.stretch):
                    shares.append(self.stretch[None, own] ** 2 @ centred**2)
                table = np.insert(np.vstack(shares).astype(np.float32), 0, np.nan, axis=1)
                tables[term.name].append((np.array([term.layer.nodata, *codes], term.layer.dtype), table))
        return tables

    def add(self, term: Term, arrays: Arrays, out: np.ndarray, rows: slice = slice(None)) -> None:
        """Add one layer's share of some functions to a float32 (functions, pixels) array."""
        encoding, own = term.layer.encoding, term.columns
        values = np.ascontiguousarray(arrays[VALUES]).reshape(len(arrays[VALUES]), -1)
        if encoding == "class":
            for band, (codes, table) in zip(values, self._tables[term.name], strict=True):
                _look_up(band, codes, table[rows], out)
            return
        _accumulate(
            values,
            np.ascontiguousarray(arrays["scale"]).ravel() if encoding == "scaled" else _NONE,
            encoding == "signed-square",
            self.centre[own],
            np.ascontiguousarray(self.weights[rows, own]),
            self.stretch[own],
            out,
        )

    def __call__(self, pixels: Pixels) -> np.ndarray:
        """Return (functions, pixels)."""
        out = self.offset[:, None].repeat(pixels[self.terms[0].name][VALUES][0].size, axis=1)
        for term in self.terms:
            self.add(term, pixels[term.name], out)
        out[np.isinf(out)] = np.nan
        return out


def as_linear(models: list[Any], layers: Mapping[str, Layer]) -> Linear:
    """Return the scores of `LinearModel`s as functions of stored pixels."""
    weights = np.array([model.weights for model in models])
    offset = np.array([model.intercept - model.log_odds for model in models])
    return Linear.of(terms_of(models[0].features, layers), weights, offset, models[0].mean)
