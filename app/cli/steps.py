"""`run`, and the commands for its first steps."""

import embercube as ec
from embercube.cli.closing import close
from embercube.cli.options import LightGBM, Memory, Only, Out, Scheduler, StudyFile, TableOnly, Workers


def run(
    study: StudyFile,
    out: Out = None,
    only: Only = None,
    lightgbm: LightGBM = False,
    table_only: TableOnly = False,
    workers: Workers = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
) -> None:
    """Build, sample, evaluate, map and report."""
    cluster = {"workers": workers, "memory": memory, "scheduler": scheduler}
    close(ec.run(study, out, only=only, lightgbm=lightgbm, table_only=table_only, **cluster), report=True)


def build(
    study: StudyFile,
    out: Out = None,
    table_only: TableOnly = False,
    workers: Workers = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
) -> None:
    """Build one cube per fire."""
    close(ec.build(study, out, table_only=table_only, workers=workers, memory=memory, scheduler=scheduler))


def sample(
    study: StudyFile,
    out: Out = None,
    table_only: TableOnly = False,
    workers: Workers = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
) -> None:
    """Draw each fire's burned and control pixels into pixels.parquet."""
    close(ec.sample(study, out, table_only=table_only, workers=workers, memory=memory, scheduler=scheduler))


def report(
    study: StudyFile,
    out: Out = None,
    only: Only = None,
    table_only: TableOnly = False,
    workers: Workers = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
) -> None:
    """Write report.html and its figures."""
    cluster = {"workers": workers, "memory": memory, "scheduler": scheduler}
    close(ec.report(study, out, only=only, table_only=table_only, **cluster), report=True)
