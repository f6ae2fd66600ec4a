"""`check`."""

import os
import sys
from typing import Annotated

import typer

from embercube.cli.options import Json, print_json, print_table

BRIEF_RETRIES = {"EMBERCUBE_RETRIES": "1", "EMBERCUBE_TIMEOUT": "20"}


def check(
    services: Annotated[
        list[str] | None,
        typer.Argument(help="Such as tessera or planetary-computer. Default: all.", show_default=False),
    ] = None,
    root: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=ADDRESS", help="Check this mirror in place of a service.", show_default=False
        ),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, max=86_400, help="How long to wait for all of them.")] = 50,
    as_json: Json = False,
) -> None:
    """Read one small window from each data service, and name the cause of any failure."""
    from embercube.checks import verdicts

    for name, value in BRIEF_RETRIES.items():
        os.environ.setdefault(name, value)
    found = verdicts.check(verdicts.choose(services or [], root or []), seconds)
    failed = [verdict for verdict in found if verdict.result != verdicts.OK]
    if as_json:
        print_json({"ok": not failed, "services": [verdict._asdict() for verdict in found]})
    else:
        rows = [[v.service, v.result, v.seconds, "" if v in failed else v.detail] for v in found]
        print_table(["service", "result", "seconds", "read"], rows)
        for verdict in failed:
            print(f"\n{verdict.service}: {verdict.detail}")
    if any(verdict.result == verdicts.TOO_SLOW for verdict in failed):
        sys.stdout.flush()
        os._exit(1)  # Without waiting for threads that are blocked on a request.
    if failed:
        raise typer.Exit(1)
