"""The options and output that `build`, `plan` and `info` have for an area's cube."""

from typing import Annotated, Any

from typer import Option

from embercube.cli.options import print_table
from embercube.cube.errors import InputError
from embercube.cube.years import years_text


def _option(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text, show_default=False)


AreaOption = Annotated[
    str | None,
    _option(
        "--area", "AREA", "One cube of this polygon file or west,south,east,north, instead of the fires'."
    ),
]
Years = Annotated[list[str] | None, _option("--years", "YEARS", "The years of the data, such as 2019-2024.")]
Name = Annotated[str | None, _option("--name", "NAME", "Of the cube under areas/. Default: the area file's.")]
Resolution = Annotated[
    float | None, _option("--resolution", "METRES", "From 10. Default: that of the finest descriptor.")
]
GridCrs = Annotated[
    str | None, _option("--crs", "CRS", "Projected, in metres. Default: the UTM zone at the area's middle.")
]


def require_area(area: str | None, table_only: bool, *area_options: Any) -> None:
    """Refuse options that do not go together."""
    if area is None and any(option is not None for option in area_options):
        raise InputError("--years, --name, --resolution and --crs are for the cube of an --area. Add one.")
    if area is not None and table_only:
        raise InputError("An area has no sample, so --table-only does not go with --area.")


def crs_text(crs: str) -> str:
    return crs if crs.startswith("EPSG:") else "a CRS without an EPSG code"


def grid_text(facts: dict[str, Any]) -> str:
    """Say in one line which grid and years an area's cube has."""
    crs = crs_text(facts["crs"])
    text = f"{facts['height']:,} x {facts['width']:,} pixels of {facts['resolution_m']:g} m in {crs}"
    return (
        text
        + (f", {years_text(facts['years'])}" if facts["years"] else "")
        + " (simulated)" * facts["simulated"]
    )


def show_area_plan(facts: dict[str, Any]) -> None:
    from rich.filesize import decimal

    rows = []
    for layer in facts["layers"]:
        row = [layer["descriptor"], layer["year"] or "static"]
        if "absent" in layer:
            rows.append([*row, "absent", "-", "-"])
            continue
        coverage = "unknown" if layer.get("coverage") is None else f"{layer['coverage']:.1%}"
        download = "built" if layer["built"] else decimal(layer["download_bytes"])
        rows.append([*row, coverage, download, decimal(layer["disk_bytes"])])
    print_table(["descriptor", "year", "coverage", "download", "disk"], rows)
    room = "" if facts["free_bytes"] is None else f", of {decimal(facts['free_bytes'])} free"
    print(
        f"\n{grid_text(facts)}.\nTo download: about {decimal(facts['download_bytes'])}. To store in "
        f"{facts['cube']}: about {decimal(facts['needed_bytes'])}{room}."
    )
    if not facts["fits"]:
        print("That does not fit. Free space, change --out, or choose a coarser --resolution or fewer years.")
