"""`clean`."""

from typing import Annotated

import typer

import embercube as ec
from embercube.cli.options import Json, print_json, print_table

MOST_ROWS = 40


def clean(
    out: Annotated[str, typer.Argument(metavar="OUT", help="A run's output.")],
    yes: Annotated[bool, typer.Option("--yes", help="Delete what is listed.")] = False,
    as_json: Json = False,
) -> None:
    """List what the study no longer uses; delete it with --yes."""
    from rich.filesize import decimal

    found = ec.clean(out, yes=yes)
    total = sum(entry["bytes"] for entry in found)
    if as_json:
        print_json({"deleted": yes, "bytes": total, "unused": found})
    elif not found:
        print("The study uses all that the output holds.")
    else:
        largest = sorted(found, key=lambda entry: -entry["bytes"])[:MOST_ROWS]
        print_table(["path", "what", "size"], [[e["path"], e["what"], decimal(e["bytes"])] for e in largest])
        if len(found) > MOST_ROWS:
            print(f"... and {len(found) - MOST_ROWS:,} smaller ones, which --json lists.")
        print(f"Deleted {decimal(total)}." if yes else f"{decimal(total)} in all. Add --yes to delete it.")
