"""`evaluate`, for a study or for anyone's labelled table."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import embercube as ec
from embercube.cli.closing import close
from embercube.cli.options import LightGBM, Only, Out, TableOnly, computes
from embercube.cube.errors import InputError


def _column(what: str) -> Any:
    return Option(help=f"Table: the column of {what}.", metavar="NAME")


@computes
def evaluate(
    source: Annotated[
        Path, Argument(metavar="STUDY_OR_TABLE", help="A study, or a Parquet, CSV or Excel table.")
    ],
    out: Out = None,
    only: Only = None,
    lightgbm: LightGBM = False,
    features: Annotated[
        list[str] | None,
        Option(help="Table: a descriptor and its columns or patterns, such as 'mine=A*,slope'. Repeatable."),
    ] = None,
    categorical: Annotated[list[str] | None, Option(help="Table: a feature that holds classes.")] = None,
    reference: Annotated[str | None, Option(help="Table: the descriptor to measure gains against.")] = None,
    fire_column: Annotated[str | None, _column("event names")] = None,
    burned_column: Annotated[str | None, _column("labels")] = None,
    lon_column: Annotated[str | None, _column("longitudes")] = None,
    lat_column: Annotated[str | None, _column("latitudes")] = None,
    date_column: Annotated[str | None, _column("ignition dates")] = None,
    region_column: Annotated[str | None, _column("region names")] = None,
    role_column: Annotated[str | None, _column("roles, benchmark or pair")] = None,
    block_column: Annotated[str | None, _column("block numbers")] = None,
    date_order: Annotated[str | None, Option(help="Table: dmy or mdy, for dates such as 01/02/2024.")] = None,
    crs: Annotated[str | None, Option(help="Table: the CRS of x and y, such as EPSG:32736.")] = None,
    encoding: Annotated[str | None, Option(help="Table: that of a CSV file. Default: UTF-8.")] = None,
    block_m: Annotated[float | None, Option(help="Table: side of the blocks. Default: 5000.")] = None,
    seed: Annotated[int | None, Option(help="Table: the random seed. Default: 0.", min=0)] = None,
    table_only: TableOnly = False,
    **cluster: Any,
) -> None:
    """Run the experiments on a study, or on a labelled table."""
    common: dict[str, Any] = {"only": only, "lightgbm": lightgbm, **cluster}
    named = {"fire": fire_column, "burned": burned_column, "lon": lon_column, "lat": lat_column}
    named |= {"date": date_column, "region": region_column, "role": role_column, "block": block_column}
    columns = {role: name for role, name in named.items() if name is not None}
    table: dict[str, Any] = {
        "columns": columns or None,
        "categorical": categorical,
        "block_m": block_m,
        "seed": seed,
    }
    table |= {"date_order": date_order, "crs": crs, "encoding": encoding, "reference": reference}
    given: dict[str, Any] = {option: value for option, value in table.items() if value is not None}
    if not features:
        if given and source.suffix.lower() == ".toml":
            raise InputError(f"The options marked Table do not apply to a study. Set them in {source}.")
        close(ec.evaluate(source, out=out, table_only=table_only, **common))
        return
    descriptors: dict[str, list[str]] = {}
    for feature in features:
        name, equals, patterns = feature.partition("=")
        own = descriptors.setdefault(name.strip() if equals else name.strip("*?_ ") or "features", [])
        own += [pattern.strip() for pattern in (patterns if equals else feature).split(",")]
    result = ec.evaluate(source, descriptors, out=out or f"{source.stem}-results", **common, **given)
    close(result, report=True)
