"""Arguments that several commands share, and the way they print facts."""

import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

StudyFile = Annotated[Path, Argument(help="The study file (TOML).", show_default=False, metavar="STUDY")]
Out = Annotated[
    str | None,
    Option("--out", "-o", help="Output folder or s3:// URL. Default: the study's name.", show_default=False),
]
TableOnly = Annotated[bool, Option("--table-only", help="Keep the sample and store no cubes.")]
Only = Annotated[
    list[str] | None, Option(help="Experiments to run, such as within,transfer. Default: all linear ones.")
]
LightGBM = Annotated[bool, Option("--lightgbm", help="Add tuned LightGBM to the `models` experiment.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
CLUSTER = {
    "workers": Annotated[int | None, Option(help="Worker processes on this machine. Default: one per core.")],
    "memory": Annotated[str | None, Option(help="Memory limit of each worker, such as 4GB.")],
    "scheduler": Annotated[str | None, Option(help="Address of a Dask scheduler to use instead.")],
}
Command = TypeVar("Command", bound=Callable[..., None])


def computes(command: Command) -> Command:
    """Give a command the options of `CLUSTER`, which it receives as its `**cluster`."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in CLUSTER.items()
    ]
    command.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
    return command


def print_json(facts: Any) -> None:
    is_unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
    print(json.dumps(facts, indent=2, default=str, ensure_ascii=not is_unicode))


def print_table(header: list[str], rows: list[list[Any]], title: str = "") -> None:
    """Print aligned columns, numbers to the right. Cells are shown as text, never as markup or escapes."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.segment import Segment, Segments
    from rich.table import Table
    from rich.text import Text

    table, columns = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0)), []
    for column in zip(header, *rows, strict=True):
        name, *cells = ("".join(c if c.isprintable() else " " for c in str(cell)) for cell in column)
        numeric = all(cell[:1] in "0123456789-+<" and cell.isascii() for cell in cells)
        width = max(map(cell_len, [name, *cells]))
        table.add_column(Text(name), justify="right" if numeric else "left", width=width)
        columns.append(Segments([Segment(cell.rjust(width * numeric)) for cell in cells], new_lines=True))
    table.add_row(*columns)  # As one row of many lines, a long table is laid out several times faster.
    if title:
        print(title)
    Console(width=100_000, force_jupyter=False).print(table)
