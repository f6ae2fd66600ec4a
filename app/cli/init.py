"""`embercube init`: write a study file."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from embercube.cli import fires as reading


def init(
    sources: Annotated[
        list[str], Argument(help="Perimeter files or Copernicus EMS codes.", metavar="FILE_OR_CODE...")
    ],
    out: Annotated[Path, Option("--out", "-o", help="The study file to write.")] = Path("study.toml"),
    name: reading.Name = None,
    name_column: reading.NameColumn = None,
    date: reading.Date = None,
    date_column: reading.DateColumn = None,
    date_order: reading.DateOrder = None,
    layer: reading.Layer = None,
    crs: reading.Crs = None,
    since: reading.Since = None,
    until: reading.Until = None,
    min_ha: reading.MinHa = None,
    max_ha: reading.MaxHa = None,
    area: reading.Area = None,
    names: reading.Names = None,
    where: reading.Where = None,
    prescribed: reading.Prescribed = False,
) -> None:
    """Write a commented study for perimeter files or activation codes. Never overwrites a file."""
    options = reading.entry_options(locals())

    from embercube.study.template import write_study

    problems = write_study(sources, out, **options)
    print(f"Wrote {out}. See what it will cost with: embercube plan {shlex.quote(str(out))}")
    reading.report_problems(problems)
