"""The command line. Each command is a function in a module that imports nothing heavy until it runs."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from embercube.cluster import tune_own_process
from embercube.cube.errors import InputError

COMMANDS = {
    "check": "check:check",
    "init": "init:init",
    "fires": "fires:fires",
    "plan": "plan:plan",
    "run": "steps:run",
    "demo": "demo:demo",
    "build": "steps:build",
    "sample": "steps:sample",
    "evaluate": "evaluate:evaluate",
    "map": "map:map_",
    "backtest": "map:backtest",
    "query": "query:query",
    "info": "info:info",
    "report": "steps:report",
    "verify": "verify:verify",
    "clean": "clean:clean",
}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"embercube {import_module('embercube').__version__}")
        raise typer.Exit


def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of each failure.")] = False,
) -> None:
    """Build 10 m data cubes from fire perimeters, and test whether a model holds outside its own fire.

    Exit status: 0 complete, 2 bad input, 1 anything else, partial results included.
    """
    log, handler = logging.getLogger("embercube"), logging.StreamHandler()
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.DEBUG if debug else logging.WARNING)
    if not debug:  # Dask logs a traceback for each lost connection, and sets its own levels on import.
        for name in ("distributed.client", "distributed.utils", "tornado.application", "asyncio"):
            logging.getLogger(name).disabled = True


def application() -> typer.Typer:
    app = typer.Typer(
        callback=_common,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, target in COMMANDS.items():
        module, function = target.split(":")
        app.command(name)(getattr(import_module(f"embercube.cli.{module}"), function))
    return app


def main() -> None:
    tune_own_process()
    atexit.register(gc.freeze)  # No collection on the way out.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows console or pipe may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        application()(prog_name="embercube")
    except SystemExit as ending:
        if ending.code == 130:
            print("Stopped. Finished work is kept: run again to resume.", file=sys.stderr, flush=True)
            os._exit(1)  # without waiting for threads that are blocked on a request
        raise
    except BrokenPipeError:
        os._exit(1)
    except (InputError, OSError, MemoryError) as error:
        from embercube.zarr_store.location import redact

        logging.getLogger("embercube").debug("Traceback", exc_info=error)
        print(f"Error: {redact(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
