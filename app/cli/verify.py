"""`verify`."""

from typing import Annotated, Any

import typer

import embercube as ec
from embercube.cli.options import Json, computes, print_json, print_table


@computes
def verify(
    path: Annotated[str, typer.Argument(metavar="OUT_OR_CUBE", help="A run's output, or one cube.")],
    as_json: Json = False,
    **cluster: Any,
) -> None:
    """Check every shard against its checksum, and mark damaged tiles for the next build."""
    faults = ec.verify(path, **cluster)
    if as_json:
        print_json({"ok": not faults, "faults": faults})
    elif faults:
        print_table(["cube", "file", "fault"], [list(fault.values()) for fault in faults])
        print("Run `embercube build` to redo just these tiles.")
    else:
        print("Every shard matches its checksum.")
    if faults:
        raise typer.Exit(1)
