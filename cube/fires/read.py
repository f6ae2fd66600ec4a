"""Read the fires of one file, feed or activation."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd
from pydantic import ValidationError

from embercube.cube.choices import any_case
from embercube.cube.errors import InputError, nearest
from embercube.cube.fires.cems import activation_rows
from embercube.cube.fires.copies import Copies
from embercube.cube.fires.entry import ACTIVATION, FireEntry
from embercube.cube.fires.events import join_events
from embercube.cube.fires.feeds import FEEDS, feed_rows
from embercube.cube.fires.filters import check_names, exclusions, expected_fire, names_as_asked
from embercube.cube.fires.rows import BadRow, file_rows
from embercube.cube.geometry import hectares
from embercube.cube.io import arcgis
from embercube.cube.names import day_texts, file_key, unique_names
from embercube.cube.reasons import by_reason
from embercube.zarr_store.location import redact

COLUMNS = ["name", "date", "area_ha", "geometry"]


class UnusableRows(UserWarning):
    """Some rows of a perimeter file were left out."""


def describe(problems: Sequence[BadRow]) -> str:
    """Return one line for each cause of unusable rows."""
    several = len({problem.file for problem in problems}) > 1
    rows = [f"row {x.row} of {Path(x.file).name}" if several else f"row {x.row}" for x in problems]
    return "\n".join(by_reason(zip(rows, map(str, problems), strict=True)))


def summary(fires: pd.DataFrame) -> str:
    """Say how many of `read_entry`'s fires are studied, and what left out the others."""
    studied, agencies = fires[fires["studied"]], ", ".join(sorted(set(fires["agency"]) - {""}))
    text = f"{len(studied):,} fire{'s' * (len(studied) != 1)}, {studied['area_ha'].sum():,.0f} ha"
    text += f" ({agencies})." if agencies else "."
    if undated := studied["year_only"].sum():
        text += f" Known only by their year: {undated:,}."
    counts = fires["excluded_by"][~fires["studied"]].value_counts()
    left_out = ", ".join(f"{count:,} by {key}" for key, count in counts.items())
    return f"{text} Not studied: {left_out.replace('by prescribed', 'prescribed')}." if left_out else text


def hand_over(found: Sequence[BadRow], problems: list[BadRow] | None) -> None:
    """Add problems to the caller's list, or warn a caller who keeps none."""
    if problems is not None:
        problems.extend(found)
    elif wanted := [problem for problem in found if problem.wanted]:
        warnings.warn(f"Rows were left out:\n{describe(wanted)}", UnusableRows, stacklevel=3)


def make_entry(source: str | Path, **options: Any) -> FireEntry:
    """Return the entry for a path, a feed's name or an activation code, without the options that are None."""
    word = "" if "://" in str(source) or Path(source).exists() else str(source)
    kind = "cems" if ACTIVATION.fullmatch(word) else "feed" if word.lower() in FEEDS else "path"
    options = {key: value for key, value in options.items() if value is not None}
    options = {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}
    try:
        return FireEntry.model_validate(any_case(FireEntry, {kind: str(source), **options}))
    except ValidationError as error:
        first = error.errors()[0]
        key, cause = "".join(map(str, first["loc"][:1])), first["msg"].removeprefix("Value error, ") + "."
        if first["type"] == "extra_forbidden":
            cause = f"there is no such option. {nearest(key, FireEntry.model_fields)}"
        raise InputError(": ".join(filter(None, [redact(str(source)), key, cause]))) from None


def _problems(rows: pd.DataFrame, entry: FireEntry) -> list[BadRow]:
    if rows.empty:
        return []
    rows = rows.assign(given=rows["name"], area_ha=hectares(rows["geometry"].to_numpy()))
    rows["wanted"] = exclusions(rows, entry) == ""
    fields = rows[["file", "row", "field", "problem", "name", "wanted"]]
    return [BadRow(*values) for values in fields.itertuples(index=False)]


def _name_apart(fires: pd.DataFrame) -> None:
    """Name the studied fires as if the file held no other, so that no other fire can rename one."""
    studied = fires["studied"]
    fires.loc[studied, "name"] = own = unique_names(fires[studied])
    fires.loc[~studied, "name"] = unique_names(fires[~studied], set(map(file_key, own)))


def read_entry(entry: FireEntry, copies: Copies | None = None) -> tuple[gpd.GeoDataFrame, list[BadRow]]:
    """Return all the fires of an entry, studied or not, and the rows that could not be used.

    `excluded_by` is the key of the filter that left a fire out. `copies` stand in for a service that
    does not answer.
    """
    label = redact(entry.origin)
    if entry.cems:
        rows = activation_rows(entry, copies)
    elif entry.feed or arcgis.is_layer(entry.origin):
        rows = feed_rows(entry, copies)
    else:
        rows = file_rows(entry)
    if entry.name and not (entry.names or entry.where):
        rows["name"] = entry.name
    usable = rows["problem"] == ""
    problems = _problems(rows[~usable], entry)
    if not usable.any():
        raise InputError(f"{label} has no usable fire:\n{describe(problems)}")

    # A row whose date is unusable still shows, by its year, that the land burned.
    fires = join_events(rows[usable | (rows["year_only"] & rows["geometry"].notna())])
    fires["name"] = fires["name"].mask(fires["name"] == "", fires["id"])
    fires["given"] = fires["name"]
    unnamed = fires[fires["name"] == ""]
    days = day_texts(unnamed)
    fires.loc[unnamed.index, "name"] = [f"{a}-{b}" for a, b in zip(unnamed["place"], days, strict=True)]
    fires["name"] = names_as_asked(fires, entry)
    check_names(entry, pd.concat([fires["name"], rows["name"]]), label)
    fires["excluded_by"] = exclusions(fires, entry)
    fires.loc[(fires["excluded_by"] == "") & (fires["problem"] != ""), "excluded_by"] = "date"
    passed = fires["excluded_by"] == ""
    if entry.expect and passed.any():
        chosen = expected_fire(fires[passed], entry.expect, label)
        fires.loc[passed & (fires.index != chosen), "excluded_by"] = "expect"
    fires["studied"] = fires["excluded_by"] == ""
    if entry.name:
        fires.loc[fires["studied"], "name"] = entry.name
    _name_apart(fires)
    fires["date"] = fires["date"].astype("datetime64[ns]")
    fires["name"] = fires["name"].astype(str)
    fires["region"] = pd.Series([region or None for region in fires["region"]], dtype=object)
    fires["role"] = pd.Series([entry.role] * len(fires), dtype=object)
    extra = ["year_only", "region", "role", "studied", "prescribed", "excluded_by", "agency", "rows"]
    return gpd.GeoDataFrame(fires[COLUMNS + extra], crs=4326), problems


def read_fires(
    path: str | Path,
    name_column: str | None = None,
    date_column: str | None = None,
    *,
    problems: list[BadRow] | None = None,
    **options: Any,
) -> gpd.GeoDataFrame:
    """Read the fires that a study would take from a perimeter file.

    Parameters
    ----------
    path
        GeoJSON, a shapefile, GeoPackage, GeoParquet, KML or KMZ, a zip or folder of these, in any CRS; an
        ArcGIS layer's URL; a feed (``"effis"``, ``"nifc"``, ``"calfire"``); or a Copernicus EMS code such as
        ``"EMSR675"``.
    name_column, date_column
        Needed only where the columns are not recognised.
    problems
        A list that receives the rows that could not be used. Without it they raise a warning.
    **options
        Any other key of a study's ``[[fires]]`` table, such as ``date``, ``min_ha`` or ``prescribed``.

    Returns
    -------
    geopandas.GeoDataFrame
        One row per fire, in EPSG:4326: ``name, date, area_ha, geometry``. If some are known only by their
        year, they are dated 1 January and a further column ``year_only`` marks them.
    """
    fires, found = read_entry(make_entry(path, name_column=name_column, date_column=date_column, **options))
    hand_over(found, problems)
    fires = fires[fires["studied"]].reset_index(drop=True)
    return fires[[*COLUMNS, "year_only"] if fires["year_only"].any() else COLUMNS]
