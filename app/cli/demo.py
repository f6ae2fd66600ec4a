"""`demo`: a simulated study, run offline."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from embercube.cli.map import map_
from embercube.cli.options import computes
from embercube.cli.steps import run


@computes
def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="Output folder.")] = Path("simulated-demo"),
    **cluster: Any,
) -> None:
    """Simulate six fires and a province's 20-year archive, and run the whole study and its map offline."""
    from embercube.demo.province import MAP_YEAR, write_province
    from embercube.demo.study import write_demo
    from embercube.runs.output import Output
    from embercube.runs.records import Records
    from embercube.steps.map_page import link_map_pages

    print(f"Simulating fires and their data in {out / 'inputs'}. None of it is real.", file=sys.stderr)
    run(write_demo(out / "inputs"), str(out), **cluster)
    study = write_province(out / "inputs/province")
    print("\nThe map of a simulated province, from its 20-year archive:")
    area, zones = (str(study.with_name(f"{name}.gpkg")) for name in ("province", "districts"))
    map_(study, str(out / "province"), area, MAP_YEAR, zones=zones, **cluster)
    with Output.of(out).claim():
        link_map_pages(Records(Output.of(out)))
