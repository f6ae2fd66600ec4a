"""Unique names for fires, and file names for them."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Container

import numpy as np
import pandas as pd
import shapely

LONGEST = 80
SAFE = re.compile(rf"[A-Za-z0-9]([A-Za-z0-9._-]{{0,{LONGEST - 2}}}[A-Za-z0-9_-])?")
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def slug(name: str) -> str:
    """Return a file name that is safe on every system and depends on this name alone."""
    text = name.replace(" ", "_")
    if SAFE.fullmatch(text) and not WINDOWS_DEVICE.fullmatch(text):
        return text
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    readable = re.sub(r"[^A-Za-z0-9]+", "_", letters)[: LONGEST - 9].strip("_") or "fire"
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def file_key(name: str) -> str:
    """Return what two names share if their files would be one on a case-blind disk."""
    return slug(name.lower()).lower()


def longer_names(name: str, day: str, bounds: np.ndarray) -> list[str]:
    """Return a fire's name with its year, with its date, and with its date and position."""
    base = name.removesuffix(f"-{day}")
    lon, lat = (bounds[0] + bounds[2]) / 2, (bounds[1] + bounds[3]) / 2
    place = f"{abs(lat):.2f}{'N' if lat >= 0 else 'S'}{abs(lon):.2f}{'E' if lon >= 0 else 'W'}"
    return [f"{base}-{day[:4] if base == name else day}", f"{base}-{day}", f"{base}-{day}-{place}"]


def is_longer_name(longer: str, name: str, day: str) -> bool:
    """Say whether a name is another with more of the fire's year, date and position after it."""
    added = re.fullmatch(re.escape(name) + r"(-[\d.NSEW]+)+", longer)
    return bool(added) and f"-{day[:4]}" in longer


def day_texts(fires: pd.DataFrame) -> list[str]:
    """Return each fire's date as year-month-day, or its year if no more is known."""
    days = np.datetime_as_string(fires["date"].to_numpy("datetime64[D]"))
    return np.where(fires.get("year_only", False), days.astype("U4"), days).tolist()


def unique_names(fires: pd.DataFrame, taken: Container[str] = ()) -> list[str]:
    """Return names that differ from each other and from the file keys `taken`, also on a case-blind disk.

    Namesakes get their year, failing that their date, then their position, then a number.
    """
    plain = fires["name"].tolist()
    names, keys = list(plain), [file_key(name) for name in plain]
    days = day_texts(fires)
    bounds = shapely.bounds(fires["geometry"].to_numpy())
    level = [0] * len(names)
    while True:
        counts = Counter(keys)
        clashes = [row for row, key in enumerate(keys) if counts[key] > 1 or key in taken]
        if not clashes:
            return names
        # A fire that the file itself calls "Creek-2020" keeps that name.
        deepest: dict[str, int] = {}
        for row in clashes:
            deepest[keys[row]] = max(level[row], deepest.get(keys[row], 0))
        for row in [row for row in clashes if level[row] == deepest[keys[row]]]:
            level[row] += 1
            if level[row] <= 3:
                names[row] = longer_names(plain[row], days[row], bounds[row])[level[row] - 1]
            else:
                names[row] = f"{names[row]}-{row + 1}"
            keys[row] = file_key(names[row])
