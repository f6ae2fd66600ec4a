"""`run`, and the commands for its first steps."""

from typing import Any

import embercube as ec
from embercube.cli.area import AreaOption, GridCrs, Name, Resolution, Years, grid_text, require_area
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
def build(
    study: StudyFile,
    out: Out = None,
    area: AreaOption = None,
    years: Years = None,
    name: Name = None,
    resolution: Resolution = None,
    crs: GridCrs = None,
    table_only: TableOnly = False,
    **cluster: Any,
) -> None:
    """Build one cube per fire, or one cube of an area and years."""
    require_area(area, table_only, years, name, resolution, crs)
    if area is None:
        close(ec.build(study, out, table_only=table_only, **cluster))
        return
    cube = ec.build_area(study, area, years, out, name=name, resolution_m=resolution, crs=crs, **cluster)
    print(f"{grid_text(ec.info(cube))}\nCube: {cube}")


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
