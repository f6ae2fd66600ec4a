"""The map of any area, its plan and the backtest, as functions."""

import datetime
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapely.geometry.base import BaseGeometry

from embercube.cube.errors import InputError, nearest
from embercube.cube.names import slug
from embercube.pipeline import warn_of
from embercube.result import Result
from embercube.runs.estimator_key import require_classifier
from embercube.runs.freshness import fingerprint
from embercube.runs.job import Problem, new_job, new_runner, open_job, output_of
from embercube.runs.output import Out
from embercube.study.file import Study, StudyLike, load_study

if TYPE_CHECKING:
    import pandas as pd

    from embercube.maps.models import Model
    from embercube.maps.plan import Choices

AreaLike = Any
"""A polygon file, "west,south,east,north" or four such numbers, a GeoDataFrame, or a shape in degrees."""
LEARNERS = ("linear", "lightgbm")


@dataclass(frozen=True, eq=False, repr=False)
class AreaMap:
    """A finished map: its folder, the content of its `map.json`, and its table of zones, if any."""

    folder: str
    record: dict[str, Any]
    zones: "pd.DataFrame | None"
    problems: list[Problem]

    def __repr__(self) -> str:
        from embercube.maps.record import notes

        return "\n".join(
            [*notes(self.record), f"Map in {self.folder}", *(f"Failed: {p}" for p in self.problems)]
        )


def backtest(
    study: StudyLike,
    out: Out = None,
    *,
    area: AreaLike = None,
    descriptor: str | None = None,
    learner: Any = None,
    **options: Any,
) -> Result:
    """Test each year's map on that year's fires, beside two baselines, into `out/results/backtest*`.

    Without an `area`, the land around each region's fires is ranked. The other arguments are `map_area`'s.
    """
    from embercube.maps import backtest as step

    study = load_study(study)
    choices = _choices(study, descriptor, learner)
    named = None if area is None else _named_outline(area)
    with open_job(study, out, per_fire=False, **options) as job:
        tables = step.backtest(job, choices, named)
        fires = job.burns["name"][job.burns["studied"]].tolist()
        warn_of(job.problems)
        moved = job.records.set_aside(job.failed_slugs())
        return Result(str(job.output.root), fires, {}, job.problems, study.simulated, tables, moved)


def map_area(
    study: StudyLike,
    area: AreaLike,
    year: int,
    out: Out = None,
    *,
    train: str | Sequence[str] | None = None,
    model: "str | Path | Model | None" = None,
    descriptor: str | None = None,
    learner: Any = None,
    zones: AreaLike = None,
    name: str | None = None,
    backtest: bool = True,
    **options: Any,
) -> AreaMap:
    """Map an area for `year` from earlier fires and descriptors, into `out/maps/<name>/`.

    Parameters
    ----------
    area, zones
        The land to map, and polygons to sum the map over. Each is a file, a GeoDataFrame, a shape in degrees,
        or west, south, east, north.
    train
        The training fires' names, or "all" for every fire before `year`. By default the earlier ones nearby.
    model
        A saved model, or its file, to use instead of training one.
    descriptor
        One descriptor or combination to use. By default that of `[map]`, else all.
    learner
        "linear", "lightgbm" or a scikit-learn classifier. By default that of `[map]`.
    name
        Of the folder. By default the area file's name and the year.
    backtest
        Whether to test such maps on the area's fires, year by year.
    options
        Those of `run`.
    """
    from embercube.cube.io.vectors import read_areas
    from embercube.maps import area as step
    from embercube.maps.model_file import load_model
    from embercube.maps.models import Model
    from embercube.maps.plan import plan_area_map, plan_saved_model
    from embercube.maps.zones import sum_zones
    from embercube.steps.map_page import write_map_page

    study, year, (stem, outline) = load_study(study), _year(year), _named_outline(area)
    polygons = None if zones is None else read_areas(zones, label="zones")
    if polygons is not None and not polygons.intersects(outline.envelope).any():
        raise InputError("zones: no polygon overlaps the area. Check the file and its CRS.")
    if model is not None and (train or descriptor or learner is not None):
        raise InputError("A saved model is already trained. Leave out --train, --descriptor and --learner.")
    saved = model if model is None or isinstance(model, Model) else load_model(model)
    choices, folder = _choices(study, descriptor, learner, train), slug(name or f"{stem}-{year}")

    with open_job(study, out, per_fire=False, **options) as job:
        if saved is None:
            plan = plan_area_map(job, outline, year, choices, backtest)
        else:
            plan = plan_saved_model(job, outline, year, saved)
        if not name:
            step.require_same_area(job, folder, outline, plan)
        if saved is None:
            record = step.map_with_training(folder, outline, plan, choices, backtest)
        else:
            record = step.map_with_model(folder, outline, plan, saved)
        table = None if polygons is None else sum_zones(folder, plan, polygons)
        write_map_page(job, folder, plan.area)
        warn_of(job.problems)
        return AreaMap(str(job.output / f"maps/{folder}"), record, table, job.problems)


def plan_map(study: StudyLike, area: AreaLike, year: int | None = None, out: Out = None) -> dict[str, Any]:
    """Return what the map of an area and its backtest will download, by default for the current year."""
    from embercube.maps import plan
    from embercube.maps.download import downloads

    study, year = load_study(study), _year(datetime.date.today().year if year is None else year)
    output = output_of(study, out)
    job = new_job(study, output, new_runner(), per_fire=False)
    return downloads(
        plan.plan_area_map(job, _named_outline(area)[1], year, _choices(study, None, None), backtest=True)
    )


def _year(year: object) -> int:
    latest = datetime.date.today().year + 1
    if not (str(year).isdigit() and 1900 <= int(str(year)) <= latest):
        raise InputError(f"Give the year that the map is for, such as --year {latest - 1}; at most {latest}.")
    return int(str(year))


def _named_outline(area: AreaLike) -> tuple[str, BaseGeometry]:
    """Return an area's default name, and its outline in degrees."""
    from embercube.cube.io.vectors import read_outline

    outline = read_outline(area)
    is_file = isinstance(area, str | Path) and os.path.isfile(area)  # noqa: PTH113 (a long box is no error here)
    return Path(area).stem if is_file else f"area-{fingerprint(outline.wkb_hex)[:6]}", outline


def _choices(
    study: Study, descriptor: str | None, learner: Any, train: str | Sequence[str] | None = None
) -> "Choices":
    from embercube.maps.plan import Choices

    if isinstance(learner, str):
        if learner.lower() not in LEARNERS:
            raise InputError(f"learner: there is no {learner!r}. {nearest(learner, LEARNERS)}")
        learner = learner.lower()
    elif learner is not None:
        require_classifier(learner, "learner")
    return Choices.of(study, descriptor, learner, [train] if isinstance(train, str) else list(train or ()))
