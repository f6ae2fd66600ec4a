"""`demo`: a simulated study, run offline."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from embercube.cli.options import computes
from embercube.cli.steps import run


@computes
def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="Output folder.")] = Path("simulated-demo"),
    **cluster: Any,
) -> None:
    """Simulate six fires in the services' own formats, and run the whole study on them offline."""
    from embercube.demo.study import write_demo

    print(f"Simulating six fires and their data in {out / 'inputs'}. None of it is real.", file=sys.stderr)
    run(write_demo(out / "inputs"), str(out), **cluster)
