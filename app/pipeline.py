"""The order of the steps. Each function here brings a job up to date as far as one of them."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from embercube.analysis.registry import split_names
from embercube.result import Result
from embercube.runs import outdated
from embercube.runs.job import Job, log
from embercube.runs.recipe import find_recipes
from embercube.steps.catalogue import write_catalogue

if TYPE_CHECKING:
    import pandas as pd

Tables = dict[str, "pd.DataFrame"]
MAP_NEEDS = ("within", "transfer")
"""The experiments whose models draw the maps."""
BACKTEST = "backtest"
"""An experiment to users, but a step of its own: it reads the sources and maps whole regions."""


def through_build(job: Job, search: bool = False) -> None:
    from embercube.steps.build import build

    find_recipes(job, search=search)
    maps_left = outdated.check(job)
    if not job.study.table_only:
        build(job)
    if maps_left:
        write_catalogue(job)


def through_sample(job: Job, search: bool = False) -> None:
    from embercube.steps.sample import sample

    through_build(job, search)
    sample(job)
    if job.output.stamped("results/backtest"):
        from embercube.maps.backtest import drop_stale

        drop_stale(job)


def through_evaluate(
    job: Job,
    only: str | Sequence[str] | None,
    lightgbm: bool = False,
    search: bool = False,
    also: Sequence[str] = (),
) -> Tables:
    """Run the experiments named, and `also` those. Return their tables and earlier ones that still hold."""
    from embercube.steps.evaluate import evaluate

    names = [] if only is None else split_names(only)
    others = [name for name in names if name != BACKTEST]
    if names and not others:
        experiments = list(also)
    else:
        settings = job.study.evaluate.with_options(only=None if only is None else others)
        experiments = [*settings.experiments, *also]
    through_sample(job, search)
    tables = evaluate(job, experiments, lightgbm) if experiments else {}
    if outdated.check(job):
        write_catalogue(job)
    if BACKTEST in names:
        from embercube.maps.backtest import backtest

        return tables | backtest(job)
    stamp = job.output.stamped("results/backtest") or {"files": ()}
    kept = [path for path in stamp["files"] if path.endswith(".parquet")]
    return tables | {PurePosixPath(path).stem: job.output.read_parquet(path) for path in kept}


def through_map(
    job: Job, only: str | Sequence[str] | None, lightgbm: bool = False, search: bool = False
) -> Tables:
    from embercube.steps.map_fires import map_fires
    from embercube.study.descriptors import main_descriptor

    main_descriptor(job.study)
    tables = through_evaluate(job, only, lightgbm, search, () if job.study.table_only else MAP_NEEDS)
    tables["maps"] = map_fires(job)
    write_catalogue(job)
    return tables


def result_of(job: Job, tables: "Mapping[str, pd.DataFrame] | None" = None) -> Result:
    return warned(Result.of(job, tables or {}))


def warned(result: Result) -> Result:
    for problem in result.problems:
        log.warning("Failed: %s", problem)
    return result
