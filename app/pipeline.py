"""The order of the steps. Each function here brings a job up to date as far as one of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from embercube.analysis.models.lightgbm_check import require_lightgbm
from embercube.analysis.registry import split_names
from embercube.cube.errors import InputError
from embercube.cube.reasons import by_reason, too_small_note
from embercube.result import Result
from embercube.runs.estimator_key import require_classifier
from embercube.runs.job import Job, Problem, log
from embercube.runs.small_jobs import FEW_ROWS, are_quick, have_few_values
from embercube.steps.build import build
from embercube.steps.catalogue import write_catalogue
from embercube.steps.inputs import find_recipes
from embercube.steps.sample import expect_samples, sample
from embercube.steps.unchecked import keep_unchecked

if TYPE_CHECKING:
    import pandas as pd

Tables = dict[str, "pd.DataFrame"]
MAP_NEEDS = ("within", "transfer")
"""The experiments whose models draw the maps."""
BACKTEST = "backtest"
"""An experiment to users, but a step of its own: it reads the sources and maps whole regions."""


def through_build(job: Job, search: bool = False) -> None:
    find_recipes(job, search=search)
    build(job)
    keep_unchecked(job)
    expect_samples(job)


def through_sample(job: Job, search: bool = False) -> None:
    through_build(job, search)
    sample(job)
    if job.study.table_only and keep_unchecked(job):
        expect_samples(job)
        sample(job)


def through_evaluate(
    job: Job,
    only: str | Sequence[str] | None,
    lightgbm: bool = False,
    search: bool = False,
    also: Sequence[str] = (),
    estimator: Any = None,
) -> Tables:
    """Run the experiments named, and `also` those. Return their tables and earlier ones that still hold."""
    from embercube.steps.evaluate import evaluate
    from embercube.study.descriptors import check_reference

    check_reference(job.study)
    names = [] if only is None else split_names(only)
    if estimator is not None:
        require_classifier(estimator)
        if BACKTEST in names:
            raise InputError(
                "estimator replaces the experiments' probe, not the backtest's model. Run them apart."
            )
    others = [name for name in names if name != BACKTEST]
    if names and not others:
        experiments = list(also)
    else:
        settings = job.study.evaluate.with_options(only=None if only is None else others)
        experiments = [*settings.experiments, *also]
    boosts_maps = BACKTEST in names and job.study.map.learner == "lightgbm"
    if boosts_maps or (experiments and (lightgbm or job.study.evaluate.lightgbm)):
        require_lightgbm()
    through_sample(job, search)
    rows = sum(own.facts["burned"] + own.facts["controls"] for own in job.samples.values())
    is_small = rows <= FEW_ROWS and have_few_values(job.recipes.values()) and BACKTEST not in names
    if is_small and are_quick(experiments, lightgbm or job.study.evaluate.lightgbm, estimator):
        job.runner = job.runner.without_cluster()
    tables = evaluate(job, experiments, lightgbm, estimator) if experiments else {}
    if is_small:  # The maps and the report use a cluster only if the experiments have started one.
        job.runner = job.runner.without_cluster()
    if BACKTEST in names:
        from embercube.maps.backtest import backtest
        from embercube.maps.plan import Choices

        return tables | backtest(job, Choices.of(job.study, None, None))
    if (record := job.records.current().get(f"results/{BACKTEST}")) is not None:
        return tables | job.output.read_results(record.facts["tables"])
    return tables


def through_map(
    job: Job,
    only: str | Sequence[str] | None,
    lightgbm: bool = False,
    search: bool = False,
    estimator: Any = None,
) -> Tables:
    """Only the probe's models draw maps, so with an `estimator` there are none."""
    from embercube.steps.map_fires import map_fires
    from embercube.study.descriptors import main_descriptor

    if estimator is not None:
        return through_evaluate(job, only, lightgbm, search, estimator=estimator)
    main_descriptor(job.study)
    tables = through_evaluate(job, only, lightgbm, search, () if job.study.table_only else MAP_NEEDS)
    return tables | {"maps": map_fires(job)}


def conclude(job: Job, tables: "Mapping[str, pd.DataFrame] | None" = None) -> Result:
    """End a run that has done its steps: set aside what no longer holds, and return the result."""
    write_catalogue(job)
    moved = job.records.set_aside(job.failed_slugs())
    return warned(Result.of(job, tables or {}, moved))


def warned(result: Result) -> Result:
    if result.too_small:
        log.warning("%s", too_small_note(result.too_small))
    warn_of(result.problems)
    return result


def warn_of(problems: Iterable[Problem]) -> None:
    for line in by_reason((problem.fire, str(problem)) for problem in problems):
        log.warning("Failed: %s", line)
