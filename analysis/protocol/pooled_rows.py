"""An equal, capped share of every fire's rows, on which models of many fires are trained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from embercube.analysis.models.matrix import FeatureMatrix
from embercube.analysis.protocol.design import StudyDesign
from embercube.cube.jit import kernel


def thin(burned: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Return the sorted indices of at most `limit` rows, keeping the burned share and both classes."""
    if len(burned) <= max(limit, 2):
        return np.arange(len(burned))
    ones = max(1, min(round(limit * burned.mean()), limit - 1))
    picks = [
        rng.permutation(np.flatnonzero(burned == label))[:n]
        for label, n in ((1, ones), (0, max(1, limit - ones)))
    ]
    return np.sort(np.concatenate(picks))


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Rows of one descriptor from several fires; `fire` is each row's index in `StudyDesign.fires`."""

    x: FeatureMatrix
    burned: np.ndarray
    fire: np.ndarray

    def __len__(self) -> int:
        return len(self.burned)


class PooledRows:
    """The pooled rows, in the order of `StudyDesign.fires`, from parts with `values, burned, position`."""

    def __init__(self, study: StudyDesign, parts: Sequence[Mapping[str, np.ndarray]]) -> None:
        self._study, self._features = study, study.features
        self._last: dict[str, tuple[np.ndarray, TrainingRows]] = {}
        self._spreads: dict[str, np.ndarray] = {}
        self._values = [part["values"] for part in parts]
        self.burned, self.position = (
            np.concatenate([part[name] for part in parts]) for name in ("burned", "position")
        )
        self.counts = np.array([summary.pooled for summary in study.fires])
        self.fire = np.arange(len(study.fires)).repeat(self.counts)

    def spread(self, descriptor: str) -> np.ndarray:
        """Return each feature's standard deviation, over some 10,000 of the rows that have the descriptor."""
        if descriptor not in self._spreads:
            rows = np.flatnonzero(self._study.having(descriptor)[self.fire])
            x = self._gather(descriptor, rows[:: max(1, len(rows) // 10_000)]).encoded()
            self._spreads[descriptor] = x.std(axis=0, dtype=float)
        return self._spreads[descriptor]

    def rows(self, descriptor: str, mask: np.ndarray) -> TrainingRows:
        """Return a descriptor's features on a mask of these rows. The last answer is kept."""
        if descriptor not in self._last or not np.array_equal(self._last[descriptor][0], mask):
            self._last.pop(descriptor, None)
            x = self._gather(descriptor, np.flatnonzero(mask))
            self._last[descriptor] = mask.copy(), TrainingRows(x, self.burned[mask], self.fire[mask])
        return self._last[descriptor][1]

    def _gather(self, descriptor: str, rows: np.ndarray) -> FeatureMatrix:
        columns, start = self._features.indices(descriptor), 0
        values = np.empty((len(rows), len(columns)), np.result_type(*(part.dtype for part in self._values)))
        for part in self._values:
            own = slice(*rows.searchsorted([start, start + len(part)]))
            _copy(part, rows[own] - start, columns, values[own])
            start += len(part)
        return self._features.matrix(descriptor, values)


@kernel()
def _copy(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        row = values[rows[i]]
        for j in range(len(columns)):
            out[i, j] = row[np.uintp(columns[j])]
