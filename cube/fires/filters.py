"""Decide which of an entry's fires are studied."""

import numpy as np
import pandas as pd
import shapely

from embercube.cube.errors import InputError, nearest
from embercube.cube.fires.entry import Expectation, FireEntry
from embercube.cube.geometry import within_distance
from embercube.cube.io.vectors import read_outline
from embercube.cube.names import day_texts, longer_names, unique_names


def exclusions(fires: pd.DataFrame, entry: FireEntry) -> np.ndarray:
    """Return the key of the first filter that leaves each fire out, or an empty text.

    What is not known about a fire, such as its date, does not leave it out.
    """
    shapes = fires["geometry"].to_numpy()
    dates = fires["date"].mask(fires["year_only"])
    year = fires["date"].dt.year.fillna(fires["year"])
    fails = {"where": ~fires["matches"]}
    if entry.names is not None:
        wanted = [name.strip().lower() for name in entry.names]
        fails["names"] = ~(fires["name"].str.lower().isin(wanted) | fires["given"].str.lower().isin(wanted))
    if entry.since:
        fails["since"] = (dates < pd.Timestamp(entry.since)) | (year < entry.since.year)
    if entry.until:
        fails["until"] = (dates > pd.Timestamp(entry.until)) | (year > entry.until.year)
    if entry.min_ha is not None:
        fails["min_ha"] = fires["area_ha"] < entry.min_ha
    if entry.max_ha is not None:
        fails["max_ha"] = fires["area_ha"] > entry.max_ha
    if entry.area is not None:
        area = read_outline(entry.area)
        shapely.prepare(area)
        fails["area"] = ~shapely.intersects(area, shapes) & ~shapely.is_missing(shapes)
    if not entry.prescribed:
        fails["prescribed"] = fires["prescribed"]
    return np.select([np.asarray(fail, bool) for fail in fails.values()], list(fails), "").astype(object)


def names_as_asked(fires: pd.DataFrame, entry: FireEntry) -> list[str]:
    """Return the fires' names, with the year, date or position where `names` asks for a fire in that way."""
    names = fires["name"].tolist()
    wanted = {name.strip().lower() for name in entry.names or ()} - {name.lower() for name in names}
    if not wanted:
        return names
    bounds = shapely.bounds(fires["geometry"].to_numpy())
    for row, (day, apart) in enumerate(zip(day_texts(fires), unique_names(fires), strict=True)):
        forms = [apart, *longer_names(names[row], day, bounds[row])]
        names[row] = next((form for form in forms if form.lower() in wanted), names[row])
    return names


def check_names(entry: FireEntry, known: pd.Series, label: str) -> None:
    """Refuse a name in `names` that no row has."""
    present = set(known.str.lower()) if entry.names else set()
    for name in entry.names or ():
        if name.strip().lower() not in present:
            raise InputError(
                f"{label} has no fire named {name!r}. {nearest(name, known[known != ''].unique())}"
            )


def expected_fire(fires: pd.DataFrame, expect: Expectation, label: str) -> int:
    """Return the index of the largest fire at the expected place and date."""
    shapes = np.append(fires["geometry"].to_numpy(), shapely.Point(expect.lon, expect.lat))
    pairs = np.array([np.full(len(fires), len(fires)), np.arange(len(fires))])
    fits = within_distance(shapes, pairs, expect.within_km * 1000)
    wanted = f"within {expect.within_km:g} km of lon {expect.lon:g}, lat {expect.lat:g}"
    if expect.date:
        close = (fires["date"] - pd.Timestamp(expect.date)).dt.days.abs() <= expect.within_days
        fits &= close.mask(fires["year_only"], fires["date"].dt.year == expect.date.year).to_numpy(bool)
        wanted += f" and {expect.within_days} days of {expect.date}"
    if not fits.any():
        largest = fires.loc[fires["area_ha"].idxmax()]
        centre = largest["geometry"].centroid
        raise InputError(
            f"{label} has no fire {wanted}. Its largest is of {largest['date']:%Y-%m-%d}, at "
            f"lon {centre.x:.2f}, lat {centre.y:.2f}. Check the code or file, or correct expect."
        )
    return fires["area_ha"][fits].idxmax()
