"""Run experiments over a study's fires, as tasks, and gather their tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from embercube.analysis import registry
from embercube.analysis.models.learner import Fits, Learner
from embercube.analysis.protocol.design import StudyDesign
from embercube.analysis.protocol.overview import overview
from embercube.analysis.protocol.sample import Features, FireData
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.protocol.survey import FireSurvey, fold_table
from embercube.analysis.registry import Experiment
from embercube.cluster.runner import Runner
from embercube.cube.errors import InputError
from embercube.evaluation import tasks
from embercube.evaluation.reports import ALL, FAILED, Evaluation, Report, failure
from embercube.evaluation.schedule import MAX_GROUPS, TASKS_PER_SLOT, cut, plan_tasks
from embercube.evaluation.tasks import ExperimentTask
from embercube.zarr_store.location import Location


def run_protocol(
    fires: Sequence[FireData],
    features: Features,
    settings: Settings,
    *,
    seed: int,
    runner: Runner,
    scratch: Location,
    keep: Location | None = None,
    estimator: Any | None = None,
    done: Mapping[str, Report] | None = None,
) -> Evaluation:
    """Run the experiments that the settings name.

    Parameters
    ----------
    features
        Its `classes` name the categorical columns; their codes are found here.
    scratch, keep
        Folders that every worker reaches: for files that tasks pass on, and for the files of each `Report`.
    done
        Reports of earlier runs on the same rows and settings. They join the result and are not redone.
    """
    fires = sorted(fires, key=lambda fire: fire.name)
    settings = settings.with_options(reference=features.reference(settings.reference))
    reports = dict(done or {})
    experiments = registry.with_needs([*settings.experiments, *reports])
    todo = [experiment for experiment in experiments if experiment.name not in reports]

    surveys, pooled_files = _survey(fires, features, settings, seed, runner, scratch)
    notes = [(fire.name, note) for fire, found in zip(fires, surveys, strict=True) for note in found.notes]
    summaries = [found.summary for found in surveys if found.summary]
    if not summaries:
        causes = "; ".join(f"{name}: {note}" for name, note in notes[:5])
        raise InputError(f"No fire has both burned rows and controls that can be used. {causes}.")
    classes = {
        column: sorted({code for found in surveys for code in found.classes.get(column, ())})
        for column in features.classes
    }
    learner = Learner(settings.c, estimator, seed)
    study = StudyDesign(summaries, replace(features, classes=classes), settings, seed, learner)

    work = partial(tasks.run_experiments, study=study, pooled_files=pooled_files, keep=keep)
    reports |= _run(work, study, todo, {fire.name: fire for fire in fires}, runner)
    for experiment in todo:
        _finish(experiment, reports, study)

    tables = {"folds": fold_table([found.folds for found in surveys if found.folds])}
    skipped = [(ALL, *note) for note in notes]
    for experiment in experiments:
        tables |= reports[experiment.name].tables
        skipped += [(experiment.name, *row) for row in reports[experiment.name].skipped]
    tables["skipped"] = pd.DataFrame(skipped, columns=["experiment", "fire", "reason"])
    return Evaluation(tables | overview(tables, study), reports)


def _survey(
    fires: Sequence[FireData],
    features: Features,
    settings: Settings,
    seed: int,
    runner: Runner,
    scratch: Location,
) -> tuple[list[FireSurvey], list[Location]]:
    """Return each fire's survey, and the files that hold the pooled rows."""
    quota = settings.max_pooled_rows // max(1, len(fires))
    work = partial(tasks.survey_fires, features=features, settings=settings, seed=seed, quota=quota)
    groups = cut(fires, min(MAX_GROUPS, TASKS_PER_SLOT * runner.slots))
    items = {scratch / f"pooled-{number}": group for number, group in enumerate(groups)}
    outcomes = runner.map(work, list(items.items()), label="Drawing folds")
    parts = {outcome.item[0]: outcome.result() for outcome in outcomes}
    surveys = [found for path in items for found in parts[path]]
    files = [path for path in items if any(found.summary for found in parts[path])]
    return surveys, files


def _run(
    work: Callable[[ExperimentTask], dict[str, Report]],
    study: StudyDesign,
    experiments: Sequence[Experiment],
    fires: Mapping[str, FireData],
    runner: Runner,
) -> dict[str, Report]:
    paired = {experiment.name for experiment in experiments if experiment.pairs and len(study.fires) > 1}
    models: dict[int, dict[str, Fits]] = {}
    partners: dict[int, list[int]] = {}
    if paired:
        groups = cut(range(len(study.fires)), TASKS_PER_SLOT * runner.slots)
        for outcome in runner.map(partial(tasks.fit_whole_fires, study=study), groups, label="Fitting fires"):
            for index, fire in outcome.result().items():
                models[index], partners[index] = fire

    planned = []
    for names, targets, group in plan_tasks(study, experiments, runner.slots):
        needed = set()
        if paired.intersection(names):
            needed = {other for index in targets for other in (index, *partners[index])}
        # A slow experiment works on the detailed fires only, so the others go without their geometry.
        is_slow = all(experiment.slow for experiment in experiments if experiment.name in names)
        members = {
            index: study.fires[index].data
            if is_slow and index not in study.detailed
            else fires[study.names[index]]
            for index in group
        }
        planned.append(ExperimentTask(names, targets, members, {index: models[index] for index in needed}))

    parts: dict[str, list[Report]] = {experiment.name: [] for experiment in experiments}
    outcomes = {outcome.item: outcome for outcome in runner.map(work, planned, label="Evaluating")}
    for task in planned:
        for name in task.experiments:
            if (error := outcomes[task].error) is None:
                parts[name].append(outcomes[task].value[name])
            else:
                skipped = [(study.names[index], failure(error)) for index in task.targets]
                parts[name].append(Report(skipped=skipped))
    del outcomes
    return {experiment.name: _merge(experiment, parts.pop(experiment.name)) for experiment in experiments}


def _merge(experiment: Experiment, parts: Sequence[Report]) -> Report:
    tables = {
        table: _join([part.tables[table] for part in parts if table in part.tables], columns)
        for table, columns in experiment.tables.items()
    }
    skipped = [row for part in parts for row in part.skipped]
    return Report(tables, skipped, [path for part in parts for path in part.files])


def _finish(experiment: Experiment, reports: Mapping[str, Report], study: StudyDesign) -> None:
    """Add the tables that an experiment derives from the gathered ones. It fails wherever a need failed."""
    report = reports[experiment.name]
    tables: dict[str, pd.DataFrame] = {}
    for need in experiment.needs:
        tables |= reports[need].tables
        failed = [fire for fire, reason in reports[need].skipped if reason.startswith(FAILED)]
        report.skipped += [(fire, f"{FAILED}it needs {need}, which failed") for fire in dict.fromkeys(failed)]
    if experiment.finish is not None:
        try:
            derived = experiment.finish(tables | report.tables, study)
            for name in derived.keys() - experiment.tables.keys():
                raise ValueError(f"TABLES does not list the table {name!r}")
            report.tables |= derived
        except Exception as error:
            report.skipped.append((ALL, failure(error)))
    report.tables = {name: table for name, table in report.tables.items() if not name.startswith("_")}


def _join(tables: Sequence[pd.DataFrame], columns: Sequence[str]) -> pd.DataFrame:
    if not tables:
        return pd.DataFrame(columns=list(columns))
    return pd.concat(tables, ignore_index=True).infer_objects()
