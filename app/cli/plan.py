"""`plan`."""

import calendar
from typing import Any

import typer

from embercube.cli.options import Json, Out, StudyFile, TableOnly, print_json, print_table


def _show(facts: dict[str, Any]) -> None:
    from rich.filesize import decimal

    def coverage(descriptor: dict[str, Any]) -> str:
        share = descriptor.get("coverage")
        return "absent" if "absent" in descriptor else "unknown" if share is None else f"{share:.1%}"

    fires = facts["fires"]
    if fires:
        header = ["fire", "date", "ha", "pixels", "download", "disk"]
        header += [f"{name} coverage" for name in fires[0]["descriptors"]]
        rows = [
            [
                *(fire["name"], fire["date"], f"{fire['area_ha']:,.0f}", f"{fire['pixels']:,}"),
                *("built" if fire["built"] else decimal(fire["download_bytes"]), decimal(fire["disk_bytes"])),
                *map(coverage, fire["descriptors"].values()),
            ]
            for fire in fires
        ]
        print_table(header, rows)
    described = [(fire["name"], name, own) for fire in fires for name, own in fire["descriptors"].items()]
    if scenes := [
        [f, name, d["year"], *d["scenes_per_month"]] for f, name, d in described if "scenes_per_month" in d
    ]:
        print_table(["fire", "descriptor", "year", *calendar.month_abbr[1:]], scenes, "\nScenes per month")
    if absent := [[fire, name, own["absent"]] for fire, name, own in described if "absent" in own]:
        print_table(["fire", "descriptor", "reason"], absent, "\nLeft out")
    if problems := facts["problems"]:
        print_table(["fire", "reason"], [[p["fire"], p["cause"]] for p in problems], "\nWould fail")
    room = "" if facts["free_bytes"] is None else f", of {decimal(facts['free_bytes'])} free"
    print(
        f"\n{len(fires)} {'simulated ' * facts['simulated']}fire(s), {facts['pixels']:,} pixels.\n"
        f"To download: about {decimal(facts['download_bytes'])}. To store in {facts['out']}: about "
        f"{decimal(max(facts['needed_bytes'], 0))}{room}."
    )
    if not facts["fits"]:
        print("That does not fit. Free space, change --out, lower labels.margin_m, or use --table-only.")


def plan(study: StudyFile, out: Out = None, table_only: TableOnly = False, as_json: Json = False) -> None:
    """Show what a study will download and store, and which fires would fail. Writes nothing."""
    from embercube.steps import plan as step

    facts = step.plan(study, out, table_only=table_only)
    (print_json if as_json else _show)(facts)
    if not facts["fits"] or (not facts["fires"] and all(p["bad_input"] for p in facts["problems"])):
        raise typer.Exit(2)
    if facts["problems"]:
        raise typer.Exit(1)
