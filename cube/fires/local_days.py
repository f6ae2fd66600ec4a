"""Turn UTC times into the calendar day at the fire, so that a fire on New Year's Eve stays in its year."""

import numpy as np
import pandas as pd

DAY, HOUR = 86_400, 3_600
EXPORTED_DAYS = 5
"""So many days that share one time of day are plain dates, exported as midnight of some other zone."""


def _on_local_clock(seconds: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return seconds since 1970 as the clocks at each longitude and latitude showed them."""
    from tzfpy import get_tz

    zones = np.array([get_tz(lon, lat) or "UTC" for lon, lat in np.nan_to_num(places).tolist()])
    local = seconds.copy()
    for zone in np.unique(zones):
        there = pd.to_datetime(seconds[zones == zone], unit="s", utc=True).tz_convert(zone)
        local[zones == zone] = there.tz_localize(None).to_numpy("datetime64[s]").astype("int64")
    return local


def _are_exported_dates(seconds: np.ndarray) -> bool:
    if len(np.unique(seconds // DAY)) < EXPORTED_DAYS:
        return False
    times = seconds % DAY
    return bool((times % (HOUR // 2) == 0).all() and np.ptp(times) <= HOUR)  # Summer time moves midnight.


def local_days(moments: np.ndarray, places: np.ndarray, timed: bool | None) -> np.ndarray:
    """Return the day of each UTC time, at the longitude and latitude in the same row of `places`.

    Plain dates are often exported as midnight UTC. That is a time of day only in a `timed` column: by
    default one in which most values are midnight neither in UTC nor at the fire.
    """
    seconds = moments.astype("int64")
    midnight = seconds % DAY == 0
    if midnight.all() and not timed:
        return moments.astype("datetime64[D]")
    local = _on_local_clock(seconds, places)
    if not timed and _are_exported_dates(seconds[~midnight]):
        local, timed = local + DAY // 2, False
    if timed is None:
        timed = (~midnight & (local % DAY != 0)).mean() > 0.5
    return np.where(midnight & (not timed), seconds, local).astype("datetime64[s]").astype("datetime64[D]")
