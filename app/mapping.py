"""The map of any area, and the backtest, as functions."""

import datetime
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import shapely

from embercube.cube.errors import InputError, nearest
from embercube.cube.maps.land import Land
from embercube.cube.names import slug
from embercube.maps.inputs import find_inputs, training_fires
from embercube.pipeline import conclude, through_evaluate, through_sample
from embercube.result import Result
from embercube.runs.freshness import fingerprint
from embercube.runs.job import Problem, log, open_job
from embercube.runs.output import Out
from embercube.study.descriptors import main_descriptor, parts_of
from embercube.study.file import StudyLike, load_study

if TYPE_CHECKING:
    import geopandas as gpd
    import pandas as pd

    from embercube.maps.models import Model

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
            [f"Map in {self.folder}", *notes(self.record), *(f"Failed: {p}" for p in self.problems)]
        )


def backtest(
    study: StudyLike,
    out: Out = None,
    *,
    descriptor: str | None = None,
    learner: str | None = None,
    **options: Any,
) -> Result:
    """Test maps made from each region's earlier fires on its later ones, into `out/results/backtest*`."""
    from embercube.maps.backtest import backtest

    study = load_study(study)
    descriptor, learner = main_descriptor(study, descriptor), _learner(learner or study.map.learner)
    with open_job(study, out, **options) as job:
        through_sample(job)
        return conclude(job, backtest(job, descriptor, learner))


def map_area(
    study: StudyLike,
    area: AreaLike,
    year: int,
    out: Out = None,
    *,
    train: str | Sequence[str] | None = None,
    model: "str | Path | Model | None" = None,
    descriptor: str | None = None,
    learner: str | None = None,
    zones: AreaLike = None,
    name: str | None = None,
    backtest: bool = True,
    **options: Any,
) -> AreaMap:
    """Map an area for `year` from the descriptors of the year before, into `out/maps/<name>/`.

    Parameters
    ----------
    area, zones
        The land to map, and polygons to sum the map over. Each is a file, a GeoDataFrame, a shape in degrees,
        or west, south, east, north.
    train
        The training fires' names, or "all" for every fire before `year`. By default the earlier ones nearby.
    model
        A saved model, or its file, to use instead of training one.
    descriptor, learner
        Override those of the study's `[map]`.
    name
        Of the folder. By default the area file's name and the year.
    backtest
        Whether to test such maps on the region's later fires, which reads the region once for each year.
    options
        Those of `run`.
    """
    from embercube.cube.io.vectors import read_areas
    from embercube.maps import area as step
    from embercube.maps.models import Model, load_model
    from embercube.maps.plan import saved_order, training_order

    study, latest = load_study(study), datetime.date.today().year + 1
    if year is None or not (str(year).isdigit() and 1900 <= int(year) <= latest):
        raise InputError(f"Give the year that the map is for, such as --year {latest - 1}; at most {latest}.")
    year, land = int(year), _land(read_areas(area))
    polygons = None if zones is None else read_areas(zones, label="zones")
    if polygons is not None and not polygons.intersects(land.window.footprint()).any():
        raise InputError("zones: no polygon overlaps the area. Check the file and its CRS.")
    if model is None:
        descriptor, learner = main_descriptor(study, descriptor), _learner(learner or study.map.learner)
        names = parts_of(study)[descriptor]
    elif train or descriptor or learner:
        raise InputError("A saved model is already trained. Leave out --train, --descriptor and --learner.")
    else:
        model = model if isinstance(model, Model) else load_model(model)
        names = [own for own in model.layers if own in study.descriptors]
    is_file = isinstance(area, str | Path) and os.path.isfile(area)  # noqa: PTH113 (a long box is no error here)
    is_named = bool(name)
    name = slug(
        name or f"{Path(area).stem if is_file else f'area-{fingerprint(land.outline.wkb_hex)[:6]}'}-{year}"
    )

    with open_job(study, out, **options) as job:
        if not is_named:
            step.require_same_area(job, name, land)
        named = [train] if isinstance(train, str) else train
        fires = training_fires(job, land, year, named) if model is None else []
        inputs = find_inputs(job, land, year, names)
        if isinstance(model, Model):
            order = saved_order(job, name, year, inputs, model)
        else:
            through_sample(job)
            order = training_order(
                job,
                name,
                year,
                inputs,
                fires,
                str(descriptor),
                str(learner),
                backtest,
                lambda: through_evaluate(job, ["adaptation"])["adaptation"],
            )
        record = step.map_area(job, order)
        table = None if polygons is None else step.sum_zones(job, order, polygons)
        for problem in job.problems:
            log.warning("Failed: %s", problem)
        return AreaMap(str(job.output / order.folder), record, table, job.problems)


def _learner(name: str) -> str:
    if name.lower() not in LEARNERS:
        raise InputError(f"learner: there is no {name!r}. {nearest(name, LEARNERS)}")
    return name.lower()


def _land(frame: "gpd.GeoDataFrame") -> Land:
    return Land.of_lonlat(shapely.union_all(frame.geometry.make_valid().to_numpy()))
