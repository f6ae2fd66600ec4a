"""Run the experiments on a study's pixel tables, and write `results/`."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import pandas as pd

from embercube.analysis import registry
from embercube.analysis.models.linear import Probes
from embercube.analysis.protocol.sample import FireData
from embercube.analysis.protocol.settings import Settings
from embercube.evaluation import saved
from embercube.evaluation.reports import FAILED, Evaluation, Report
from embercube.reporting.paper_tables import paper_files
from embercube.runs.estimator_key import estimator_key
from embercube.runs.freshness import RULES, Target
from embercube.runs.job import Job, Problem
from embercube.runs.output import Output, result_paths
from embercube.runs.records import Record, Records
from embercube.steps.placements import placements_of
from embercube.study.descriptors import features_of
from embercube.zarr_store.location import Location, redact

OVERVIEW = "results/overview"
OTHER_RESULTS = (OVERVIEW, "results/maps", "results/backtest")
"""The records under `results/` that are no experiment's."""
SCRATCH = "state/scratch"


def evaluate(
    job: Job, only: str | Iterable[str] | None = None, lightgbm: bool = False, estimator: Any = None
) -> dict[str, pd.DataFrame]:
    """Bring the experiments up to date. Those of earlier runs that still hold are kept, and returned too."""
    current = job.records.current()
    settings = _with_stored_options(
        current, job.study.evaluate.with_options(only=only, lightgbm=lightgbm or None)
    )
    features, output, records = features_of(job.study, job.layers), job.output, job.records
    fires = [
        FireData(
            fire.name,
            fire.slug,
            partial(output.read_parquet, job.samples[fire.slug].path),
            partial(output.read_parquet, job.samples[fire.slug].nodata_path),
            fire.date,
            fire.region,
            fire.role,
            fire.geometry,
            job.study.labels.margin_m,
            placements_of(job, fire),
            last_day=fire.last_day,
        )
        for fire in job.fires
    ]
    targets, done = _targets(job, current, settings, estimator), {}
    for name, target in targets.items():
        if (name in settings.experiments or records.holds(target)) and (record := records.reuse(target)):
            facts = record.facts
            done[name] = Report(output.read_results(facts["tables"]), list(map(tuple, facts["skipped"])))
    targets = {own.name: targets[own.name] for own in registry.with_needs([*settings.experiments, *done])}
    records.release(set(records.names("results")) - {*OTHER_RESULTS, *(t.name for t in targets.values())})
    upstream = {"fires": records.expected["fires"]} | {target.name: target.key for target in targets.values()}
    options = settings.lightgbm, job.study.table_only
    overview = Target.of(
        "overview", OVERVIEW, job.study, upstream, samples=sorted(job.samples), options=options
    )
    if done.keys() == targets.keys() and (record := records.reuse(overview)):
        tables = output.read_results(record.facts["tables"])
        return tables | {name: table for report in done.values() for name, table in report.tables.items()}

    from embercube.evaluation.run import run_protocol

    for name in targets.keys() - done.keys():
        tables_of = [table for table in registry.load(name).tables if not table.startswith("_")]
        records.require_free(targets[name].name, result_paths(tables_of))
    with scratch_in(output) as scratch:
        kept = scratch / "kept"
        evaluation = run_protocol(
            fires,
            features,
            settings,
            seed=job.study.seed,
            runner=job.runner,
            scratch=scratch,
            keep=kept,
            estimator=estimator,
            done=done,
        )
        job.problems += problems(evaluation)
        new = {
            name: targets[name] for name, report in evaluation.reports.items() if report is not done.get(name)
        }
        asked = {"in_study": job.study.evaluate.experiments, "lightgbm": settings.lightgbm}
        save(records, evaluation, new, overview, kept, asked | model_facts(estimator))
    return evaluation.tables


def _with_stored_options(current: Mapping[str, Record], settings: Settings) -> Settings:
    """Keep the boosted models that an earlier command added, as long as they hold."""
    record = current.get("results/models")
    return settings.with_options(lightgbm=True) if record and record.facts["lightgbm"] else settings


def _targets(
    job: Job, current: Mapping[str, Record], settings: Settings, estimator: Any
) -> dict[str, Target]:
    """Describe the experiments asked for, and the stored ones unless the study file has dropped them."""
    study, names = job.study, list(settings.experiments)
    for record in current.values():
        if record.kind not in RULES:
            is_dropped = (
                record.kind in record.facts["in_study"] and record.kind not in study.evaluate.experiments
            )
            names += [] if is_dropped else [record.kind]
    targets: dict[str, Target] = {}
    learner = () if estimator is None else (estimator_key(estimator),)
    for experiment in registry.with_needs(names):
        name = experiment.name
        upstream = {"fires": job.records.expected["fires"]}
        upstream |= {targets[need].name: targets[need].key for need in experiment.needs}
        # Of the built-in experiments, only the placebo test reads the cubes.
        reads_cubes = name == "placebo" or name not in registry.BUILT_IN
        options = settings.used_by(name), reads_cubes and study.table_only, *learner
        targets[name] = Target.of(
            name, f"results/{name}", study, upstream, samples=sorted(job.samples), options=options
        )
    return targets


def model_facts(estimator: Any) -> dict[str, str]:
    """Return what the records keep of an estimator, so that the report can name it."""
    return {} if estimator is None else {"estimator": type(estimator).__name__}


def load_probes(output: Output, slug: str) -> dict[str, Probes]:
    """Return a fire's saved models by descriptor, once `within` and `transfer` have run."""
    return saved.load_probes(output.root, slug)


def problems(evaluation: Evaluation) -> list[Problem]:
    return [
        Problem(fire, f"evaluate {experiment}", redact(reason.removeprefix(FAILED)))
        for experiment, fire, reason in evaluation.failures.itertuples(index=False)
    ]


@contextmanager
def scratch_in(output: Output) -> Iterator[Location]:
    """Yield a scratch folder in the output, after removing what a killed run left there."""
    (output / SCRATCH).delete_folder()
    try:
        yield output / f"{SCRATCH}/{uuid.uuid4().hex}"
    finally:
        (output / SCRATCH).delete_folder()


def save(
    records: Records,
    evaluation: Evaluation,
    targets: Mapping[str, Target],
    overview: Target,
    kept: Location,
    facts: Mapping[str, Any],
) -> None:
    """Put the tables of some experiments in place with the overview, and with their files from `kept`.

    If one that failed in part would replace a whole one, all the earlier results stay.
    """
    claimed = {name for report in evaluation.reports.values() for name in report.tables}
    rest = Report({name: table for name, table in evaluation.tables.items() if name not in claimed})
    failed, ready = evaluation.failed, []
    reports = [(target, evaluation.reports[name], name not in failed) for name, target in targets.items()]
    for target, report, whole in [*reports, (overview, rest, not failed)]:
        draft = records.draft(target)
        files = [path for name, table in report.tables.items() for path in draft.write_result(name, table)]
        kept.each(partial(_move, kept, draft), report.files)
        if target is overview:
            simulated = records.study is not None and records.study.simulated
            for path, text in paper_files(evaluation.tables, simulated).items():
                draft.write(path, text.encode())
                files.append(path)
        own = {"tables": list(report.tables), "skipped": report.skipped, **facts}
        ready.append((target, [*report.files, *files], own, whole))
    if not all(records.may_replace(target.name, whole) for target, *_, whole in ready[:-1]):
        for target, files, own, whole in ready:
            records.store(target, files, own, whole=whole)
        causes = "\n".join(map(str, problems(evaluation)[:20]))
        raise OSError(
            f"{causes}\nThe earlier results stay in place. Run again, or leave this out with --only."
        )
    if failed and overview.name in records.stored:
        records.move_aside(overview.name)
    for target, files, own, whole in ready:
        records.commit(target, files, own, whole=whole)


def _move(origin: Location, draft: Output, path: str) -> None:
    (origin / path).move(draft / path)
