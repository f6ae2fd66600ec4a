"""The pool: an equal, capped share of every fire's rows, on which models of many fires are trained."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from embercube.analysis.shelf import unpack

if TYPE_CHECKING:
    from embercube.analysis.study import Study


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
class Rows:
    """Training rows of one descriptor from several fires; `fire` is each row's index in `Study.sites`."""

    x: np.ndarray
    burned: np.ndarray
    fire: np.ndarray

    def __len__(self) -> int:
        return len(self.burned)


class Pool:
    """The pooled rows, in the order of `Study.sites`."""

    def __init__(self, study: "Study") -> None:
        self._study, self._features = study, study.features
        self._spreads: dict[str, np.ndarray] = {}
        parts = [unpack(study.scratch.read(path)) for path in study.pool_files]
        self._values, self.burned, self.position = (
            np.concatenate([part[name] for part in parts]) for name in ("values", "burned", "position")
        )
        self.fire = np.repeat(np.arange(len(study.sites)), [site.pooled for site in study.sites])

    def spread(self, descriptor: str) -> np.ndarray:
        """Return each feature's standard deviation over the rows that have the descriptor."""
        if descriptor not in self._spreads:
            rows = self.rows(descriptor, self._study.having(descriptor)[self.fire])
            parts = np.array_split(rows.x, len(rows) // 1024 + 1)
            mean = rows.x.mean(axis=0, dtype=float)
            squares = sum(np.ones(len(part)) @ np.square(part - mean) for part in parts)
            self._spreads[descriptor] = np.sqrt(squares / len(rows))
        return self._spreads[descriptor]

    def rows(self, descriptor: str, mask: np.ndarray) -> Rows:
        """Return a descriptor's features on a mask of the pool's rows."""
        columns = self._features.indices(descriptor)
        runs = np.split(columns, np.flatnonzero(np.diff(columns) != 1) + 1)
        parts = [self._values[mask, run[0] : run[-1] + 1] for run in runs]
        values = parts[0] if len(parts) == 1 else np.hstack(parts)
        return Rows(self._features.encode(descriptor, values), self.burned[mask], self.fire[mask])
