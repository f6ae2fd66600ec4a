"""Arguments that several commands share, and the way they print facts."""

import inspect
import json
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
    print(json.dumps(facts, indent=2, default=str, ensure_ascii=False))


def print_table(header: list[str], rows: list[list[Any]], title: str = "") -> None:
    """Print aligned columns, numbers to the right. Cells are shown as text, never as markup or escapes."""
    from rich.cells import cell_len

    cells = [
        ["".join(c if c.isprintable() else " " for c in str(cell)) for cell in row] for row in [header, *rows]
    ]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    numeric = [all(cell[:1] in "0123456789-+" for cell in column[1:]) for column in columns]
    if title:
        print(title)
    for row in [cells[0], ["-" * width for width in widths], *cells[1:]]:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = zip(row, gaps, numeric, strict=True)
        print("  ".join(gap + cell if right else cell + gap for cell, gap, right in padded).rstrip())
