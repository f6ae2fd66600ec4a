"""Plan all that an area's map or backtest reads, from metadata alone."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd
from shapely.geometry.base import BaseGeometry

from embercube.analysis.models.lightgbm_check import require_lightgbm
from embercube.cluster.runner import Runner
from embercube.cube.area import Area
from embercube.cube.maps.clusters import window_budget
from embercube.cube.maps.features import SCALES_M
from embercube.cube.maps.surroundings import reach
from embercube.cube.sources import any_grid
from embercube.maps.descriptors import Descriptors, find_descriptors, why_unusable
from embercube.maps.fires import PastFire, background_of, past_fires, require_training
from embercube.maps.inputs import StaticInput, YearlyInput, find_static, find_yearly
from embercube.maps.models import Model
from embercube.maps.points import LAND, RANKED, PointSampler
from embercube.runs.estimator_key import estimator_key
from embercube.runs.freshness import fingerprint, key_of
from embercube.runs.job import Job
from embercube.study.descriptors import main_descriptor, parts_of
from embercube.study.file import Study

SEARCHES_AT_ONCE = 8
SMALL_JOB = 30_000_000
"""Up to so many pixels, counting those of a wide layer several times, a cluster is slower than threads."""


@dataclass(frozen=True)
class Choices:
    """What the user asked of the model. Without a `descriptor`, it takes all that it can use."""

    descriptor: str | None
    learner: Any
    train: Sequence[str] = ()

    @classmethod
    def of(cls, study: Study, descriptor: str | None, learner: Any, train: Sequence[str] = ()) -> "Choices":
        asked = main_descriptor(study, descriptor) if descriptor or study.map.descriptor else None
        learner = study.map.learner if learner is None else learner
        if learner == "lightgbm":
            require_lightgbm()
        return cls(asked, learner, train)

    def names(self, study: Study) -> list[str]:
        return parts_of(study)[self.descriptor] if self.descriptor else list(study.descriptors)

    @property
    def learner_name(self) -> str:
        return self.learner if isinstance(self.learner, str) else type(self.learner).__name__

    @cached_property
    def learner_key(self) -> str:
        return self.learner if isinstance(self.learner, str) else estimator_key(self.learner)


@dataclass(frozen=True, eq=False)
class AreaPlan:
    """An area's inputs.

    Attributes
    ----------
    year
        The map's; for a backtest alone, the one after its last.
    tested
        The years that the backtest scores.
    static
        By grid and name. `rim` pixels around the area are stored for its surroundings.
    """

    job: Job
    area: Area
    year: int
    descriptors: Descriptors
    static: dict[int | str, dict[str, StaticInput]]
    rim: int
    fires: Sequence[PastFire] = ()
    tested: Sequence[int] = ()
    points: pd.DataFrame = field(default_factory=pd.DataFrame)
    yearly: Sequence[YearlyInput] = ()

    def background(self, year: int) -> str:
        return background_of(self.fires, year, self.job.study.map.background)

    @property
    def training_fires(self) -> list[PastFire]:
        """Those that may train the map. Against the area's land, only fires in the area do."""
        anywhere = self.background(self.year) != "area"
        return [f for f in self.fires if f.first_map <= self.year and (anywhere or f.inside is not None)]

    @property
    def static_inputs(self) -> list[StaticInput]:
        return [own for of_grid in self.static.values() for own in of_grid.values()]

    @property
    def input_keys(self) -> list[str]:
        return sorted({own.key for own in self.static_inputs} | {own.key for own in self.yearly})

    @property
    def local_files(self) -> set[str]:
        descriptors = [own.descriptor for own in self.static_inputs] + [own.descriptor for own in self.yearly]
        descriptors += self.descriptors.yearly.values()
        return {path for own in descriptors for item in own.found.inputs for path in item.paths}

    @cached_property
    def area_key(self) -> str:
        return fingerprint(self.area.window, self.area.outline.wkb_hex)

    @cached_property
    def runner(self) -> Runner:
        """Runs the work on tiles."""
        bands = sum(len(own.found.layer.bands) for own in self.descriptors.yearly.values())
        pixels = sum(tile.size for own in self.static_inputs[:1] for tile in own.stored.tiles.values())
        pixels = max(pixels, sum(tile.size for tile in self.area.tiles))
        sizes = [own.found.pixel_m for own in (self.descriptors.stored | self.descriptors.yearly).values()]
        finer = (self.area.window.pixel / min([self.area.window.pixel, *filter(None, sizes)])) ** 2
        is_small = pixels * finer * (1 + bands / 16) <= SMALL_JOB
        return self.job.runner.without_cluster() if is_small else self.job.runner

    def model_key(self, year: int, choices: Choices) -> str:
        """Return the key of all that shapes a year's model, and its scores on that year's fires."""
        fires = [f for f in self.fires if f.date.year <= year or f.first_map <= year]
        last = max((fire.date.year for fire in fires), default=0)
        drawn = self.points["fire"].between(0, len(fires) - 1)
        return key_of(
            "area model",
            self.job.study,
            area=self.area_key,
            year=year,
            descriptors=[
                list(self.descriptors.static),
                list(self.descriptors.yearly),
                self.descriptors.masks,
            ],
            values=[own.key for own in self.static_inputs]
            + [own.key for own in self.yearly if own.year <= last],
            fires=[(fire.digest, min(fire.first_map, year + 1)) for fire in fires],
            points=int(pd.util.hash_pandas_object(self.points.loc[drawn, ["row", "column"]], False).sum()),
            learner=choices.learner_key,
        )


def place(
    study: Study, outline: BaseGeometry, year: int, names: Sequence[str], pixel: float | None = None
) -> Area:
    """Place an outline in degrees on the grid of the study's `[map]`, else of its finest descriptor."""
    sources = [study.descriptors[name] for name in names if not why_unusable(study.descriptors[name], year)]
    return any_grid.area_for(sources, outline, year - 1, study.map.resolution_m or pixel, study.map.crs)


def _rim(area: Area, has_surroundings: bool) -> int:
    return max(reach(scale, area.window.pixel) for scale in SCALES_M) if has_surroundings else 0


def plan_saved_model(job: Job, outline: BaseGeometry, year: int, model: Model) -> AreaPlan:
    """Plan the map of a saved model."""
    model.require_names(job.study.descriptors)
    area = place(job.study, outline, year, list(model.layers), model.facts.get("resolution_m", 10))
    found = find_descriptors(job.study, area, model.layers, [year], required=True)
    every, stored = found.static | found.yearly, {term.name for term in model.static}
    model.require({name: own.found for name, own in every.items()})
    found.static = {name: own for name, own in every.items() if name in stored}
    found.yearly = {name: own for name, own in every.items() if name not in stored}
    rim = _rim(area, any(term.scales_m for term in model.static))
    return AreaPlan(
        job, area, year, found, find_static(job, area, year, found.stored.values(), rim, None), rim
    )


def plan_area_map(job: Job, outline: BaseGeometry, year: int, choices: Choices, backtest: bool) -> AreaPlan:
    """Plan a map, which no fire or value of `year` or later enters unless it is a named fire."""
    names = choices.names(job.study)
    area = place(job.study, outline, year, names)
    fires = past_fires(job, area, year, choices.train)
    require_training(job, area, year, fires, bool(choices.train))
    found = find_descriptors(job.study, area, names, [year], required=bool(choices.descriptor))
    return _with_samples(job, area, year, found, fires, backtest, [year])


def plan_backtest(job: Job, outline: BaseGeometry, last: int, choices: Choices) -> AreaPlan:
    """Plan the backtest of an area's fires up to the year `last`."""
    names = choices.names(job.study)
    area = place(job.study, outline, last, names)
    fires = past_fires(job, area, last + 1)
    years = sorted({last, *(fire.date.year for fire in fires)}, reverse=True)
    found = find_descriptors(job.study, area, names, years, required=bool(choices.descriptor))
    return _with_samples(job, area, last, found, fires, True, [])


def _with_samples(
    job: Job,
    area: Area,
    year: int,
    found: Descriptors,
    fires: list[PastFire],
    backtest: bool,
    mapped: list[int],
) -> AreaPlan:
    """Draw the points that the `mapped` years' models and the backtest's need, and find their values."""
    newest = max((own.as_of for own in (found.static | found.yearly).values()), default=0)
    burned = {
        fire.date.year for fire in fires if fire.inside is not None and fire.date.year < year + (not mapped)
    }
    first = min((fire.first_map for fire in fires), default=0)
    tested = sorted(own for own in burned if backtest and own > newest and own >= first)
    plan = AreaPlan(job, area, year, found, {}, 0, fires, tested)
    backgrounds = {own: plan.background(own) for own in (*tested, *mapped)}
    probed = max((own for own, kind in backgrounds.items() if kind == "surroundings"), default=0)
    years = {"surroundings": sorted({fire.date.year for fire in fires if fire.first_map <= probed})}
    if tested or "area" in backgrounds.values():
        years["area"] = sorted({fire.date.year for fire in fires if fire.inside is not None})

    sampler = PointSampler(job, area, fires)
    windowed, yearly = _in_windows(plan, sampler, years)
    tables = [*windowed, sampler.land(), *(sampler.of_fires(kind, own) for kind, own in years.items())]
    tables += [sampler.ever_burned(), sampler.land(RANKED)] if tested else []
    points = pd.concat(tables, ignore_index=True)
    if tested:
        land = points[points["role"] == LAND]
        points["first_fire"] = pd.Series(sampler.first_fire(land), land.index)
    rim = _rim(area, "area" in backgrounds.values() and bool(found.static))
    static = find_static(job, area, year, found.stored.values(), rim, points)
    return replace(plan, static=static, rim=rim, points=points, yearly=yearly)


def _in_windows(
    plan: AreaPlan, sampler: PointSampler, years: dict[str, list[int]]
) -> tuple[list[pd.DataFrame], list[YearlyInput]]:
    """Return the points at which yearly descriptors are read, which are to come first, and those reads."""
    descriptors, grid = list(plan.descriptors.yearly.values()), plan.area.window
    if not descriptors:
        return [], []
    budget = window_budget([(d.source, d.found) for d in descriptors], plan.area.outline.area, grid.pixel)
    # While the archive is short, a year's windows also serve the fires' surroundings.
    tables = [
        sampler.in_windows(kind, year, budget, 0.5 if plan.background(year + 1) == "surroundings" else 1)
        for kind, own in years.items()
        for year in own
    ]
    tables = [table for table in tables if len(table)]
    with ThreadPoolExecutor(SEARCHES_AT_ONCE) as pool:
        found = list(pool.map(lambda own: find_yearly(plan.job, descriptors, own, grid, budget.side), tables))
    kept: list[pd.DataFrame] = []
    inputs: list[YearlyInput] = []
    for table, reads in zip(tables, found, strict=True):
        if reads:
            inputs += [replace(read, points=read.points + sum(map(len, kept))) for read in reads]
            kept.append(table)
    return kept, inputs
