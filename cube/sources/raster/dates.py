"""The dates of time steps in any calendar, as numbers like 20210701120000."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from embercube.cube.errors import InputError
from embercube.cube.io.quiet import quietly

YEAR, MONTH = 10**10, 10**8
"""What a year and a month count for in such a number."""
_DATE = re.compile(
    r"(1[89]\d\d|2[01]\d\d)(?:[-_./]?(0[1-9]|1[0-2])(?:[-_./]?([0-3]\d)(?:[T ]([\d:]+).*|\.\d+)?)?)?"
)


def dates_of_text(labels: Iterable[Any]) -> np.ndarray | None:
    """Read years, or dates that start with the year, as text or numbers; None if any label is neither."""
    dates = []
    for label in labels:
        text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
        match = _DATE.fullmatch(text.strip().removesuffix(".0"))
        if not match:
            return None
        dates.append(int("".join(part or "" for part in match.groups()).replace(":", "").ljust(14, "0")[:14]))
    return np.array(dates, np.int64)


def dates_of_numbers(
    values: np.ndarray, units: str, label: object, calendar: str | None = None
) -> np.ndarray:
    """Read CF times, such as days since some date."""
    import xarray as xr

    if counted := re.match(r"(?i)\s*(month|year)s? since (\d+)(?:-(\d+))?", units):
        months = np.floor(values * (12 if counted[1].lower() == "year" else 1)).astype(np.int64)
        years, months = np.divmod(months + int(counted[3] or 1) - 1, 12)
        return (years + int(counted[2])) * YEAR + (months + 1) * MONTH
    stored = xr.Dataset({"time": ("step", values, {"units": units, "calendar": calendar or "standard"})})
    try:
        with quietly():
            return dates_of_times(xr.decode_cf(stored)["time"].to_numpy())
    except (ValueError, OverflowError, TypeError, AttributeError):
        raise InputError(
            f"The time steps of {label} are in {units!r}, which gives no dates. Save the file with CF "
            "times, such as days since 2000-01-01."
        ) from None


def dates_of_times(times: np.ndarray) -> np.ndarray:
    """Read NumPy's or cftime's dates. A step without one belongs to no year."""
    import xarray as xr

    fields = xr.DataArray(times).dt
    dates = np.zeros(len(times))
    for name in ("year", "month", "day", "hour", "minute", "second"):
        dates = dates * 100 + getattr(fields, name).to_numpy()
    return np.nan_to_num(dates).astype(np.int64)
