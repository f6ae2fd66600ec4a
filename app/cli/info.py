"""`info`."""

from typing import Any

from embercube.cli.area import crs_text
from embercube.cli.options import Json, print_json, print_table
from embercube.cli.query import Cubes
from embercube.cube.years import years_text


def _degrees(facts: dict[str, Any]) -> str:
    return ",".join(f"{edge:.4f}" for edge in facts["lonlat_bounds"])


def _print_descriptors(descriptors: dict[str, Any], title: str = "") -> None:
    rows = []
    for name, layer in descriptors.items():
        bands = [f"{name}_{band}" for band in layer["bands"]]
        columns = ", ".join(bands if len(bands) <= 3 else [bands[0], "...", bands[-1]])
        stored = f"{layer['dtype']} {layer['encoding']}" + ", yearly" * layer.get("yearly", False)
        rows.append([name, layer["identity"][:40], len(bands), stored, columns])
    print()
    print_table(["descriptor", "edition", "bands", "stored as", "columns"], rows, title)


def _print_areas(areas: list[dict[str, Any]]) -> None:
    from rich.filesize import decimal

    rows = []
    for area in areas:
        place = ["-"] * 7
        if area["cube"] == "complete":
            place = [years_text(area["years"]) or "-", crs_text(area["crs"]), f"{area['resolution_m']:g} m"]
            place += [area["height"], area["width"], _degrees(area), decimal(area["bytes"])]
        rows.append([area["area"], *place, area["cube"]])
    print_table(
        ["area", "years", "CRS", "pixel", "height", "width", "west,south,east,north", "size", "cube"], rows
    )
    for area in areas:
        if "descriptors" in area:
            _print_descriptors(area["descriptors"], area["path"] if areas[1:] else "")


def info(out: Cubes, as_json: Json = False) -> None:
    """Describe an output or a cube."""
    from rich.filesize import decimal

    from embercube.queries import info as describe

    facts = describe.info(out)
    if as_json:
        print_json(facts)
        return
    print(facts["path"] + " (simulated data)" * facts["simulated"], end="\n\n")
    header = ["fire", "date", "CRS", "height", "width", "west,south,east,north", "size"]

    def place(name: str, fire: dict[str, Any]) -> list[Any]:
        return [
            name,
            fire["date"],
            fire["crs"],
            fire["height"],
            fire["width"],
            _degrees(fire),
            decimal(fire["bytes"]),
        ]

    if "area" in facts:
        _print_areas([facts | {"cube": "complete"}])
    elif facts["kind"] == "cube":
        print_table(
            [*header, "tiles", "pixels"], [[*place(facts["fire"], facts), facts["tiles"], facts["pixels"]]]
        )
    elif facts["fires"] or not facts["areas"]:
        rows = [
            [
                *place(f["name"], f),
                f["cube"] + ("" if f["checked"] else ", not checked in the last run"),
                f["burned"] or "-",
                f["controls"] or "-",
                "yes" if f["map"] else "no",
            ]
            for f in facts["fires"]
        ]
        print_table([*header, "cube", "burned", "controls", "map"], rows)
    if "area" not in facts and facts["descriptors"]:
        _print_descriptors(facts["descriptors"])
    if facts.get("areas"):
        print(end="\n" if facts["fires"] else "")
        _print_areas(facts["areas"])
    if outdated := [name for name in facts.get("outdated", ()) if not name.startswith("atlas/")]:
        print(f"\nOut of date: {', '.join(outdated)}")
    if problems := facts.get("problems"):
        print()
        print_table(["failed", "step", "cause"], [[p["fire"], p["step"], p["cause"]] for p in problems])
