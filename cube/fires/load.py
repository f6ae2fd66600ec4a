"""Gather the fires of all of a study's entries."""

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from embercube.cube.errors import InputError
from embercube.cube.fires.copies import Copies
from embercube.cube.fires.entry import FireEntry
from embercube.cube.fires.read import describe, hand_over, read_entry, summary
from embercube.cube.fires.rows import BadRow
from embercube.cube.geometry import hectares, repair
from embercube.cube.names import day_texts, file_key, is_longer_name, slug, unique_names

COLUMNS = ["name", "slug", "date", "year_only", "area_ha", "geometry", "region", "role", "studied", "credit"]
TWIN_DAYS = 14
"""Two entries' fires this close in time, one lying mostly inside the other, are the same fire."""


def _drop_copies(fires: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Keep one of each fire that several entries read from the same rows; a studied one, if any is."""
    keys = pd.concat([fires[["date", "area_ha"]], fires.bounds], axis=1)
    ranked = keys.loc[fires.sort_values("studied", ascending=False, kind="stable").index]
    copies = ranked.duplicated().reindex(fires.index)
    return fires[~copies | fires["studied"]].reset_index(drop=True)


def _settle_twins(fires: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Keep another entry's outline of a studied fire from counting as an earlier burn of its land."""
    shapes, dates = fires.geometry.to_numpy().copy(), fires["date"].to_numpy().copy()
    studied, entry = fires["studied"].to_numpy().copy(), fires["entry"].to_numpy()
    names = fires["name"].str.lower().to_numpy()
    own, other = shapely.STRtree(shapes).query(shapes[studied])
    own = np.flatnonzero(studied)[own]
    year_only, years = fires["year_only"].to_numpy(), dates.astype("datetime64[Y]")
    close = (entry[own] != entry[other]) & np.where(
        year_only[own] | year_only[other],
        years[own] == years[other],
        abs(dates[own] - dates[other]) <= np.timedelta64(TWIN_DAYS, "D"),
    )
    for fire, twin in zip(own[close], other[close], strict=True):
        if not studied[fire] or shapes[twin] is None:
            continue
        shared = shapes[fire].intersection(shapes[twin]).area
        smaller, larger = sorted([shapes[fire].area, shapes[twin].area])
        if shared < smaller / 2:
            continue
        if not studied[twin] or names[fire] == names[twin] or year_only[twin]:
            # What only the twin shows as burned stays burned land.
            studied[twin] = False
            shapes[twin] = repair(shapely.difference(shapes[[twin]], shapes[fire]))[0]
        elif shared >= larger / 2 and not year_only[fire]:
            dates[[fire, twin]] = dates[[fire, twin]].min()
    fires = fires.assign(geometry=shapes, date=dates, studied=studied, area_ha=hectares(shapes))
    return fires[~shapely.is_missing(shapes)].set_crs(4326).reset_index(drop=True)


def _name_apart(fires: gpd.GeoDataFrame) -> pd.Series:
    """Let studied fires, then earlier entries, keep their names, so that a new entry renames nothing."""
    names: dict[int, str] = {}
    taken: set[str] = set()
    for _, group in fires.groupby([~fires["studied"], "entry"]):
        names.update(zip(group.index, own := unique_names(group, taken), strict=True))
        taken.update(map(file_key, own))
    return pd.Series(names)


def _with_former_names(fires: gpd.GeoDataFrame, former: Sequence[tuple[str, str]]) -> list[str]:
    """Return the names, with the year, date or position that a studied fire was once stored under."""
    names, studied = fires["name"].tolist(), np.flatnonzero(fires["studied"])
    in_use, days = {names[row] for row in studied}, day_texts(fires)
    by_day: dict[str, list[str]] = {}
    for name, day in former:
        by_day.setdefault(day, []).append(name)
    for row in studied:
        stored = by_day.get(days[row], [])
        longer = [
            name for name in stored if name not in in_use and is_longer_name(name, names[row], days[row])
        ]
        if len(longer) == 1 and names[row] not in stored:
            names[row] = longer[0]
    return names


def load_fires(
    entries: Sequence[FireEntry],
    problems: list[BadRow] | None = None,
    copies: Copies | None = None,
    former_names: Sequence[tuple[str, str]] = (),
) -> gpd.GeoDataFrame:
    """Return one row per fire in EPSG:4326, with the `COLUMNS`.

    Fires that are not `studied` still count as burned land. One that is `year_only` is dated 1 January, and
    may have begun on any day of that year. Unusable rows are added to `problems`, or raise a warning if no
    list is given. An unusable entry, or no fire to study, raises `InputError`.

    `former_names` are the names and dates of an output of format 1, in which unstudied namesakes counted too.
    """
    if not entries:
        raise InputError("The study has no fires. Add a [[fires]] table with a path, a feed or a cems code.")
    tables, found = [], []
    for number, entry in enumerate(entries):
        table, unusable = read_entry(entry, copies)
        tables.append(table.assign(entry=number, credit=entry.credit or table["agency"]))
        found += unusable
    fires = pd.concat(tables, ignore_index=True)
    if not fires["studied"].any():
        advice = "Loosen the filters" + ", or set prescribed = true" * fires["prescribed"].any().item()
        wanted = describe([problem for problem in found if problem.wanted])
        raise InputError(f"No fire is left to study: {summary(fires)} {advice}.\n{wanted}".strip())
    hand_over(list(dict.fromkeys(found)), problems)
    if len(entries) > 1:
        fires = _settle_twins(_drop_copies(fires))
        fires["name"] = _name_apart(fires)
    if former_names:
        fires["name"] = _with_former_names(fires, former_names)
        fires["name"] = _name_apart(fires)
    fires["slug"] = [slug(name) for name in fires["name"].tolist()]
    return fires[COLUMNS]
