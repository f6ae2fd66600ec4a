"""The steps of a study as functions. Each first brings the steps before it up to date."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embercube.cube.errors import InputError
from embercube.job import Job, log, new_runner, open_job
from embercube.output import Output
from embercube.recipe import find_recipes
from embercube.result import Result
from embercube.study import Study

if TYPE_CHECKING:
    import pandas as pd

StudyLike = str | Path | Mapping[str, Any] | Study
Out = str | Path | None
MAP_NEEDS = ("within", "transfer")
"""The experiments whose models draw the maps."""
CLUSTER_OPTIONS = ("workers", "memory", "scheduler", "progress", "dashboard", "runner")


def _build(job: Job, search: bool) -> None:
    from embercube.steps.build import build

    find_recipes(job, search=search)
    if not job.study.table_only:
        build(job)


def _sample(job: Job, search: bool = False) -> None:
    from embercube.steps.sample import sample

    _build(job, search)
    sample(job)


def _map(job: Job, search: bool = False, lightgbm: bool = False) -> "dict[str, pd.DataFrame]":
    from embercube.steps.evaluate import evaluate
    from embercube.steps.map_common import main_descriptor
    from embercube.steps.map_fires import map_fires

    main_descriptor(job.study)
    _sample(job, search)
    needed = () if job.study.table_only else MAP_NEEDS
    tables = evaluate(job, [*job.study.evaluate.experiments, *needed], lightgbm)
    return tables | {"maps": map_fires(job)}


def _report(job: Job, tables: "dict[str, pd.DataFrame]") -> Result:
    # The page is written here.
    return _result(job, tables)


def _result(job: Job, tables: "Mapping[str, pd.DataFrame] | None" = None) -> Result:
    return _warned(Result.of(job, tables or {}))


def _warned(result: Result) -> Result:
    for problem in result.problems:
        log.warning("Failed: %s", problem)
    return result


def build(study: StudyLike, out: Out = None, **options: Any) -> Result:
    """Build one cube per fire under `out/cubes`. Takes the options of `run`."""
    with open_job(study, out, **options) as job:
        _build(job, search=True)
        if job.study.table_only:
            _sample(job)
        return _result(job)


def sample(study: StudyLike, out: Out = None, **options: Any) -> Result:
    """Draw burned and control pixels into `out/pixels.parquet`. Takes the options of `run`."""
    with open_job(study, out, **options) as job:
        _sample(job)
        return _result(job)


def evaluate(
    study_or_table: "StudyLike | pd.DataFrame",
    features: Mapping[str, str | Sequence[str]] | None = None,
    *,
    out: Out = None,
    only: str | Sequence[str] | None = None,
    lightgbm: bool = False,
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
        The experiments to run. By default all the linear ones.
    options
        Those of `run`; for a table also those of `embercube.steps.evaluate_table.evaluate_table`.

    Returns
    -------
    Result
        A mapping from result name to DataFrame.
    """
    if features is None:
        from embercube.steps.evaluate import evaluate

        if not isinstance(study_or_table, str | Path | Mapping | Study) or is_table_file(study_or_table):
            raise InputError("Name the table's features: --features 'name=A*', or features={'name': ['A*']}.")
        with open_job(study_or_table, out, only=only, **options) as job:
            _sample(job)
            return _result(job, evaluate(job, lightgbm=lightgbm))

    from embercube.steps.evaluate_table import evaluate_table

    cluster = {name: options.pop(name) for name in CLUSTER_OPTIONS if name in options}
    with new_runner(None if out is None else Output.of(out), **cluster) as runner:
        options |= {"only": only, "lightgbm": lightgbm, "out": out}
        return _warned(evaluate_table(study_or_table, features, runner=runner, **options))


def is_table_file(path: object) -> bool:
    return isinstance(path, str | Path) and Path(path).suffix.lower() in (".csv", ".tsv", ".txt", ".parquet")


def run(
    study: StudyLike,
    out: Out = None,
    *,
    only: str | Sequence[str] | None = None,
    lightgbm: bool = False,
    **options: Any,
) -> Result:
    """Build, sample, evaluate, map and report. Work that is up to date is skipped.

    Parameters
    ----------
    study
        A study file, or a mapping with the same tables.
    out
        A folder or an `s3://` URL. By default the study's name in the current folder.
    only, lightgbm
        As for `evaluate`.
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
    with open_job(study, out, only=only, **options) as job:
        return _report(job, _map(job, search=True, lightgbm=lightgbm))


def map(study: StudyLike, out: Out = None, **options: Any) -> Result:
    """Score every pixel of each fire's cube into `out/maps`. Takes the options of `run`."""
    with open_job(study, out, only=MAP_NEEDS, **options) as job:
        if job.study.table_only:
            raise InputError(
                "A table-only study has no cubes to map. Name an area and a year to map instead."
            )
        return _result(job, _map(job))


def report(
    study: StudyLike, out: Out = None, *, only: str | Sequence[str] | None = None, **options: Any
) -> Result:
    """Write `out/report.html`. Takes the options of `run`, but does not search the services again."""
    with open_job(study, out, only=only, **options) as job:
        return _report(job, _map(job))
