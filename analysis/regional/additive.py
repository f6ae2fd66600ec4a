"""An additive logistic model with a ridge penalty and an offset."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import scipy

Kind = Literal["share", "curve", "line", "density"]
"""How a feature enters: a class's share, a piecewise-linear curve, a straight line, or fire density."""
KNOTS = (0.005, 0.25, 0.5, 0.75, 0.995)
"""The quantiles of the background between which a curve is straight. Beyond them it is flat."""
SHARE_SCALE = 0.15
"""All shares have one scale, so that the penalty holds a rare class back more than a common one."""
DENSITY_GAIN = 2.0


@dataclass(frozen=True, eq=False)
class Additive:
    """Fits of the form `weights @ (x - centre) + slopes @ ramps + intercept`, one along each first axis.

    A ramp is the feature numbered in `ramp_columns`, clipped to `low` and `high`, less `low`.
    """

    centre: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray
    ramp_columns: np.ndarray
    low: np.ndarray
    high: np.ndarray
    slopes: np.ndarray

    def scores(self, x: np.ndarray) -> np.ndarray:
        """Return (fits, rows)."""
        scores = (x - self.centre) @ self.weights.T
        if len(self.ramp_columns):
            scores += _ramps(x, self.ramp_columns, self.low, self.high) @ self.slopes.T
        return scores.T + self.intercept[:, None]

    def importance(self, x: np.ndarray) -> np.ndarray:
        """Return the standard deviation over some rows of each feature's term in the last fit."""
        terms = (x - self.centre) * self.weights[-1]
        ramps = _ramps(x, self.ramp_columns, self.low, self.high) * self.slopes[-1]
        for column, ramp in zip(self.ramp_columns, ramps.T, strict=True):
            terms[:, column] += ramp
        return terms.std(axis=0)


def _ramps(x: np.ndarray, columns: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    ramps = x.take(columns, axis=1)
    np.minimum(ramps, high, out=ramps)
    ramps -= low
    return np.maximum(ramps, 0, out=ramps)


class Basis:
    """The scaled columns that are fitted, with a last one of ones. Scales and knots are the background's."""

    def __init__(self, x: np.ndarray, background: np.ndarray, kinds: Sequence[Kind]) -> None:
        kind, land = np.array(kinds), x[background]
        self.lines = np.flatnonzero(kind != "curve")
        pieces = []
        for column in np.flatnonzero(kind == "curve"):
            knots = np.unique(np.quantile(land[:, column], KNOTS).astype(np.float32))
            pieces += [(column, low, high) for low, high in pairwise(knots)]
        columns, self.low, self.high = np.array(pieces, np.float32).reshape(-1, 3).T.copy()
        self.ramp_columns = columns.astype(int)
        self.feature = np.concatenate([self.lines, self.ramp_columns])
        """The feature behind each column but the last."""
        self.centre = land.mean(axis=0, dtype=float).astype(np.float32)
        lines = (x - self.centre)[:, self.lines]
        table = np.hstack([lines, _ramps(x, self.ramp_columns, self.low, self.high)])
        self.mean = table[background].mean(axis=0)
        spread, kind = table[background].std(axis=0), kind[self.feature]
        self.scale = np.select(
            [kind == "share", kind == "density"],
            [SHARE_SCALE, np.maximum(spread, 0.1) / DENSITY_GAIN],
            np.maximum(spread, table.std(axis=0) / 2),
        ).astype(np.float32)
        self.scale[np.ptp(table, axis=0) == 0] = np.inf
        self.table = np.hstack([(table - self.mean) / self.scale, np.ones((len(x), 1), np.float32)])

    def model(self, betas: np.ndarray) -> Additive:
        """Return fits of the table, as (fits, columns), as functions of the features themselves."""
        raw = (betas[:, :-1] / self.scale).astype(np.float32)
        weights = np.zeros((len(betas), len(self.centre)), np.float32)
        weights[:, self.lines] = raw[:, : len(self.lines)]
        intercept = (betas[:, -1] - raw @ self.mean).astype(np.float32)
        slopes = raw[:, len(self.lines) :]
        return Additive(self.centre, weights, intercept, self.ramp_columns, self.low, self.high, slopes)


def fit_ridge(
    table: np.ndarray,
    burned: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    ridge: float,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Minimise the weighted log loss plus `ridge` / 2 × |beta|², but for the last column's coefficient.

    This is Newton's method with step halving. The Hessian is kept while it serves, as it is most of the cost.
    """
    beta = np.zeros(table.shape[1], np.float32) if start is None else start
    penalty = np.append(np.full(len(beta) - 1, ridge), 1e-9)
    weight, sign = weight.astype(np.float32), np.where(burned, np.float32(-1), np.float32(1))

    def evaluate(beta: np.ndarray) -> tuple[np.ndarray, float]:
        scores = table @ beta + offset
        return scores, (weight * np.logaddexp(0, sign * scores)).sum(dtype=float) + penalty @ beta**2 / 2

    (scores, loss), inverse, last_gain = evaluate(beta), None, np.inf
    for _ in range(100):
        chance = scipy.special.expit(scores)
        if inverse is None:
            root = table * np.sqrt(weight * chance * (1 - chance))[:, None]
            inverse = np.linalg.inv(root.T @ root + np.diag(penalty))
        gradient = (weight * (burned - chance)) @ table - penalty * beta
        step = (inverse @ gradient).astype(np.float32)
        gain = gradient @ step
        if gain < 1e-7 * weight.sum():
            return beta + step
        for _ in range(20):
            scores, new_loss = evaluate(beta + step)
            if new_loss <= loss * (1 + 1e-6):
                break
            step /= 2
        if gain > last_gain / 4:
            inverse = None
        beta, loss, last_gain = beta + step, new_loss, gain
    return beta
