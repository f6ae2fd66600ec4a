"""The part of `plan` that is about an area's map."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from embercube.cli.area import crs_text
from embercube.cli.options import print_table
from embercube.cube.errors import InputError
from embercube.cube.years import years_text

MapYear = Annotated[
    int | None,
    Option(
        "--year", help="With --area, the year of the map to plan. Default: this year.", show_default=False
    ),
]


def is_map_plan(study: Path, area: str | None, year: int | None, *cube_options: Any) -> bool:
    """Tell whether the options ask about a map, rather than the fires' cubes or an area's."""
    is_cube = any(option is not None for option in cube_options)
    if year is not None and (area is None or is_cube):
        raise InputError(
            "--year plans a map, and goes with --area alone. A map's grid is set under [map] in the study."
        )
    if area is None or is_cube:
        return False
    from embercube.study.file import load_study

    return year is not None or bool(load_study(study).fires)


def show_map_plan(facts: dict[str, Any]) -> None:
    from rich.filesize import decimal

    rows = [
        [
            *(name, own["kind"], "unknown" if own["coverage"] is None else f"{own['coverage']:.1%}"),
            years_text(own["training_years"]) if own["training_years"] else "-",
            *(decimal(own["training_bytes"]), decimal(own["map_bytes"])),
        ]
        for name, own in facts["descriptors"].items()
    ]
    print_table(["descriptor", "kind", "coverage", "training years", "download to train", "to map"], rows)
    if facts["left_out"]:
        print_table(
            ["descriptor", "reason"], [list(pair) for pair in facts["left_out"].items()], "\nLeft out"
        )
    background = "the area" if facts["background"] == "area" else "their surroundings"
    print(
        f"\nA map for {facts['year']} of {facts['area_km2']:,g} km²{' (simulated)' * facts['simulated']}: "
        f"{facts['pixels']:,} pixels of {facts['resolution_m']:g} m in {crs_text(facts['crs'])}.\n"
        f"{facts['training_fires']:,} fire(s) train it, against {background}, and the backtest scores "
        f"{len(facts['backtest_years'])} year(s).\nTo download: about {decimal(facts['download_bytes'])}. "
        "For the cube of the area instead, add --years."
    )
