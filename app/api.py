"""The steps of a study as functions. Each first brings the steps before it up to date."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from embercube.cube.errors import InputError
from embercube.pipeline import (
    MAP_NEEDS,
    conclude,
    through_build,
    through_evaluate,
    through_map,
    through_sample,
    warned,
)
from embercube.result import Result
from embercube.runs.job import Job, new_runner, open_job
from embercube.runs.output import Out, Output
from embercube.study.file import Study, StudyLike

if TYPE_CHECKING:
    import pandas as pd

CLUSTER_OPTIONS = ("workers", "memory", "scheduler", "progress", "dashboard", "runner")


def _report(job: Job, tables: "dict[str, pd.DataFrame]") -> Result:
    from embercube.steps.report import write_report

    write_report(job, tables)
    return conclude(job, tables)


def build(study: StudyLike, out: Out = None, **options: Any) -> Result:
    """Build one cube per fire under `out/cubes`. Takes the options of `run`."""
    with open_job(study, out, **options) as job:
        (through_sample if job.study.table_only else through_build)(job, search=True)
        return conclude(job)


def sample(study: StudyLike, out: Out = None, **options: Any) -> Result:
    """Draw burned and control pixels into `out/pixels.parquet`. Takes the options of `run`."""
    with open_job(study, out, **options) as job:
        through_sample(job)
        return conclude(job)


def evaluate(
    study_or_table: "StudyLike | pd.DataFrame",
    features: Mapping[str, str | Sequence[str]] | None = None,
    *,
    out: Out = None,
    only: str | Sequence[str] | None = None,
    lightgbm: bool = False,
    estimator: Any = None,
    **options: Any,
) -> Result:
    """Run the experiments on a study or, given `features`, on a labelled table.

    Parameters
    ----------
    study_or_table
        A study, or a DataFrame, Parquet file or CSV file with `fire, lon, lat, burned`.
    features
        For a table: each descriptor's column names or glob patterns.
    only
        The experiments to run. By default all the linear ones; `backtest` runs only when named.
    estimator
        A scikit-learn classifier to use in place of the probe.
    options
        Those of `run`; for a table also those of `embercube.steps.evaluate_table.evaluate_table`.

    Returns
    -------
    Result
        A mapping from result name to DataFrame.
    """
    if features is None:
        if not isinstance(study_or_table, str | Path | Mapping | Study) or is_table_file(study_or_table):
            raise InputError("Name the table's features: --features 'name=A*', or features={'name': ['A*']}.")
        with open_job(study_or_table, out, **options) as job:
            return conclude(job, through_evaluate(job, only, lightgbm, estimator=estimator))

    from embercube.steps.evaluate_table import evaluate_table

    cluster = {name: options.pop(name) for name in CLUSTER_OPTIONS if name in options}
    with new_runner(None if out is None else Output.of(out), **cluster) as runner:
        options |= {"only": only, "lightgbm": lightgbm, "out": out, "estimator": estimator}
        return warned(evaluate_table(study_or_table, features, runner=runner, **options))


TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xls", ".ods")


def is_table_file(path: object) -> bool:
    return isinstance(path, str | Path) and Path(path).suffix.lower() in TABLE_SUFFIXES


def run(
    study: StudyLike,
    out: Out = None,
    *,
    only: str | Sequence[str] | None = None,
    lightgbm: bool = False,
    estimator: Any = None,
    **options: Any,
) -> Result:
    """Build, sample, evaluate, map and report. Work that is up to date is skipped.

    Parameters
    ----------
    study
        A study file, or a mapping with the same tables.
    out
        A folder or an `s3://` URL. By default the study's name in the current folder.
    only, lightgbm, estimator
        As for `evaluate`. With an estimator, the fires get no maps of scores.
    options
        `table_only` keeps the sample and stores no cubes. `workers` and `memory` (per worker) size the
        embedded cluster; `scheduler` names another; by default the active Dask client is used, if there is
        one. `progress=False` hides the bars and `dashboard=True` serves Dask's dashboard.

    Returns
    -------
    Result
        A mapping from result name to DataFrame. A fire that fails is logged and listed in `problems`; if
        all do, the error is raised.
    """
    with open_job(study, out, **options) as job:
        return _report(job, through_map(job, only, lightgbm, search=True, estimator=estimator))


def map(
    study: StudyLike, out: Out = None, *, area: Any = None, year: int | None = None, **options: Any
) -> Any:
    """Score every pixel of each fire's cube into `out/maps`; with `area` and `year`, call `map_area`."""
    if area is not None:
        from embercube.mapping import map_area

        return map_area(study, area, cast(int, year), out, **options)
    if year is not None:
        raise InputError("year is for the map of an area. Add `area`, or leave it out to map each fire.")
    with open_job(study, out, **options) as job:
        if job.study.table_only:
            raise InputError(
                "A table-only study has no cubes to map. Name an area and a year to map instead."
            )
        return conclude(job, through_map(job, MAP_NEEDS))


def report(
    study: StudyLike,
    out: Out = None,
    *,
    only: str | Sequence[str] | None = None,
    estimator: Any = None,
    **options: Any,
) -> Result:
    """Write `out/report.html`. Takes the options of `run`, but does not search the services again."""
    with open_job(study, out, **options) as job:
        return _report(job, through_map(job, only, estimator=estimator))
