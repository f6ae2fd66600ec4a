import datetime as dt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from embercube.cube.fires.dates import read_dates


def read(*values, lon=0.0, lat=38.0, **options):
    days, reasons = read_dates(pd.Series(values), np.tile([lon, lat], (len(values), 1)), **options)
    return [reason or str(day) for day, reason in zip(days, reasons, strict=True)]


@pytest.mark.parametrize(
    "value",
    [
        *("2023-07-18", "2023/7/18", " 2023.07.18 ", "2023-07-18 23:59:00.5", "2023-07-18T01:00:00+03:00"),
        *("18/07/2023", "7/18/2023", "7/18/2023 4:30:00 PM", "18.7.2023", "7/18/23", "18-Jul-23"),
        *("18 July 2023", "Jul 18, 2023", "Tue, 18 Jul 2023 07:00:00 GMT", "20230718", "202307181230"),
        *(20230718, 7182023.0, 18072023, 1689680000000, 1689680000, dt.date(2023, 7, 18)),
        pd.Timestamp("2023-07-18 12:00", tz="Europe/Athens"),
    ],
)
def test_usual_spellings_are_read(value):
    assert read(value) == ["2023-07-18"]


@pytest.mark.parametrize("value", ["01/02/2024", "18/07/23", 2062017, 2020111, 2020324])
def test_a_value_with_two_readings_is_refused(value):
    assert "ambiguous" in read(value)[0]


@pytest.mark.parametrize(
    "value", [2023, "2023-07", "July 2023", "18 July", 45125, "2023-02-30", "0219-05-29", "x"]
)
def test_part_of_a_date_is_refused(value):
    assert "not a whole date" in read(value)[0]


def test_the_order_comes_from_the_user_then_the_column_then_the_agency():
    assert read("01/02/2024", order="dmy", usual="mdy") == ["2024-02-01"]
    assert read("01/02/2024", "18/07/2023", usual="mdy") == ["2024-02-01", "2023-07-18"]
    assert read("01/02/2024", usual="mdy") == ["2024-01-02"]
    assert "date_order" in read("01/02/2024", "18/07/2023", "07/18/2023", usual="mdy")[0]


def test_a_utc_time_gives_the_day_at_the_fire_but_a_bare_date_does_not_move():
    assert read("2025-01-01T02:18:00Z", lon=-118) == ["2024-12-31"]
    assert read("2024-12-31T21:18:00Z", lon=150) == ["2025-01-01"]
    assert read("2025-01-01T00:00:00Z", "2020-08-17T07:00:00Z", lon=-122) == ["2025-01-01", "2020-08-17"]


@given(
    st.lists(st.dates(dt.date(1950, 1, 1), dt.date(2025, 12, 31)), min_size=1, max_size=6),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%m%d%Y", "%d%m%Y", "%Y%m%d", "%d %b %Y"]),
)
def test_no_date_is_ever_misread(dates, form):
    for date, answer in zip(dates, read(*(date.strftime(form) for date in dates)), strict=True):
        assert answer == str(date) or "ambiguous" in answer


def test_a_column_shows_that_its_two_digit_years_come_last():
    assert read("20/02/18", "14/06/18") == ["2018-02-20", "2018-06-14"]
    assert read("20.02.18", "14.06.19", "01.02.19") == ["2018-02-20", "2019-06-14", "2019-02-01"]
    for column in (["18/02/20", "18/06/14"], ["18-02-20", "19-06-14"], ["18/02/20", "94/06/14"]):
        assert "ambiguous" in read(*column)[0]
    assert read("18/02/20", years=np.array([2018.0])) == ["2018-02-20"]
    assert "not a whole date" in read("31/06/18", order="dmy")[0]


@pytest.mark.parametrize(
    ("zone", "lon", "lat"),
    [
        ("America/Los_Angeles", -120, 40),
        ("America/Anchorage", -160, 62),
        ("Europe/Madrid", -8, 42.5),
        ("Australia/Adelaide", 138, -34),
    ],
)
def test_every_hour_of_new_years_night_keeps_its_day(zone, lon, lat):
    times = pd.date_range("2021-12-31 12:00", periods=24, freq="h", tz=zone)
    assert read(*times.as_unit("ms").asi8, lon=lon, lat=lat) == [str(time.date()) for time in times]
    assert read(times.as_unit("ms").asi8[11], lon=lon, lat=lat) == ["2021-12-31"]


def test_dates_exported_as_midnight_of_another_zone_do_not_move():
    times = pd.date_range("2021-01-01", periods=6, freq="MS", tz="Australia/Sydney")
    assert read(*times.as_unit("ms").asi8, lon=116, lat=-32) == [str(time.date()) for time in times]
