"""Arguments that several commands share, and the way they print facts."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

StudyFile = Annotated[Path, Argument(help="The study file (TOML).", show_default=False, metavar="STUDY")]
Out = Annotated[
    str | None,
    Option("--out", "-o", help="Output folder or s3:// URL. Default: the study's name.", show_default=False),
]
Workers = Annotated[
    int | None,
    Option(help="Worker processes on this machine. Default: one per core."),
]
Memory = Annotated[str | None, Option(help="Memory limit of each worker, such as 4GB.")]
Scheduler = Annotated[str | None, Option(help="Address of a Dask scheduler to use instead.")]
TableOnly = Annotated[bool, Option("--table-only", help="Keep the sample and store no cubes.")]
Only = Annotated[
    list[str] | None, Option(help="Experiments to run, such as within,transfer. Default: all linear ones.")
]
LightGBM = Annotated[bool, Option("--lightgbm", help="Add tuned LightGBM to the `models` experiment.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def print_json(facts: Any) -> None:
    print(json.dumps(facts, indent=2, default=str, ensure_ascii=False))


def print_table(header: list[str], rows: list[list[Any]], title: str = "") -> None:
    """Print aligned columns, numbers to the right. Cells are shown as text, never as markup or escapes."""
    cells = [
        ["".join(c if c.isprintable() else " " for c in str(cell)) for cell in row] for row in [header, *rows]
    ]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(len, column)) for column in columns]
    numeric = [all(cell[:1] in "0123456789-+" for cell in column[1:]) for column in columns]
    if title:
        print(title)
    for row in [cells[0], ["-" * width for width in widths], *cells[1:]]:
        padded = zip(row, widths, numeric, strict=True)
        print("  ".join(cell.rjust(n) if right else cell.ljust(n) for cell, n, right in padded).rstrip())
