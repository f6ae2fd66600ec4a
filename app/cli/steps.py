"""`run`, and the commands for its first steps."""

from typing import TYPE_CHECKING, Annotated

import typer

import embercube as ec
from embercube.cli.options import Memory, Out, Scheduler, StudyFile, Workers

if TYPE_CHECKING:
    from embercube.result import Result

TableOnly = Annotated[bool, typer.Option("--table-only", help="Keep the sample and store no cubes.")]


def close(result: "Result") -> None:
    """Say where the files are, and exit with 1 if anything failed."""
    print(f"{len(result.fires)} {'simulated ' * result.simulated}fire(s) in {result.out}")
    if result.problems:
        raise typer.Exit(1)


def run(
    study: StudyFile,
    out: Out = None,
    workers: Workers = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
) -> None:
    """Build, sample, evaluate, map and report."""
    close(ec.sample(study, out, workers=workers, memory=memory, scheduler=scheduler))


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
