"""`info`."""

from typing import Any

from embercube.cli.options import Json, print_json, print_table
from embercube.cli.query import Cubes


def _degrees(facts: dict[str, Any]) -> str:
    return ",".join(f"{edge:.4f}" for edge in facts["lonlat_bounds"])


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

    if facts["kind"] == "cube":
        print_table(
            [*header, "tiles", "pixels"], [[*place(facts["fire"], facts), facts["tiles"], facts["pixels"]]]
        )
    else:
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
    rows = []
    for name, layer in facts["descriptors"].items():
        bands = [f"{name}_{band}" for band in layer["bands"]]
        columns = ", ".join(bands if len(bands) <= 3 else [bands[0], "...", bands[-1]])
        rows.append(
            [name, layer["identity"][:40], len(bands), f"{layer['dtype']} {layer['encoding']}", columns]
        )
    print()
    print_table(["descriptor", "edition", "bands", "stored as", "columns"], rows)
    if outdated := [name for name in facts.get("outdated", ()) if not name.startswith("atlas/")]:
        print(f"\nOut of date: {', '.join(outdated)}")
    if problems := facts.get("problems"):
        print()
        print_table(["failed", "step", "cause"], [[p["fire"], p["step"], p["cause"]] for p in problems])
