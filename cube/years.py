"""Years as users write them."""

import re
from collections.abc import Iterable
from typing import Any

from embercube.cube.errors import InputError

FIRST, LAST = 1800, 2200
SPAN = re.compile(r"(\d{4})(?:\.0)?(?:-(\d{4}))?")


def parse_years(given: Any) -> list[int]:
    """Return the sorted years of a number, of text such as `2019-2021,2024`, or of a list of either."""
    if given is None:
        return []
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    text = re.sub(r"\s*(?:[-–—:]|\.\.)\s*", "-", ",".join(map(str, items)))
    years: set[int] = set()
    for word in re.findall(r"[^,;\s]+", text):
        span = SPAN.fullmatch(word)
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
        if not FIRST <= first <= last <= LAST:
            raise InputError(
                f"years: {word!r} is no year from {FIRST} to {LAST}, nor a rising range of them. Write them "
                "like 2019-2024 or 2019,2021."
            )
        years.update(range(first, last + 1))
    return sorted(years)


def years_text(years: Iterable[int]) -> str:
    """Write sorted years as `parse_years` reads them."""
    spans: list[list[int]] = []
    for year in years:
        if spans and spans[-1][1] == year - 1:
            spans[-1][1] = year
        else:
            spans.append([year, year])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
