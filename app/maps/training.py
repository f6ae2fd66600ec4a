"""Train a year's model: static descriptors on all fires, then yearly ones on the fires that have them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from embercube.analysis.regional import density
from embercube.analysis.regional.additive import Kind
from embercube.analysis.regional.density import DensityGrid, FireDensity
from embercube.analysis.regional.rows import comparable, row_weights
from embercube.analysis.regional.stage import RIDGE, StageFit
from embercube.analysis.stats.applicability import Applicability
from embercube.analysis.stats.seeds import stream
from embercube.cube.errors import InputError
from embercube.cube.maps.design import terms_of
from embercube.maps.models import Model, Stage
from embercube.maps.points import LAND, ROLES
from embercube.maps.sample import AreaSample

DENSITY = "past fires"
"""Stands for fire density among the descriptors."""
BURNED_ROWS, LEAST_ROWS_A_FIRE, BACKGROUND_ROWS = 4000, 8, 8000


@dataclass(frozen=True)
class Feature:
    name: str
    descriptor: str
    kind: Kind


@dataclass(frozen=True, eq=False)
class TrainedStage:
    """`yearly` names its yearly descriptors; the static stage has none."""

    yearly: Sequence[str]
    features: Sequence[Feature]
    fit: StageFit


def _first_rows(rows: pd.DataFrame, total: int) -> pd.DataFrame:
    """Keep an equal share of rows from each fire. They were drawn in random order."""
    return rows.groupby("fire").head(max(LEAST_ROWS_A_FIRE, total // max(rows["fire"].nunique(), 1)))


def standing_for(some: pd.DataFrame, every: pd.DataFrame) -> pd.DataFrame:
    """Let some of each fire's rows stand for the burnable hectares that `every` row of the fire does."""
    own = some.groupby("fire")["hectares"]
    each = every.groupby("fire")["hectares"].sum().combine_first(own.sum()) / own.size()
    return some.assign(hectares=each[some["fire"]].to_numpy())


class Training:
    """The stages of one year's model, fitted on the fires that may train it.

    Attributes
    ----------
    left_out
        Why some of the `yearly` descriptors that were offered have no stage.
    """

    def __init__(self, sample: AreaSample, year: int, learner: Any, yearly: Sequence[str]) -> None:
        self.sample, self.year, self.learner, self.seed = sample, year, learner, sample.plan.job.study.seed
        self.background = sample.plan.background(year)
        self.burnable = sample.burnable(year)
        self.terms = [t if self.background == "area" else replace(t, scales_m=()) for t in sample.terms]
        self.stages: list[TrainedStage] = []
        self.left_out: dict[str, str] = {}
        self.density: FireDensity | None = None
        self._other_years = np.full((len(sample.points), len(density.FEATURES)), np.nan, np.float32)

        rows = self._candidates()
        plain, windowed = self._static_rows(rows[~rows["windowed"]]), rows[rows["windowed"]]
        if self.background == "area" and len(plain):
            self._fit_density(pd.concat([plain, windowed]))
        if len(plain) and (features := self._static_features()):
            self._add_stage([], features, plain)
        for names in self._groups(yearly, windowed):
            self._add_yearly(names, windowed)
        if not self.stages:
            raise InputError(
                f"No fire before {year} has burnable pixels with values of the descriptors, beside land that "
                "has them too. Check the descriptors' coverage and years, and map.non_burnable."
            )

    @cached_property
    def _trains(self) -> np.ndarray:
        """By fire, whether it may train; the last entry stands for the area's land."""
        return np.array([*(fire.first_map <= self.year for fire in self.sample.plan.fires), True])

    def _candidates(self) -> pd.DataFrame:
        points, roles = self.burnable, ROLES[self.background]
        rows = points[points["role"].isin(roles) & self._trains[points["fire"]]]
        by_year = rows["year"] * rows["windowed"]
        stratum = by_year if self.background == "area" else rows["fire"]
        return rows.assign(burned=rows["role"] == roles[0], stratum=stratum)

    def _static_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        burned = rows[rows["burned"]]
        kept = standing_for(_first_rows(burned, BURNED_ROWS), burned)
        rows = comparable(pd.concat([kept, _first_rows(rows[~rows["burned"]], BACKGROUND_ROWS)]))
        if self.background == "area" and len(rows):
            # The background takes years as the fires have them, so that both lose the same to `by_year`.
            burned, weights = rows["burned"].to_numpy(), row_weights(rows, equal_fires=False)
            years, chances = rows["year"].to_numpy().copy(), weights[burned] / weights[burned].sum()
            years[~burned] = stream(self.seed, "map", "years").choice(
                years[burned], (~burned).sum(), p=chances
            )
            rows = rows.assign(year=years)
        return rows

    @cached_property
    def land(self) -> pd.DataFrame:
        """An even sample of the area's burnable land."""
        return self.burnable[(self.burnable["role"] == LAND) & ~self.burnable["windowed"]]

    @cached_property
    def past_burns(self) -> pd.DataFrame:
        """The pixels of the training fires in the area."""
        points = self.burnable
        return points[
            (points["role"] == ROLES["area"][0]) & ~points["windowed"] & self._trains[points["fire"]]
        ]

    @cached_property
    def density_grid(self) -> DensityGrid:
        return DensityGrid(self.sample.xy[self.land.index], np.sqrt(self.land["hectares"].iloc[0] * 1e4))

    def _fit_density(self, rows: pd.DataFrame) -> None:
        burns, xy = self.past_burns, self.sample.xy
        weights = 1 / burns.groupby("fire")["fire"].transform("size").to_numpy()
        self.density, self._other_years[rows.index] = self.density_grid.by_year(
            xy[burns.index], weights, burns["year"].to_numpy(), xy[rows.index], rows["year"].to_numpy()
        )

    def _static_features(self) -> list[Feature]:
        shape: Kind = "curve" if self.background == "area" else "line"
        features = [
            Feature(name, term.name, "share" if term.layer.encoding == "class" else shape)
            for term in self.terms
            for name in term.features
        ]
        return features + [Feature(name, DENSITY, "density") for name in density.FEATURES if self.density]

    def _groups(self, names: Sequence[str], rows: pd.DataFrame) -> list[list[str]]:
        """Group the descriptors that have the same years, those with most years first."""
        groups = defaultdict(list)
        for name in names:
            groups[frozenset(self.sample.has_yearly([name], rows)["year"])].append(name)
        return [groups[years] for years in sorted(groups, key=len, reverse=True)]

    def _add_yearly(self, names: list[str], rows: pd.DataFrame) -> None:
        rows = comparable(self.sample.has_yearly([*self.yearly, *names], rows))
        if rows.empty:
            reason = "no training fire has its values, which must be of the year before the fire."
            self.left_out |= dict.fromkeys(names, reason)
            return
        features = []
        for name in names:
            layer = self.sample.plan.descriptors.yearly[name].found.layer
            for band, values in zip(layer.bands, self.sample.yearly[name][rows.index].T, strict=True):
                if layer.encoding == "class":
                    features += [Feature(f"{name}_{band}={int(c)}", name, "share") for c in np.unique(values)]
                else:
                    features.append(Feature(f"{name}_{band}", name, "line"))
        self._add_stage(names, features, rows)

    def _add_stage(self, yearly: list[str], features: list[Feature], rows: pd.DataFrame) -> None:
        offset = np.zeros(len(rows), np.float32)
        for stage in self.stages:
            offset += stage.fit.out_of_fold(rows, self.design(stage.yearly, stage.features, rows, True))
        rows = rows.assign(weight=row_weights(rows, self.background != "area"), offset=offset)
        x, kinds = self.design(yearly, features, rows, True), [feature.kind for feature in features]
        ridge = RIDGE if self.background == "area" and not yearly else None
        self.stages.append(
            TrainedStage(yearly, features, StageFit(rows, x, kinds, self.learner, self.seed, ridge))
        )

    @property
    def yearly(self) -> list[str]:
        """The yearly descriptors that have a stage."""
        return [name for stage in self.stages for name in stage.yearly]

    @property
    def fire_numbers(self) -> list[int]:
        """The fires that some stage was fitted on."""
        return sorted({number for stage in self.stages for number in stage.fit.rows["fire"].tolist()} - {-1})

    def design(
        self,
        yearly: Sequence[str],
        features: Sequence[Feature],
        rows: pd.DataFrame,
        is_training: bool = False,
    ) -> np.ndarray:
        """Return a stage's features at some points. A training row's fire density leaves out its own year."""
        sample, index = self.sample, rows.index.to_numpy()
        if yearly:
            layers = {name: sample.plan.descriptors.yearly[name].found.layer for name in yearly}
            terms = terms_of([feature.name for feature in features], layers)
            return np.hstack([term.encode(sample.yearly[term.name][index]) for term in terms])
        x = sample.static_columns([f.name for f in features if f.kind != "density"], index)
        if self.density is None:
            return x
        return np.hstack([x, self._other_years[index] if is_training else self.density.at(sample.xy[index])])

    def scores(self, stages: Sequence[TrainedStage], rows: pd.DataFrame) -> np.ndarray:
        """Return the sum of some stages' scores at some points."""
        total = np.zeros(len(rows), np.float32)
        for stage in stages:
            total += stage.fit.scorer(with_folds=False).scores(
                self.design(stage.yearly, stage.features, rows)
            )[0]
        return total

    def model(self, facts: dict[str, Any]) -> Model:
        """Return the model with its folds' fits and its area of applicability."""
        plan, last = self.sample.plan, self.stages[-1].fit
        stages = [Stage([f.name for f in stage.features], stage.fit.scorer()) for stage in self.stages]
        parts = [self.design(stage.yearly, stage.features, last.rows, True) for stage in self.stages]
        importance = [stage.scorer.importance(x) for stage, x in zip(stages, parts, strict=True)]
        folds = last.folds if last.held_out.count else np.arange(len(last.rows)) % 2
        rng = stream(self.seed, "map", "applicability")
        applicability = Applicability.fit(np.hstack(parts), folds, np.concatenate(importance), rng)
        has_static = not self.stages[0].yearly
        used = plan.descriptors.static if has_static else {}
        used = used | {name: plan.descriptors.yearly[name] for name in self.yearly}
        return Model(
            layers={name: own.found.layer for name, own in used.items()},
            identities={name: own.found.identity for name, own in used.items()},
            static=self.terms if has_static else [],
            density=self.density,
            stages=stages,
            applicability=applicability,
            facts=facts | {"epsg": plan.area.window.epsg, "resolution_m": plan.area.window.pixel},
        )
