"""The weights and folds of training rows.

The rows are a table with `burned`, `fire` (-1 for the area's background), `year`, `hectares` (the land that a
burned row stands for), `stratum` (burned rows are compared with the background of their own), `cluster` (rows
that lie together) and `sector` (the fifth of the compass in which a row lies from its fire's middle).
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from embercube.analysis.regional.scores import percentiles

FOLDS = 5
SIZE_POWER = 0.25
HALF_LIFE_YEARS, HALF_LIFE_FIRES = 5, 100
"""A fire's weight halves every so many years, or over the years of so many latest fires if that is longer."""


def fire_weights(hectares: np.ndarray, years: np.ndarray) -> np.ndarray:
    """Favour large and recent fires. The weights add up to the effective number of fires."""
    age = years.max() - years
    half_life = max(HALF_LIFE_YEARS, np.sort(age)[:HALF_LIFE_FIRES][-1] + 1)
    weights = hectares**SIZE_POWER * 0.5 ** (age / half_life)
    return weights * weights.sum() / (weights**2).sum()


def row_weights(rows: pd.DataFrame, equal_fires: bool) -> np.ndarray:
    """Share each fire's weight among its rows, and give each stratum's background as much as its fires."""
    burned, weights = rows["burned"].to_numpy(), np.zeros(len(rows))
    _, first, fire, counts = np.unique(rows["fire"][burned], True, True, True)
    hectares = np.bincount(fire, rows["hectares"][burned])
    of_fire = 1 if equal_fires else fire_weights(hectares, rows["year"][burned].to_numpy()[first])
    weights[burned] = (of_fire / counts)[fire]
    stratum = np.unique(rows["stratum"], return_inverse=True)[1]
    weights[~burned] = (np.bincount(stratum, weights) / np.bincount(stratum, ~burned))[stratum[~burned]]
    return weights


def comparable(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the strata that have both burned rows and background."""
    return rows[rows.groupby("stratum")["burned"].transform("nunique") == 2]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Folds of whole years; with under three years, of whole fires; with under three fires, of sectors."""

    by: str
    keys: np.ndarray

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "HeldOut":
        burned = rows[rows["burned"]]
        by = next((column for column in ("year", "fire") if burned[column].nunique() >= 3), "sector")
        held_out = cls(by, np.unique(burned[by]))
        # Every fold's model needs background too.
        return held_out if len(set(held_out.folds(rows[~rows["burned"]]))) > 1 else cls(by, np.empty(0))

    @property
    def count(self) -> int:
        return min(FOLDS, len(self.keys)) if len(self.keys) > 1 else 0

    def folds(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the fold that holds each row out; 0 throughout if there are no folds."""
        folds = self.keys.searchsorted(rows[self.by])
        if self.by != "year":
            folds = np.where(rows["fire"] < 0, rows["cluster"], folds)
        return folds % max(self.count, 1)


def held_out_aucs(rows: pd.DataFrame, folds: np.ndarray, scores: np.ndarray) -> pd.Series:
    """Return by fire the AUC of its rows against the background of their own fold and stratum."""
    burned, ranks = rows["burned"].to_numpy(), np.full(len(rows), np.nan)
    for group in rows.groupby([folds, "stratum"]).indices.values():
        fire, land = group[burned[group]], group[~burned[group]]
        if len(land):
            ranks[fire] = percentiles(scores[land], scores[fire])
    return pd.Series(ranks[burned]).groupby(rows["fire"].to_numpy()[burned]).mean().dropna()
