"""`map` and `backtest`."""

import textwrap
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import embercube as ec
from embercube.cli.closing import close, print_outdated
from embercube.cli.options import Out, StudyFile, TableOnly, computes, print_table
from embercube.cube.errors import InputError

if TYPE_CHECKING:
    from embercube.result import Result

MOST_ROWS = 48


def _option(text: str, *names: str) -> Any:
    return Option(*names, help=text, show_default=False)


Area = Annotated[str | None, _option("A polygon file, or west,south,east,north in degrees.")]
Descriptor = Annotated[
    str | None, _option("One descriptor or combination. Default: that of [map], else all.")
]
Learner = Annotated[str | None, _option("linear or lightgbm. Default: that of [map].")]


def _say(paragraph: str) -> None:
    print(textwrap.fill("".join(filter(str.isprintable, paragraph)), 105))


def _show_summary(rows: list[dict[str, Any]]) -> None:
    from embercube.maps.record import summary_cells

    if rows:
        print()
        print_table(*summary_cells(rows))


def _close_fires(result: "Result") -> None:
    first = result["maps"].drop_duplicates("fire").fillna({"path": "-"})
    if len(first) <= MOST_ROWS:
        print_table(["fire", "map", "scored by"], first[["fire", "path", "note"]].to_numpy().tolist())
    else:
        print_table(["scored by", "fires"], [list(row) for row in first["note"].value_counts().items()])
    close(result)


@computes
def map_(
    study: StudyFile,
    out: Out = None,
    area: Area = None,
    year: Annotated[
        int | None, _option("The year that the map is for. Descriptors are of the year before.")
    ] = None,
    train: Annotated[
        list[str] | None, _option("A training fire; repeat it, or give `all`. Default: earlier fires nearby.")
    ] = None,
    model: Annotated[str | None, _option("The model.zip of another map, instead of training.")] = None,
    descriptor: Descriptor = None,
    learner: Learner = None,
    zones: Annotated[str | None, _option("A polygon file to sum the map over.")] = None,
    name: Annotated[
        str | None, _option("The folder under maps/. Default: the area's name and the year.")
    ] = None,
    no_backtest: Annotated[bool, _option("Do not test such maps on later fires.", "--no-backtest")] = False,
    table_only: TableOnly = False,
    **cluster: Any,
) -> None:
    """Map each fire out of fold or, with --area and --year, any area."""
    given: dict[str, Any] = {
        "train": train or None,
        "model": model,
        "descriptor": descriptor,
        "learner": learner,
    }
    given |= {"year": year, "zones": zones, "name": name}
    if area is None:
        for key in (key for key, value in given.items() if value is not None):
            raise InputError(
                f"--{key} is for the map of an area. Add --area, or leave it out to map each fire."
            )
        _close_fires(ec.map(study, out, table_only=table_only, **cluster))
        return
    from embercube.mapping import map_area
    from embercube.maps.record import notes

    result = map_area(
        study, area, out=out, backtest=not no_backtest, table_only=table_only, **given, **cluster
    )
    verdict, *others = notes(result.record)
    _say(verdict)
    _show_summary(result.record["backtest_summary"])
    for paragraph in others:
        print()
        _say(paragraph)
    print_outdated(result.folder.rsplit("/", 2)[0])
    print(f"\nThe map is in {result.folder}; start with index.html.")
    if result.problems:
        print(f"{len(result.problems)} failure(s)")
        raise typer.Exit(1)


@computes
def backtest(
    study: StudyFile,
    out: Out = None,
    area: Area = None,
    descriptor: Descriptor = None,
    learner: Learner = None,
    table_only: TableOnly = False,
    **cluster: Any,
) -> None:
    """Test each year's map on that year's fires, beside the usual forest and fire density alone."""
    from embercube import mapping
    from embercube.maps.verdict import verdict

    result = mapping.backtest(
        study, out, area=area, descriptor=descriptor, learner=learner, table_only=table_only, **cluster
    )
    table = result["backtest"]
    _say(verdict(result["backtest_summary"], table))
    _show_summary(result["backtest_summary"].to_dict("records"))
    overall = table[table["scope"] == "overall"]
    years = overall.pivot(index=["year", "region", "fires"], columns="model", values="fire_auc")
    if 0 < len(years) <= MOST_ROWS:
        shown = years[["map", "forest", "history"]].map("{:.2f}".format).reset_index()
        print_table(list(shown), shown.to_numpy().tolist(), "\nFire AUC by year")
    if len(skipped := result["backtest_skipped"]):
        print(f"\n{len(skipped)} year(s) or descriptor(s) left out; see results/backtest_skipped.csv")
    close(result)
