"""`run`, and the commands for its first steps."""

from typing import Any

import embercube as ec
from embercube.cli.closing import close
from embercube.cli.options import LightGBM, Only, Out, StudyFile, TableOnly, computes


@computes
def run(
    study: StudyFile,
    out: Out = None,
    only: Only = None,
    lightgbm: LightGBM = False,
    table_only: TableOnly = False,
    **cluster: Any,
) -> None:
    """Build, sample, evaluate, map and report."""
    close(ec.run(study, out, only=only, lightgbm=lightgbm, table_only=table_only, **cluster), report=True)


@computes
def build(study: StudyFile, out: Out = None, table_only: TableOnly = False, **cluster: Any) -> None:
    """Build one cube per fire."""
    close(ec.build(study, out, table_only=table_only, **cluster))


@computes
def sample(study: StudyFile, out: Out = None, table_only: TableOnly = False, **cluster: Any) -> None:
    """Draw each fire's burned and control pixels into pixels.parquet."""
    close(ec.sample(study, out, table_only=table_only, **cluster))


@computes
def report(
    study: StudyFile, out: Out = None, only: Only = None, table_only: TableOnly = False, **cluster: Any
) -> None:
    """Write report.html and its figures."""
    close(ec.report(study, out, only=only, table_only=table_only, **cluster), report=True)
