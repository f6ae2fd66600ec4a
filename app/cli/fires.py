"""`embercube fires`: show what a perimeter file holds."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from embercube.cli.options import Json, print_json, print_table
from embercube.cube.errors import InputError, nearest

if TYPE_CHECKING:
    from embercube.cube.fires.rows import BadRow

_READING, _FILTERS = "Reading", "Filters"


def _option(help: str, panel: str, **more: Any) -> Any:
    return Option(help=help, rich_help_panel=panel, show_default=False, **more)


Name = Annotated[str | None, _option("One name for the file's fire.", _READING)]
NameColumn = Annotated[str | None, _option("The column of fire names.", _READING)]
Date = Annotated[str | None, _option("One ignition date, such as 2023-07-18.", _READING)]
IdColumn = Annotated[str | None, _option("The column that the rows of one fire share.", _READING)]
DateColumn = Annotated[
    list[str] | None, _option("The column of ignition dates, or three: YEAR,MONTH,DAY.", _READING)
]
YearColumn = Annotated[str | None, _option("The column of years, for fires without a date.", _READING)]
Encoding = Annotated[str | None, _option("The encoding of the text, such as cp1252.", _READING)]
Feed = Annotated[str | None, _option("A feed in place of a file: effis, nifc or calfire.", _READING)]
Root = Annotated[str | None, _option("A URL that stands in for the feed or Copernicus EMS.", _READING)]
DateOrder = Annotated[str | None, _option("How to read 01/02/2024: dmy, mdy or ymd.", _READING)]
Layer = Annotated[str | None, _option("The layer, in a file with several.", _READING)]
Crs = Annotated[str | None, _option("The CRS of a file that states none, such as EPSG:32634.", _READING)]
Since = Annotated[str | None, _option("Only fires from this date on.", _FILTERS)]
Until = Annotated[str | None, _option("Only fires up to this date.", _FILTERS)]
MinHa = Annotated[float | None, _option("Only fires of at least this many hectares.", _FILTERS)]
MaxHa = Annotated[float | None, _option("Only fires of at most this many hectares.", _FILTERS)]
Area = Annotated[
    str | None, _option("Only fires that meet west,south,east,north or a polygon file.", _FILTERS)
]
Names = Annotated[list[str] | None, _option("Only the fire of this name. May be repeated.", _FILTERS)]
Where = Annotated[
    list[str] | None,
    _option("Only fires with this value. May be repeated.", _FILTERS, metavar="COLUMN=VALUE"),
]
Prescribed = Annotated[bool, Option("--prescribed", help="Prescribed burns too.", rich_help_panel=_FILTERS)]


def entry_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return those of a command's arguments that are set keys of a `[[fires]]` table."""
    from embercube.cube.fires.entry import FireEntry

    where: dict[str, list[str]] = {}
    for condition in arguments["where"] or []:
        column, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"--where {condition!r} has no value. Write COLUMN=VALUE, such as STATE=CA.")
        where.setdefault(column.strip(), []).append(value)
    dates = arguments["date_column"]
    if dates and len(dates) == 1 and dates[0].count(",") == 2:
        dates = [name.strip() for name in dates[0].split(",")]
    options = arguments | {"where": where, "date_column": dates}
    given = {key: options.get(key) for key in FireEntry.model_fields if key != "feed"}
    return {key: value for key, value in given.items() if value or isinstance(value, float | str)}


def named_feed(feed: str | None) -> list[str]:
    """Return `--feed` as a list of sources."""
    from embercube.cube.fires.feeds import FEEDS

    if feed is not None and feed.lower() not in FEEDS:
        raise InputError(f"There is no feed {feed!r}. {nearest(feed, FEEDS)}")
    return [feed] if feed else []


def report_problems(problems: "list[BadRow]") -> None:
    """Print the unusable rows, and exit with status 1 if the filters would have kept any."""
    from embercube.cube.fires.read import describe

    wanted = [problem for problem in problems if problem.wanted]
    if len(wanted) < len(problems):
        print(f"Unusable rows outside the filters: {len(problems) - len(wanted):,}.", file=sys.stderr)
    if wanted:
        print(f"Rows left out:\n{describe(wanted)}", file=sys.stderr)
        raise Exit(1)


def fires(
    file: Annotated[
        str | None, Argument(help="A perimeter file, zip, folder, URL or EMSR code.", metavar="FILE")
    ] = None,
    name: Name = None,
    name_column: NameColumn = None,
    id_column: IdColumn = None,
    date: Date = None,
    date_column: DateColumn = None,
    year_column: YearColumn = None,
    date_order: DateOrder = None,
    layer: Layer = None,
    crs: Crs = None,
    encoding: Encoding = None,
    feed: Feed = None,
    root: Root = None,
    since: Since = None,
    until: Until = None,
    min_ha: MinHa = None,
    max_ha: MaxHa = None,
    area: Area = None,
    names: Names = None,
    where: Where = None,
    prescribed: Prescribed = False,
    json: Json = False,
) -> None:
    """Show the fires in a perimeter file, as a study would read them."""
    options = entry_options(locals())

    from embercube.cube.fires.read import make_entry, read_entry, summary
    from embercube.cube.names import day_texts

    if len(sources := [*filter(None, [file]), *named_feed(feed)]) != 1:
        raise InputError("Give either a perimeter file or --feed.")
    table, problems = read_entry(make_entry(sources[0], **options))
    bounds = table.bounds
    shown = table.drop(columns=["geometry", "region", "role"]).assign(
        date=day_texts(table),
        area_ha=table["area_ha"].round(2),
        lon=bounds[["minx", "maxx"]].mean(axis=1).round(4),
        lat=bounds[["miny", "maxy"]].mean(axis=1).round(4),
    )
    if json:
        print_json({"fires": shown.to_dict("records"), "problems": [vars(problem) for problem in problems]})
    else:
        rows = [
            [fire.name, fire.date, f"{fire.area_ha:,.1f}", f"{fire.lon:.3f}", f"{fire.lat:.3f}", fire.rows]
            for fire in shown[shown["studied"]].itertuples()
        ]
        if rows:
            print_table(["name", "date", "area_ha", "lon", "lat", "rows"], rows)
        print(summary(table))
    report_problems(problems)
