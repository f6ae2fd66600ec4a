"""`plan`."""

import calendar
from collections.abc import Iterable
from typing import Any

import typer
from rich.filesize import decimal

from embercube.cli.area import AreaOption, GridCrs, Name, Resolution, Years, require_area, show_area_plan
from embercube.cli.map_plan import MapYear, is_map_plan, show_map_plan
from embercube.cli.options import Json, Out, StudyFile, TableOnly, print_json, print_table
from embercube.cube.reasons import by_reason, too_small_note

MOST_LISTED = 20
Facts = dict[str, Any]


def _coverage(descriptor: Facts) -> str:
    share = descriptor.get("coverage")
    return "absent" if "absent" in descriptor else "unknown" if share is None else f"{share:.1%}"


def _sum_up(facts: Facts) -> None:
    fires, years = facts["fires"], sorted({fire["date"][:4] for fire in facts["fires"]})
    span = f" of {'–'.join(dict.fromkeys([years[0], years[-1]]))}" if years else ""
    room = "" if facts["free_bytes"] is None else f", of {decimal(facts['free_bytes'])} free"
    print(
        f"{len(fires):,} {'simulated ' * facts['simulated']}fire(s){span}, "
        f"{sum(fire['area_ha'] for fire in fires):,.0f} ha, {facts['pixels']:,} pixels.\n"
        f"To download: about {decimal(facts['download_bytes'])}. To store in {facts['out']}: about "
        f"{decimal(max(facts['needed_bytes'], 0))}{room}."
    )
    if not facts["fits"]:
        print("That does not fit. Free space, change --out, lower labels.margin_m, or use --table-only.")
    if facts["too_small"]:
        print(too_small_note(facts["too_small"]))
    if facts["problems"]:
        print(f"Would fail: {len(facts['problems']):,}.")


def _print_descriptors(fires: list[Facts]) -> None:
    rows = []
    for name in fires[0]["descriptors"]:
        present = [own for fire in fires if "absent" not in (own := fire["descriptors"][name])]
        shares = [own["coverage"] for own in present if own.get("coverage") is not None]
        rows.append([name, f"{len(present):,}", f"{min(shares):.1%}" if shares else "-"])
    print_table(["descriptor", "fires that have it", "least coverage"], rows, " ")


def _print_reasons(title: str, reasons: Iterable[tuple[str, str]]) -> None:
    """Print each reason once, with the fires that share it."""
    if lines := by_reason((fire, f"{fire}: {reason}") for fire, reason in reasons):
        print(f"\n{title}", *("".join(filter(str.isprintable, line)) for line in lines), sep="\n")


def _print_fires(fires: list[Facts]) -> None:
    title = " "
    if len(fires) > MOST_LISTED:
        title = f"\nThe {MOST_LISTED} largest fires; --json lists all"
        fires = sorted(fires, key=lambda fire: -fire["area_ha"])[:MOST_LISTED]
    header = ["fire", "date", "ha", "pixels", "download", "disk"]
    header += [f"{name} coverage" for name in fires[0]["descriptors"]]
    rows = [
        [
            *(fire["name"], fire["date"], f"{fire['area_ha']:,.0f}", f"{fire['pixels']:,}"),
            *("built" if fire["built"] else decimal(fire["download_bytes"]), decimal(fire["disk_bytes"])),
            *map(_coverage, fire["descriptors"].values()),
        ]
        for fire in fires
    ]
    print_table(header, rows, title)
    scenes = [
        [fire["name"], name, own["year"], *own["scenes_per_month"]]
        for fire in fires
        for name, own in fire["descriptors"].items()
        if "scenes_per_month" in own
    ]
    if scenes:
        print_table(["fire", "descriptor", "year", *calendar.month_abbr[1:]], scenes, "\nScenes per month")


def _show(facts: Facts) -> None:
    fires = facts["fires"]
    _sum_up(facts)
    if fires:
        _print_descriptors(fires)
    absent = [
        (fire["name"], f"{name}: {own['absent']}")
        for fire in fires
        for name, own in fire["descriptors"].items()
        if "absent" in own
    ]
    _print_reasons("Left out", absent)
    _print_reasons("Would fail", [(problem["fire"], problem["cause"]) for problem in facts["problems"]])
    if fires:
        _print_fires(fires)


def plan(
    study: StudyFile,
    out: Out = None,
    area: AreaOption = None,
    year: MapYear = None,
    years: Years = None,
    name: Name = None,
    resolution: Resolution = None,
    crs: GridCrs = None,
    table_only: TableOnly = False,
    as_json: Json = False,
) -> None:
    """Show what a study will download and store, and which fires would fail. Writes nothing."""
    require_area(area, table_only, years, name, resolution, crs)
    if is_map_plan(study, area, year, years, name, resolution, crs):
        from embercube.mapping import plan_map

        (print_json if as_json else show_map_plan)(plan_map(study, area, year, out))
        return
    if area is not None:
        from embercube.steps.area_cube import plan_area

        facts = plan_area(study, area, years, out, name=name, resolution_m=resolution, crs=crs)
        (print_json if as_json else show_area_plan)(facts)
        raise typer.Exit(0 if facts["fits"] else 2)
    from embercube.steps import plan as step

    facts = step.plan(study, out, table_only=table_only)
    (print_json if as_json else _show)(facts)
    if not facts["fits"] or (not facts["fires"] and all(p["bad_input"] for p in facts["problems"])):
        raise typer.Exit(2)
    if facts["problems"]:
        raise typer.Exit(1)
