"""Fitted linear models, as plain numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from embercube.analysis.models.loss import row_slices


@dataclass(frozen=True, eq=False)
class LinearModel:
    """One fitted probe, whose log-odds are `x @ weights + intercept` on raw features.

    Parameters
    ----------
    features
        Column names. `"<column>=<code>"` is 1 where a categorical column holds that class, and 0 elsewhere.
    mean, scale
        Of the training rows. The scale of a constant feature is 1, and its weight 0.
    log_odds
        Of burning among the training rows. Subtracting it makes the scores of different models comparable.
    """

    features: tuple[str, ...]
    weights: np.ndarray
    intercept: float
    mean: np.ndarray
    scale: np.ndarray
    log_odds: float

    def score(self, x: np.ndarray) -> np.ndarray:
        """Return the log-odds of each row of (rows, features), less the training log-odds."""
        return x @ self.weights + (self.intercept - self.log_odds)

    def to_dict(self) -> dict[str, Any]:
        """Return the model as values that JSON can hold."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "LinearModel":
        weights, mean, scale = (np.array(saved[name], dtype=float) for name in ("weights", "mean", "scale"))
        return cls(tuple(saved["features"]), weights, saved["intercept"], mean, scale, saved["log_odds"])


@dataclass
class Probes:
    """The models of one fire and descriptor. One that the data could not give is empty or None.

    Parameters
    ----------
    folds, fold_of_block
        Model `k` of the first allocation never saw the blocks whose fold is `k`.
    neighbours, held_out
        Trained on other fires of the region, and on other regions.
    """

    folds: list[LinearModel] = field(default_factory=list)
    fold_of_block: dict[Any, int] = field(default_factory=dict)
    neighbours: LinearModel | None = None
    held_out: LinearModel | None = None


@dataclass(frozen=True, eq=False)
class LinearFits:
    """Many `LinearModel`s, one along the first axis of each array. A fit that saw one class is all NaN."""

    weights: np.ndarray
    intercept: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    log_odds: np.ndarray
    converged: np.ndarray

    @classmethod
    def blank(cls, count: int, width: int) -> "LinearFits":
        weights, mean, scale = np.full((3, count, width), np.nan)
        intercept, log_odds = np.full((2, count), np.nan)
        return cls(weights, intercept, mean, scale, log_odds, np.zeros(count, dtype=bool))

    @classmethod
    def join(cls, parts: Sequence["LinearFits"]) -> "LinearFits":
        return cls(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    def __len__(self) -> int:
        return len(self.intercept)

    def take(self, which: Sequence[int] | np.ndarray) -> "LinearFits":
        return LinearFits(*(array[which] for array in vars(self).values()))

    def put(self, index: int, single: "LinearFits") -> None:
        for name, array in vars(self).items():
            array[index] = getattr(single, name)[0]

    def model(self, index: int, features: Sequence[str]) -> LinearModel:
        return LinearModel(
            tuple(features),
            self.weights[index],
            float(self.intercept[index]),
            self.mean[index],
            self.scale[index],
            float(self.log_odds[index]),
        )

    def scores(self, x: np.ndarray) -> np.ndarray:
        """Return (fits, rows) log-odds, less each fit's training log-odds."""
        return project(x, self.weights, self.intercept - self.log_odds)


def project(x: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return `weights @ x.T + offset`, summed in float64 and rounded to float32 so that equal rows tie."""
    if x.shape[1:] != weights.shape[1:]:
        raise ValueError(f"The model has {weights.shape[1]} features, and the rows have shape {x.shape}.")
    scores = np.empty((len(weights), len(x)), np.float32)
    coefficients = np.column_stack([weights, offset])
    for rows in row_slices(len(x), x.shape[1] + len(weights)):
        with_ones = np.empty((len(x[rows]), x.shape[1] + 1))
        with_ones[:, :-1], with_ones[:, -1] = x[rows], 1
        scores[:, rows] = coefficients @ with_ones.T
    return scores
