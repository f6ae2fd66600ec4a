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
from embercube.evaluation.run import Evaluation, run_protocol
from embercube.evaluation.tasks import FAILED, Report
from embercube.runs.job import Job, Problem
from embercube.runs.output import Output, fingerprint
from embercube.steps.placements import placements_of
from embercube.study.descriptors import features_of
from embercube.version import VERSION
from embercube.zarr_store.location import Location, redact

OVERVIEW = "results/overview"
SCRATCH = "state/scratch"


def evaluate(
    job: Job, only: str | Iterable[str] | None = None, lightgbm: bool = False
) -> dict[str, pd.DataFrame]:
    """Bring the experiments up to date. Those of earlier runs that still hold are kept, and returned too."""
    settings = job.study.evaluate.with_options(only=only, lightgbm=lightgbm or None)
    features, output = features_of(job.study, job.layers), job.output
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
        )
        for fire in job.fires
    ]
    key = evaluation_key(job)
    done = _still_valid(output, key, settings)
    overview = output.fresh(OVERVIEW, fingerprint(key, sorted(done)))
    if overview and done.keys() >= set(settings.experiments):
        tables = _read(output, overview["facts"]["tables"])
        return tables | {name: table for report in done.values() for name, table in report.tables.items()}

    output.clear(OVERVIEW)
    with scratch_in(output) as scratch:
        evaluation = run_protocol(
            fires,
            features,
            settings,
            seed=job.study.seed,
            runner=job.runner,
            scratch=scratch,
            keep=output.root,
            done=done,
        )
    save(output, evaluation, key, settings, done)
    job.problems += problems(evaluation)
    return evaluation.tables


def load_probes(output: Output, slug: str) -> dict[str, Probes]:
    """Return a fire's saved models by descriptor, once `within` and `transfer` have run."""
    return saved.load_probes(output.root, slug)


def evaluation_key(job: Job) -> str:
    """Return the fingerprint of everything on which the results and the saved models depend."""
    fires = sorted(
        (f.name, f.slug, job.samples[f.slug].key, str(f.date), f.region, f.role) for f in job.fires
    )
    settings = job.study.evaluate.model_dump(exclude={"only", "lightgbm"})
    columns = list(features_of(job.study, job.layers).columns.items())
    return fingerprint(VERSION, fires, columns, settings, job.study.seed, job.study.table_only)


def problems(evaluation: Evaluation) -> list[Problem]:
    return [
        Problem(fire, f"evaluate {experiment}", redact(reason.removeprefix(FAILED)))
        for experiment, fire, reason in evaluation.failures.itertuples(index=False)
    ]


@contextmanager
def scratch_in(output: Output) -> Iterator[Location]:
    """Lend a folder of the output, after removing what a killed run left there."""
    (output / SCRATCH).delete_folder()
    try:
        yield output / f"{SCRATCH}/{uuid.uuid4().hex}"
    finally:
        (output / SCRATCH).delete_folder()


def clear_experiment(output: Output, name: str) -> None:
    """Remove an experiment's files, also those that workers wrote in a run that died before stamping them."""
    output.clear(f"results/{name}")
    for folder in saved.folders(name):
        (output / folder).delete_folder()


def _still_valid(output: Output, key: str, settings: Settings) -> dict[str, Report]:
    """Return the reports of the experiments that need no redoing, and remove the others' files."""
    done = {}
    for name in registry.names():
        stamp = output.fresh(f"results/{name}", key)
        if stamp and (name != "models" or stamp["facts"]["lightgbm"] or not settings.lightgbm):
            facts = stamp["facts"]
            done[name] = Report(_read(output, facts["tables"]), list(map(tuple, facts["skipped"])))
        else:
            clear_experiment(output, name)
    return done


def _read(output: Output, names: Iterable[str]) -> dict[str, pd.DataFrame]:
    return {name: output.read_parquet(f"results/{name}.parquet") for name in names}


def save(
    output: Output, evaluation: Evaluation, key: str, settings: Settings, done: Mapping[str, Report]
) -> None:
    """Write and stamp the new tables. Work in which something failed gets a stamp that never matches."""

    def write(stamp: str, key: str, names: list[str], files: list[str], **facts: Any) -> None:
        output.reserve(
            stamp, [*files, *(f"results/{name}.{kind}" for name in names for kind in ("parquet", "csv"))]
        )
        written = [path for name in names for path in output.write_result(name, evaluation.tables[name])]
        output.stamp(stamp, key, [*files, *written], {"tables": names, **facts})

    failed = evaluation.failed
    for name, report in evaluation.reports.items():
        if report is not done.get(name):
            own = "" if name in failed else key
            facts = {"skipped": report.skipped, "lightgbm": settings.lightgbm}
            write(f"results/{name}", own, list(report.tables), report.files, **facts)
    claimed = {name for report in evaluation.reports.values() for name in report.tables}
    rest = [name for name in evaluation.tables if name not in claimed]
    write(OVERVIEW, "" if failed else fingerprint(key, sorted(evaluation.reports)), rest, [])
