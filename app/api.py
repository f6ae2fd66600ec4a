"""The steps of a study as functions. Each first brings the steps before it up to date."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embercube.job import Job, log, open_job
from embercube.recipe import find_recipes
from embercube.result import Result
from embercube.study import Study

if TYPE_CHECKING:
    import pandas as pd

StudyLike = str | Path | Mapping[str, Any] | Study
Out = str | Path | None


def _build(job: Job, search: bool) -> None:
    from embercube.steps.build import build

    find_recipes(job, search=search)
    if not job.study.table_only:
        build(job)


def _sample(job: Job, search: bool = False) -> None:
    from embercube.steps.sample import sample

    _build(job, search)
    sample(job)


def _result(job: Job, tables: "Mapping[str, pd.DataFrame] | None" = None) -> Result:
    for problem in job.problems:
        log.warning("Failed: %s", problem)
    return Result.of(job, tables or {})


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
