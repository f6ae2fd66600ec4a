"""The model that draws an area's map."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from embercube.analysis.regional.density import FireDensity
from embercube.analysis.regional.learners import Classifiers
from embercube.analysis.regional.stage import Scorer
from embercube.analysis.stats.applicability import Applicability
from embercube.cube.errors import InputError
from embercube.cube.maps.design import Term, terms_of
from embercube.cube.maps.features import StaticTerm
from embercube.cube.sources.base import Found
from embercube.zarr_store.layer import Layer

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Stage:
    """Some features, and the fits on them: one for each fold, then one on all rows."""

    features: list[str]
    scorer: Scorer


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A score that is the sum of its stages' scores.

    Attributes
    ----------
    layers, identities
        By descriptor: its bands, and its product and version.
    static, density
        If there is either, the first stage has their features. The others are of yearly descriptors.
    facts
        `descriptor`, `learner`, `background`, training `fires`, `validation` scores, `credits`, `simulated`,
        the grid's `epsg` and `resolution_m`, and the rows of the drivers' and the backtest's tables.
    """

    layers: dict[str, Layer]
    identities: dict[str, str]
    static: Sequence[StaticTerm]
    density: FireDensity | None
    stages: list[Stage]
    applicability: Applicability
    facts: dict[str, Any]

    def __repr__(self) -> str:
        return "Model({learner}, {descriptor}, {} fires)".format(len(self.facts["fires"]), **self.facts)

    @property
    def features(self) -> list[str]:
        return [name for stage in self.stages for name in stage.features]

    @cached_property
    def yearly_terms(self) -> list[list[Term]]:
        """For each stage, its yearly descriptors' runs of features; none for the static stage."""
        first = bool(self.static or self.density)
        return [[]] * first + [terms_of(stage.features, self.layers) for stage in self.stages[first:]]

    @property
    def can_be_saved(self) -> bool:
        """A scikit-learn classifier could be saved only as a pickle, which runs code when it is opened."""
        return not any(isinstance(stage.scorer, Classifiers) for stage in self.stages)

    def require_names(self, names: Collection[str]) -> None:
        for name in (name for name in self.layers if name not in names):
            raise InputError(
                f"The model needs the descriptor {name!r} ({self.identities[name]}). Add it under that name."
            )

    def require(self, found: Mapping[str, Found]) -> None:
        """Refuse descriptors that are not those of the training pixels."""
        for name, layer in self.layers.items():
            was, now, other = self.identities[name], found[name].identity, found[name].layer
            forms = [(own.bands, own.encoding, own.nodata) for own in (layer, other)]
            if was != now or forms[0] != forms[1]:
                here = repr(now) if was != now else f"made of {', '.join(other.bands[:20])}"
                raise InputError(
                    f"descriptors.{name}: the model was trained on {was!r} with {len(layer.bands)} bands, "
                    f"but here it is {here}. The values differ in meaning. Use the same product, version and "
                    "bands, or train again."
                )

    def score(self, table: "pd.DataFrame") -> np.ndarray:
        """Score rows that have the columns of `pixels.parquet`, and any surroundings of the model."""
        total = np.zeros(len(table))
        for stage in self.stages:
            x = np.column_stack([_column(table, name) for name in stage.features])
            valid = np.isfinite(x).all(axis=1)
            total[~valid] = np.nan
            total[valid] += stage.scorer.scores(x[valid])[-1]
        return total


def _column(table: "pd.DataFrame", feature: str) -> np.ndarray:
    if feature in table:
        return table[feature].to_numpy(np.float32)
    column, _, code = feature.rpartition("=")
    if re.search(r"@\d+m$", feature):
        raise InputError(
            f"The table has no column {feature!r}. This model also takes each pixel's surroundings, so read "
            'its scores from the map, or train with background = "surroundings" under [map].'
        )
    if column not in table:
        raise InputError(f"The table has no column {column or feature!r}, which the model needs.")
    values = table[column].to_numpy(np.float32)
    return np.where(np.isnan(values), values, values == int(code))
