"""Read a column of ignition dates. A value with two readings is refused, never guessed."""

import datetime as dt
import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from dateutil import parser

from embercube.cube.fires.schemas import as_text
from embercube.cube.missing import UNKNOWN

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
THIS_YEAR = dt.date.today().year
LAST_YEAR = 2100
SPREADSHEET_ZERO = dt.date(1899, 12, 30)
NO_DATE = UNKNOWN | {"0", "nat"}
THREE_NUMBERS = re.compile(r"(\d{1,4})[-/. ] ?(\d{1,2})[-/. ] ?(\d{1,4})\.?(?:,?[ T]+\d{1,2}:\d\d.*)?")
PACKED_TIME = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)[0-2]\d[0-5]\d(?:[0-5]\d)?")
Readings = dict[str, dt.date]
"""The dates that a text can mean, by the order of its fields."""


def _valid(last_year: int, **fields: tuple[str, str, str]) -> Readings:
    readings = {}
    for order, (year, month, day) in fields.items():
        number = int(year)
        if len(year) == 2:
            number += 2000 if 2000 + number <= THIS_YEAR else 1900
        with suppress(ValueError):
            if 1800 <= number <= last_year:
                readings[order] = dt.date(number, int(month), int(day))
    return readings


def _packed(text: str) -> Readings:
    """Read seven or eight digits. A numeric column drops the leading zero, and a typist any other."""
    full = text.zfill(8)
    fields = {"mdy": (full[4:], full[:2], full[2:4]), "dmy": (full[4:], full[2:4], full[:2])}
    fields["ymd"] = (text[:4], text[4:-2], text[-2:])
    if len(text) == 8:
        return _valid(THIS_YEAR, **fields)
    readings = _valid(THIS_YEAR, **fields, short_day=(text[:4], text[4:6], text[6:]))
    if 1800 <= int(text[:4]) <= THIS_YEAR and 1 <= int(text[4:]) <= 366:
        readings["day_of_year"] = dt.date(int(text[:4]), 1, 1) + dt.timedelta(int(text[4:]) - 1)
    return readings


def _number(text: str) -> Readings:
    number = int(text)
    if number > 0 and len(text) in (7, 8):
        return _packed(text)
    if (match := PACKED_TIME.fullmatch(text)) and number % 3_600_000 and (found := _packed(match[1])):
        return found
    if 1e10 <= abs(number) < 5e12:
        return {"plain": EPOCH + dt.timedelta(milliseconds=number)}
    if 1e9 <= number < (THIS_YEAR - 1969) * 365.25 * 86400:
        return {"plain": EPOCH + dt.timedelta(seconds=number)}
    return {}


def _spelt_out(text: str) -> Readings:
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        # Two defaults expose a missing day, month or year.
        first, second = (parser.parse(text, default=dt.datetime(2000 + 4 * n, n, n)) for n in (1, 3))
        if first == second:
            return {"plain": first}
    return {}


def _readings(text: str) -> Readings:
    if re.fullmatch(r"-?\d{1,14}(\.0*)?", text):
        return _number(text.partition(".")[0])
    with suppress(ValueError):
        return {"plain": dt.datetime.fromisoformat(text.replace("/", "-"))}
    if match := THREE_NUMBERS.fullmatch(text):
        first, second, third = match.groups()
        if len(first) == 4:
            return _valid(LAST_YEAR, plain=(first, second, third))
        fields = {"dmy": (third, second, first), "mdy": (third, first, second)}
        return _valid(LAST_YEAR, **fields, **({"ymd": (first, second, third)} if len(third) == 2 else {}))
    named_month = re.search(r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", text)
    return _spelt_out(text) if named_month and len(text) < 60 else {}


def _choose(text: str, readings: Readings, order: str | None) -> dt.date | str:
    """Return the one date that a text means, or why there is none."""
    if text.lower() in NO_DATE:
        return "there is no date; fill it in"
    if order in readings and "short_day" not in readings:
        readings = {order: readings[order]}
    dates = sorted(set(readings.values()))
    if len(dates) > 1:
        remedy = "write it as year-month-day"
        if {"dmy", "mdy"} & set(readings):
            remedy = 'set date_order to "dmy" (day first) or "mdy" (month first), or ' + remedy
        return f"the date {text!r} is ambiguous ({' or '.join(map(str, dates))}); {remedy}"
    if (
        not dates
        or not 1800 <= dates[0].year <= LAST_YEAR
        or dates[0].toordinal() == SPREADSHEET_ZERO.toordinal()
    ):
        return f"{text[:60]!r} is not a whole date; write it as year-month-day, such as 2023-07-18"
    return dates[0]


def _column_order(readings: list[Readings], usual: str | None) -> str | None:
    """Return the order that the column's unambiguous values prove, or else the agency's."""
    proven = {next(iter(found)) for found in readings if len(found) == 1} & {"dmy", "mdy"}
    if not proven:
        return usual
    return proven.pop() if len(proven) == 1 else None


def _local_days(moments: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Return the day at the fire for UTC times: a fire on the evening of 31 December belongs to that year."""
    seconds = moments.astype("int64")
    local = seconds + np.round(np.nan_to_num(lon) / 15).astype("int64") * 3600
    # A bare date is exported as midnight, in UTC or on a clock up to two hours ahead of the sun.
    local += np.where(seconds % 3600 == 0, 7200, 0)
    return np.where(seconds % 86400 == 0, seconds, local).astype("datetime64[s]")


def read_dates(
    values: pd.Series, lon: np.ndarray, order: str | None = None, usual: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's day (NaT if it has none), and the reason for each NaT.

    Parameters
    ----------
    lon
        Each row's longitude, which turns a UTC time into a local day.
    order, usual
        The order of day, month and year that the user states, and the one that the agency uses.
    """
    codes, texts = pd.factorize(as_text(values))
    texts = list(texts)
    readings = [_readings(text) for text in texts]
    order = order or _column_order(readings, usual)
    chosen = [_choose(text, found, order) for text, found in zip(texts, readings, strict=True)]
    reasons = np.array([found if isinstance(found, str) else "" for found in chosen], object)[codes]
    clock = ["NaT" if isinstance(found, str) else found.isoformat()[:19] for found in chosen]
    moments = np.array(clock, "datetime64[s]")[codes]
    utc = [isinstance(found, dt.datetime) and found.utcoffset() == dt.timedelta(0) for found in chosen]
    in_utc = np.array(utc, bool)[codes]
    moments[in_utc] = _local_days(moments[in_utc], lon[in_utc])
    return moments.astype("datetime64[D]"), reasons
