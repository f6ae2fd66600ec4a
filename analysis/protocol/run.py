"""Run experiments over a study's fires, as tasks, and gather their tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import pandas as pd

from embercube.analysis import experiments
from embercube.analysis.errors import BadInput
from embercube.analysis.models.learner import Fits, Learner
from embercube.analysis.protocol import tasks
from embercube.analysis.protocol.overview import overview
from embercube.analysis.protocol.sample import Features, Fire
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.protocol.sharing import MAX_GROUPS, TASKS_PER_SLOT, cut, share_out
from embercube.analysis.protocol.shelf import Shelf
from embercube.analysis.protocol.study import Study
from embercube.analysis.protocol.tasks import FAILED, Assignment, Report

T = TypeVar("T")
FOLD_COLUMNS = ["fire", "allocation", "block", "fold", "burned", "controls"]


class Runner(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks run at once."""

    def map(self, function: Callable[[Any], Any], items: Iterable[Any], *, label: str) -> Iterable[Any]:
        """Yield, in any order, an object with `item`, `value` and `error` for each item."""


@dataclass
class Evaluation:
    """Every result table by name, and the share that each experiment has in them."""

    tables: dict[str, pd.DataFrame]
    reports: dict[str, Report] = field(default_factory=dict)

    @property
    def failures(self) -> pd.DataFrame:
        """The rows of `skipped` that record an error, and not a limit of the data."""
        skipped = self.tables["skipped"]
        return skipped[skipped["reason"].astype(str).str.startswith(FAILED)]


def run_protocol(
    fires: Sequence[Fire],
    features: Features,
    settings: Settings,
    *,
    seed: int,
    runner: Runner,
    scratch: Shelf,
    keep: Shelf | None = None,
    estimator: Any | None = None,
    done: Mapping[str, Report] | None = None,
) -> Evaluation:
    """Run the experiments that the settings name.

    Parameters
    ----------
    features
        Its `classes` name the categorical columns; their codes are found here.
    scratch, keep
        For files that tasks pass on, and for scores and fitted weights.
    done
        Reports of earlier runs on the same rows and settings. They join the result and are not redone.
    """
    fires = sorted(fires, key=lambda fire: fire.name)
    done = done or {}
    asked = settings.experiments
    todo = [name for name in asked if name not in done]

    quota = settings.max_pooled_rows // max(1, len(fires))
    look = partial(
        tasks.survey, features=features, settings=settings, seed=seed, quota=quota, scratch=scratch
    )
    parts = [
        (f"pool-{number}", group)
        for number, group in enumerate(cut(fires, min(MAX_GROUPS, TASKS_PER_SLOT * runner.slots)))
    ]
    surveys = _in_order(runner, look, parts, "Drawing folds")
    if not any(part.sites for part in surveys):
        notes = [f"{name}: {note}" for part in surveys for name, note in part.notes]
        raise BadInput(f"No fire has both burned rows and controls that can be used. {'; '.join(notes[:5])}.")
    classes = {
        c: sorted(set().union(*(part.classes.get(c, ()) for part in surveys))) for c in features.classes
    }
    study = Study(
        sites=[site for part in surveys for site in part.sites],
        features=replace(features, classes=classes),
        settings=settings,
        seed=seed,
        learner=Learner(settings.c, estimator, seed),
        experiments=[name for name in experiments.NAMES if name in asked or name in done],
        scratch=scratch,
        pool_files=[path for (path, _), part in zip(parts, surveys, strict=True) if part.sites],
        keep=keep,
    )

    reports = dict(done) | _run(study, todo, {fire.name: fire for fire in fires}, runner)
    tables = {"folds": _join([table for part in surveys for table in part.folds], FOLD_COLUMNS)}
    skipped = [("all", *note) for part in surveys for note in part.notes]
    for name in study.experiments:
        report, module = reports[name], experiments.load(name)
        if name in todo and hasattr(module, "finish"):
            gathered = tables | {k: v for other in reports.values() for k, v in other.tables.items()}
            report.tables |= module.finish(gathered, study)
        tables |= report.tables
        skipped += [(name, *row) for row in report.skipped]
    for report in reports.values():
        report.tables = {name: table for name, table in report.tables.items() if not name.startswith("_")}
    tables = {name: table for name, table in tables.items() if not name.startswith("_")}
    tables["skipped"] = pd.DataFrame(skipped, columns=["experiment", "fire", "reason"])
    return Evaluation(tables | overview(tables, study), reports)


def _run(study: Study, names: Sequence[str], fires: Mapping[str, Fire], runner: Runner) -> dict[str, Report]:
    modules = {name: experiments.load(name) for name in names}
    models: dict[int, dict[str, Fits]] = {}
    if len(study.sites) > 1 and any(getattr(module, "PAIRS", False) for module in modules.values()):
        groups = cut(range(len(study.sites)), TASKS_PER_SLOT * runner.slots)
        for part in _in_order(runner, partial(tasks.fit_whole_fires, study=study), groups, "Fitting fires"):
            models |= part

    assignments = []
    for bundle, targets, group in share_out(study, names, runner.slots):
        paired = models and any(getattr(modules[name], "PAIRS", False) for name in bundle)
        needed = {int(other) for index in targets if paired for other in (index, *study.partners(index))}
        members = {index: fires[study.names[index]] for index in group}
        assignments.append(Assignment(bundle, targets, members, {index: models[index] for index in needed}))

    def lost(assignment: Assignment, error: BaseException) -> dict[str, Report]:
        skipped = [(study.names[index], tasks.failure(error)) for index in assignment.targets]
        return {name: Report(skipped=skipped) for name in assignment.experiments}

    results = _in_order(runner, partial(tasks.run_experiments, study=study), assignments, "Evaluating", lost)
    reports = {}
    for name, module in modules.items():
        own = [result[name] for result in results if name in result]
        reports[name] = Report(
            {
                table: _join([report.tables[table] for report in own if table in report.tables], columns)
                for table, columns in module.TABLES.items()
            },
            [row for report in own for row in report.skipped],
            [path for report in own for path in report.files],
        )
    return reports


def _numbered(function: Callable[[Any], Any], item: tuple[int, Any]) -> Any:
    return function(item[1])


def _in_order(
    runner: Runner,
    function: Callable[[T], Any],
    items: Sequence[T],
    label: str,
    on_error: Callable[[T, BaseException], Any] | None = None,
) -> list[Any]:
    values: list[Any] = [None] * len(items)
    for outcome in runner.map(partial(_numbered, function), list(enumerate(items)), label=label):
        number, item = outcome.item
        if outcome.error is None:
            values[number] = outcome.value
        elif on_error is None:
            raise outcome.error
        else:
            values[number] = on_error(item, outcome.error)
    return values


def _join(tables: Sequence[pd.DataFrame], columns: Sequence[str]) -> pd.DataFrame:
    return (
        pd.concat(tables, ignore_index=True).infer_objects()
        if tables
        else pd.DataFrame(columns=list(columns))
    )
