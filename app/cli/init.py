"""`embercube init`: write a study file."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from embercube.cli import fires as reading


def init(
    sources: Annotated[
        list[str] | None,
        Argument(help="Perimeter files or Copernicus EMS codes.", metavar="[FILE_OR_CODE]..."),
    ] = None,
    out: Annotated[Path, Option("--out", "-o", help="The study file to write.")] = Path("study.toml"),
    name: reading.Name = None,
    name_column: reading.NameColumn = None,
    id_column: reading.IdColumn = None,
    date: reading.Date = None,
    date_column: reading.DateColumn = None,
    year_column: reading.YearColumn = None,
    date_order: reading.DateOrder = None,
    layer: reading.Layer = None,
    crs: reading.Crs = None,
    encoding: reading.Encoding = None,
    feed: reading.Feed = None,
    root: reading.Root = None,
    since: reading.Since = None,
    until: reading.Until = None,
    min_ha: reading.MinHa = None,
    max_ha: reading.MaxHa = None,
    area: reading.Area = None,
    names: reading.Names = None,
    where: reading.Where = None,
    prescribed: reading.Prescribed = False,
) -> None:
    """Write a commented study for perimeter files, activation codes or an area. Never overwrites a file.

    With --area alone, the fires come from the feed that covers the area, for a regional map.
    """
    options = reading.entry_options(locals())

    from embercube.study.template import write_study

    problems = write_study([*(sources or []), *reading.named_feed(feed)], out, **options)
    study = shlex.quote(str(out))
    if area and not sources:
        print(f"Wrote {out}. Map the area with: embercube map {study} --area {shlex.quote(area)} --year YEAR")
    else:
        print(f"Wrote {out}. See what it will cost with: embercube plan {study}")
    reading.report_problems(problems)
