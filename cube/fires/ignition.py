"""Find when each row's fire began: its date, or failing that its year."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from embercube.cube.errors import InputError
from embercube.cube.fires import schemas
from embercube.cube.fires.dates import LAST_YEAR, NO_DATE, column_order, is_blank, read_dates
from embercube.cube.fires.entry import FireEntry
from embercube.cube.fires.schemas import Schema, as_text, known_column, plain, require_column

PARTS = {
    "y": r"year|yr$|^(ano|any|anno|annee|jahr|y+)$",
    "m": r"month|mon$|^(mes|mese|mois|monat|m+)$",
    "d": r"day|^(dia|giorno|jour|tag|d+)$",
}
"""What the columns of a date's year, month and day are called."""
ANY_DATE = re.compile("date|fecha|datum", re.IGNORECASE)
YEAR_LAST = r"\d\d?[-/. ]+\d\d?[-/. ]+\d\d"
SEASON_SHIFTS = (-6, -3, 3, 6)
"""In months: a season starts in July, April or October, and is named after the year it starts or ends in."""
SEASON_ROWS = 3
"""So many rows that differ from their year as a fire season does show that the column counts seasons."""


@dataclass(frozen=True)
class DateColumn:
    """A layer's dates as text."""

    name: str
    """What messages call it."""
    texts: pd.Series
    order: str | None
    """Of day, month and year, if the user or the names of three columns state it."""


def _joined(frame: pd.DataFrame, columns: list[str], order: str | None) -> DateColumn:
    """Join the columns of a year, a month and a day. A row without a month or a day keeps its year."""
    roles = [next((key for key in PARTS if re.search(PARTS[key], plain(name))), "?") for name in columns]
    order = "".join(roles) if set(roles) == set(PARTS) else order or "ymd"
    year, month, day = (as_text(frame[columns[order.index(key)]]) for key in "ymd")
    texts = (year.str.zfill(2) + "/" + month + "/" + day.str.zfill(2)).mask(
        is_blank(year) | is_blank(month) | is_blank(day), year
    )
    return DateColumn(", ".join(columns), texts, "ymd")


def date_column(frame: pd.DataFrame, schema: Schema, entry: FireEntry, label: str) -> DateColumn | None:
    """Return the dates in the columns that the entry names, or else in those that are recognised."""
    if isinstance(entry.date_column, tuple):
        columns = [require_column(frame, name, label=label) for name in entry.date_column]
        return _joined(frame, columns, entry.date_order)
    if entry.date_column:
        column = require_column(frame, entry.date_column, label=label)
        return DateColumn(column, as_text(frame[column]), entry.date_order)
    if found := known_column(frame, *schema.dates):
        texts = as_text(frame[found])
        if second := known_column(frame, *schema.second_dates):
            texts = texts.mask(is_blank(texts), as_text(frame[second]))
        return DateColumn(found, texts, entry.date_order)
    for aliases in schemas.DATE_PARTS:
        if all(parts := [known_column(frame, alias) or "" for alias in aliases]):
            return _joined(frame, parts, "ymd")
    return None


def shared_order(columns: list[DateColumn]) -> str | None:
    """Return the order of day and month that several layers prove together, if their columns match."""
    if len(columns) < 2 or len({plain(column.name) for column in columns}) > 1:
        return None
    return column_order(pd.concat([column.texts for column in columns]))


def _order_of_other_dates(frame: pd.DataFrame, texts: pd.Series) -> str | None:
    """Return the order of day and month that a layer's other dates prove, such as those of containment."""
    if not texts.str.match(YEAR_LAST).any():
        return None
    others = [as_text(frame[name]) for name in frame if ANY_DATE.search(str(name))]
    dates = pd.concat([texts, *others])
    return column_order(dates[dates.str.match(YEAR_LAST)])


def no_date(frame: pd.DataFrame, label: str) -> InputError:
    """Return the error for a layer in which no date is found."""
    columns = ", ".join([str(column) for column in frame if column != "geometry"][:30]) or "none"
    year = known_column(frame, *schemas.YEARS)
    by_year = f" If only the year is known, set year_column to {year!r} (--year-column)." if year else ""
    return InputError(
        f"{label} has no ignition date. Set date, such as 2023-07-18, or date_column to the column that "
        f"holds it (--date and --date-column on the command line).{by_year} Its columns: {columns}."
    )


def _years(texts: pd.Series) -> np.ndarray:
    digits = texts.str.extract(r"^(\d{4})(?:[.,]0*)?$")[0].to_numpy(float, na_value=np.nan)
    return np.where((digits >= 1800) & (digits <= LAST_YEAR), digits, np.nan)


def _year_of(days: np.ndarray) -> np.ndarray:
    return np.where(np.isnat(days), np.nan, days.astype("datetime64[Y]").astype(int) + 1970)


def _season_years(days: np.ndarray, years: np.ndarray) -> np.ndarray | None:
    """Return the season of each day, if the stated years are seasons that span New Year."""
    known = ~np.isnat(days) & ~np.isnan(years)
    wrong = (known & (_year_of(days) != years)).sum()
    if wrong < SEASON_ROWS:
        return None
    months = days.astype("datetime64[M]")
    shifted = [_year_of(months + np.timedelta64(shift, "M")) for shift in SEASON_SHIFTS]
    best = min(shifted, key=lambda seasons: (known & (seasons != years)).sum())
    return best if (known & (best != years)).sum() <= wrong / 10 else None


def ignitions(
    frame: pd.DataFrame,
    dates: DateColumn | None,
    schema: Schema,
    entry: FireEntry,
    label: str,
    places: np.ndarray,
    usual: str | None,
) -> pd.DataFrame:
    """Return each row's `date`, `year_only`, stated `year`, and any `problem` with its `field`.

    A row known by its year alone is dated 1 January. So is one whose date is unusable but whose year is
    known. `usual` is the order of day and month in the layers read with this one.
    """
    if entry.date:
        fixed = {"date": pd.Timestamp(entry.date), "year_only": False, "problem": "", "field": "date"}
        return pd.DataFrame(fixed | {"year": np.nan}, frame.index)
    if entry.year_column:
        year_column: str | None = require_column(frame, entry.year_column, label=label)
    elif dates is None:
        raise no_date(frame, label)
    else:
        year_column = None if entry.year_column == "" else known_column(frame, *schemas.YEARS)
    year_texts = as_text(frame[year_column]) if year_column else pd.Series("", frame.index, "string")
    years = _years(year_texts)
    texts = dates.texts if dates else year_texts
    bare = _years(texts)
    by_custom = schema.date_order or (schemas.day_first(dates.name) if dates else None)
    usual = _order_of_other_dates(frame, texts) or usual or by_custom
    days, reasons = read_dates(texts, places, dates.order if dates else None, usual, years, schema.timed)
    reasons[~np.isnan(bare)] = NO_DATE

    seasons = _season_years(days, years)
    # The agency may have taken the year from the same moment in another time zone.
    slack = np.timedelta64(1, "D")
    fitting = [_year_of(days - slack), _year_of(days + slack)] if seasons is None else [seasons]
    contradicted = ~np.isnat(days) & ~np.isnan(years) & (np.array(fitting) != years).all(axis=0)
    for row in np.flatnonzero(contradicted):
        reasons[row] = (
            f"the date {days[row]} is not in the year {years[row]:.0f} that {year_column} gives; correct "
            'one of them, or set year_column = "" to trust the dates'
        )
    days[contradicted] = np.datetime64("NaT", "D")

    calendar_years = np.where(np.isnan(bare) & (seasons is None), years, bare)
    year_only = np.isnat(days) & ~contradicted & ~np.isnan(calendar_years)
    days[year_only] = (calendar_years[year_only].astype(int) - 1970).astype("datetime64[Y]")
    reasons[year_only & (reasons == NO_DATE)] = ""
    if dates is None:
        for row in np.flatnonzero(reasons != ""):
            reasons[row] = f"{texts.iloc[row][:60]!r} is not a year; write four digits, such as 2023"
    found = {"date": days.astype("datetime64[s]"), "year_only": year_only, "problem": reasons}
    return pd.DataFrame(found | {"field": dates.name if dates else year_column, "year": years}, frame.index)
