"""Read a column of ignition dates. A value with two readings is refused, never guessed."""

import datetime as dt
import re
from contextlib import suppress

import numpy as np
import pandas as pd
from dateutil import parser

from embercube.cube.fires.local_days import local_days
from embercube.cube.fires.schemas import as_text
from embercube.cube.io.quiet import quietly
from embercube.cube.missing import UNKNOWN

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
THIS_YEAR = dt.date.today().year
LAST_YEAR = 2100
NO_DATE = "there is no date; fill it in"
PLACEHOLDER = r"[0/.: -]*|1899[-/]12[-/]30.*|(30[/.]12|12/30)[/.]1899.*|-2209161600000"
"""What databases and spreadsheets write for no date: zeros, or the day that they count from."""
SHORT_YEAR = re.compile(r"(\d\d?)([-/. ]) ?\d\d?[-/. ] ?(\d\d)(?!\d).*")
ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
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
    with suppress(ValueError, OverflowError), quietly():
        # Two defaults expose a missing day, month or year.
        first, second = (parser.parse(text, default=dt.datetime(2000 + 4 * n, n, n)) for n in (1, 3))
        if first == second:
            return {"plain": first}
    return {}


def _readings(text: str) -> Readings:
    if re.fullmatch(r"-?\d{1,14}(\.0*)?", text):
        return _number(text.partition(".")[0])
    with suppress(ValueError):
        # A web feature service marks even a plain date as UTC.
        return {"plain": dt.datetime.fromisoformat(re.sub(r"^(.{10})Z$", r"\1", text.replace("/", "-")))}
    if match := THREE_NUMBERS.fullmatch(text):
        first, second, third = match.groups()
        if len(first) == 4:
            return _valid(LAST_YEAR, plain=(first, second, third))
        fields = {"dmy": (third, second, first), "mdy": (third, first, second)}
        return _valid(LAST_YEAR, **fields, **({"ymd": (first, second, third)} if len(third) == 2 else {}))
    named_month = re.search(r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", text)
    return _spelt_out(text) if named_month and len(text) < 60 else {}


def is_blank(texts: pd.Series) -> np.ndarray:
    """Say which texts stand for no date."""
    return (texts.str.lower().isin(UNKNOWN | {"nat"}) | texts.str.fullmatch(PLACEHOLDER)).to_numpy(bool)


def _choose(text: str, readings: Readings, order: str | None) -> dt.date | str:
    """Return the one date that a text means, or why there is none."""
    if order in readings and "short_day" not in readings:
        readings = {order: readings[order]}
    elif order in ("dmy", "mdy") and SHORT_YEAR.fullmatch(text):  # 31/06/18 is a slip, not a day in 1931.
        readings = {key: date for key, date in readings.items() if key != "ymd"}
    dates = sorted(set(readings.values()))
    if len(dates) > 1:
        remedy = "write it as year-month-day"
        orders = [f'"{key}" ({words})' for key, words in ORDERS.items() if key in readings]
        if len(orders) > 1:
            remedy = f"set date_order to {' or '.join(orders)}, or {remedy}"
        return f"the date {text!r} is ambiguous ({' or '.join(map(str, dates))}); {remedy}"
    if not dates or not 1800 <= dates[0].year <= LAST_YEAR:
        return f"{text[:60]!r} is not a whole date; write it as year-month-day, such as 2023-07-18"
    return dates[0]


def _year_comes_last(readings: dict[str, Readings]) -> bool:
    """Say whether a column's two-digit years come last, as in 20/02/18 and 14/06/18.

    Years repeat more than days do. In a tie the year is last, unless hyphens suggest the ISO order.
    """
    short = [match for match in map(SHORT_YEAR.fullmatch, readings) if match]
    year_first = sum(list(readings[match[0]]) == ["ymd"] for match in short)
    if len(short) < 2 or year_first > len(short) / 10:
        return False
    firsts, lasts = (len({int(match[group]) for match in short}) for group in (1, 3))
    return firsts > lasts or (firsts == lasts and short[0][2] != "-")


def _proven_orders(readings: dict[str, Readings]) -> set[str]:
    """Return the orders of day and month that some value of a column can only have."""
    year_last = _year_comes_last(readings)
    possible = [
        set(found) - {"ymd"} if year_last and SHORT_YEAR.fullmatch(text) else set(found)
        for text, found in readings.items()
    ]
    return {order for order in ("dmy", "mdy") if {order} in possible}


def column_order(texts: pd.Series) -> str | None:
    """Return the one order of day and month that a column's values prove, if there is one."""
    proven = _proven_orders({text: _readings(text) for text in texts.unique()})
    return proven.pop() if len(proven) == 1 else None


def _in_year(readings: Readings, year: float) -> Readings:
    return {key: date for key, date in readings.items() if date.year == year} or readings


def read_dates(
    values: pd.Series,
    places: np.ndarray,
    order: str | None = None,
    usual: str | None = None,
    years: np.ndarray | None = None,
    timed: bool | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's day (NaT if it has none), and the reason for each NaT.

    Parameters
    ----------
    places, timed
        Each row's longitude and latitude, and whether the column holds times of day: see `local_days`.
    order, usual
        The order of day, month and year that the user states, and the one that the agency uses. What the
        column's own values prove comes between the two.
    years
        Each row's year as another column states it, which tells a two-digit year from the day.
    """
    texts = as_text(values)
    codes, distinct = pd.factorize(texts.mask(is_blank(texts), ""))
    readings = {text: _readings(text) for text in distinct.tolist()}
    if order is None:
        proven = _proven_orders(readings)
        if usual == "mdy" and any(text.count(".") > 1 for text in readings):  # No American writes 01.07.2020.
            usual = None
        order = usual if not proven else proven.pop() if len(proven) == 1 else None
    chosen = [_choose(text, found, order) if text else NO_DATE for text, found in readings.items()]
    if years is not None:
        unsure = np.array([isinstance(found, str) and found != NO_DATE for found in chosen], bool)[codes]
        for row in np.flatnonzero(unsure & ~np.isnan(years)):
            text = distinct[codes[row]]
            codes[row] = len(chosen)
            chosen.append(_choose(text, _in_year(readings[text], years[row]), order))
    reasons = np.array([found if isinstance(found, str) else "" for found in chosen], object)[codes]
    clock = ["NaT" if isinstance(found, str) else found.isoformat()[:19] for found in chosen]
    moments = np.array(clock, "datetime64[s]")[codes]
    utc = [isinstance(found, dt.datetime) and found.utcoffset() == dt.timedelta(0) for found in chosen]
    if (in_utc := np.array(utc, bool)[codes]).any():
        moments[in_utc] = local_days(moments[in_utc], places[in_utc], timed)
    return moments.astype("datetime64[D]"), reasons
